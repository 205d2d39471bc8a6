//! Which source files a kernel was built from, and which of them each function is in.
//!
//! The file is zstd. Its first line is a [`Summary`] in JSON. Each further line is one function: its
//! name, its module (or nothing), and the numbers of its own file and of those inlined in it.

mod build;
mod dwarf;
mod source;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{self, Read, Write},
    ops::Bound,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::input;
use crate::model::{Kernel, text::Text};

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;
/// Every kernel is built from these. A map with none has wrong paths, and would call all else not built.
const CORE_FILES: [&str; 5] =
    ["init/main.c", "kernel/fork.c", "kernel/exit.c", "mm/memory.c", "fs/open.c"];

#[derive(Debug, Default, Serialize, Deserialize)]
struct Summary {
    kernel_map: u32,
    build_id: Option<Text>,
    release: Option<Text>,
    /// Whether the debug information of the image and of all its modules was read.
    is_whole: bool,
    modules: usize,
    /// Each file that is built, and its modules. With none, it is in the image.
    files: BTreeMap<Text, Vec<Text>>,
    /// The C files of the source that are not built. Empty if the source was not given.
    not_built: BTreeSet<Text>,
}

#[derive(Debug)]
pub struct KernelMap {
    summary: Summary,
    /// One line a function. It is left unparsed, since a recording needs few of the half a million.
    functions: String,
}

pub enum Built<'a> {
    InImage,
    InModules(&'a [Text]),
    No,
    NotFound,
}

/// Where a function is defined. Several functions may share one name.
#[derive(Debug, PartialEq, Eq)]
pub struct Definition<'a> {
    pub module: Option<&'a str>,
    pub file: &'a str,
    /// The other C files that have code inlined in it.
    pub inlined: Vec<&'a str>,
}

impl KernelMap {
    pub fn open(path: &Path) -> Result<Self> {
        let map = Self::read(input::open(path)?);
        map.with_context(|| {
            format!("{} is not a map that `observatory kernel-map` made", input::name(path))
        })
    }

    pub fn read(source: impl Read) -> Result<Self> {
        let mut text = String::new();
        let length = zstd::Decoder::new(source)?.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(
            length as u64 <= MAX_BYTES,
            "it unpacks to more than the limit of {} MiB",
            MAX_BYTES >> 20
        );
        Self::parse(text)
    }

    pub(crate) fn parse(mut text: String) -> Result<Self> {
        let end = text.find('\n').context("it is cut")?;
        let summary: Summary = serde_json::from_str(&text[..end])?;
        ensure!(
            summary.kernel_map == FORMAT,
            "it has format {}; make it again",
            summary.kernel_map
        );
        ensure!(
            CORE_FILES.iter().any(|file| summary.files.contains_key(*file)),
            "it lacks the kernel's core files"
        );
        text.drain(..=end);
        Ok(Self { summary, functions: text })
    }

    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = zstd::Encoder::new(out, 12)?;
        out.include_checksum(true)?;
        out.write_all(&serde_json::to_vec(&self.summary)?)?;
        out.write_all(b"\n")?;
        out.write_all(self.functions.as_bytes())?;
        out.finish()?.flush()
    }

    /// Fails unless the map is of the kernel that a recording was made on.
    pub fn check_kernel(&self, release: &str, kernel: Option<&Kernel>) -> Result<()> {
        let Summary { build_id, release: own, .. } = &self.summary;
        let advice = "make one from that kernel's debug package, or leave out --map";
        match build_id.as_ref().zip(kernel.and_then(|kernel| kernel.build_id.as_ref())) {
            Some((own, recorded)) if own == recorded => Ok(()),
            Some((own, recorded)) => bail!(
                "the map is for another kernel: its build id is {own}, and the recording's ({release}) is {recorded}; {advice}"
            ),
            // One release can have several builds, so its name is no proof.
            None => bail!(
                "the recording or the map has no build id, so the map ({}) may be for another kernel than \
                 {release}; record again, or leave out --map",
                own.as_deref().unwrap_or("of no known release")
            ),
        }
    }

    pub fn build_id(&self) -> Option<&Text> {
        self.summary.build_id.as_ref()
    }

    pub fn is_whole(&self) -> bool {
        self.summary.is_whole
    }

    /// How many modules, source files and functions it has.
    pub fn sizes(&self) -> [usize; 3] {
        [self.summary.modules, self.summary.files.len(), self.functions.lines().count()]
    }

    pub fn built(&self, file: &str) -> Built<'_> {
        match self.summary.files.get(file) {
            Some(modules) if modules.is_empty() => Built::InImage,
            Some(modules) => Built::InModules(modules),
            None if self.is_whole() && self.summary.not_built.contains(file) => Built::No,
            None => Built::NotFound,
        }
    }

    /// Whether any C file whose path starts so is built. Its headers may be in use without it.
    pub fn builds_under(&self, start: &str) -> bool {
        let later = self.summary.files.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        later.take_while(|(file, _)| file.starts_with(start)).any(|(file, _)| file.ends_with(".c"))
    }

    pub fn definitions(&self, names: &BTreeSet<&str>) -> HashMap<&str, Vec<Definition<'_>>> {
        let files = Vec::from_iter(self.summary.files.keys().map(Text::as_str));
        let mut found = HashMap::<_, Vec<_>>::new();
        for (name, rest) in self.functions.lines().filter_map(|line| line.split_once(' ')) {
            if names.contains(name) {
                let mut words = rest.split(' ');
                let module = words.next().filter(|module| !module.is_empty());
                let mut places =
                    words.filter_map(|word| files.get(word.parse::<usize>().ok()?).copied());
                let definition = places.next().map(|file| Definition {
                    module,
                    file,
                    inlined: places.collect(),
                });
                found.entry(name).or_default().extend(definition);
            }
        }
        found
    }
}
