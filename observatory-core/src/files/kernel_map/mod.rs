//! Which source files a kernel was built from, and which of them each function is in.
//!
//! The file is zstd. Its first line is a [`Summary`] in JSON. Each further line is one function: its
//! name, its module (or nothing), and the numbers of its own file and of those inlined in it.

mod build;
mod dwarf;
mod error;
mod source;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{self, Read, Write},
    ops::Bound,
    path::Path,
};

use error::{Result, invalid};
use observatory_support::files::input;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::model::{Arch, Host, Kernel, Text};

pub use error::MapError;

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

/// Which source files a kernel was built from, and which of them each function is in.
#[derive(Debug)]
pub struct KernelMap {
    summary: Summary,
    /// One line a function. It is left unparsed, since a recording needs few of the half a million.
    functions: String,
}

pub(crate) enum Built<'a> {
    InImage,
    InModules(&'a [Text]),
    No,
    NotFound,
}

/// Where a function is defined. Several functions may share one name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Definition<'a> {
    pub module: Option<&'a str>,
    pub file: &'a str,
    /// The other C files that have code inlined in it.
    pub inlined: Vec<&'a str>,
}

impl KernelMap {
    /// Reads a file that `observatory kernel-map` made.
    pub fn open(path: &Path) -> Result<Self> {
        let map = Self::read(input::open(path)?);
        map.map_err(|source| MapError::NotAMap { file: input::name(path), source })
    }

    fn read(source: impl Read) -> io::Result<Self> {
        let mut text = String::new();
        if zstd::Decoder::new(source)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64
            > MAX_BYTES
        {
            return Err(invalid(format!(
                "it unpacks to more than the limit of {} MiB",
                MAX_BYTES >> 20
            )));
        }
        Self::parse(text)
    }

    pub(crate) fn parse(mut text: String) -> io::Result<Self> {
        let end = text.find('\n').ok_or_else(|| invalid("it is cut"))?;
        let summary: Summary = serde_json::from_str(&text[..end])?;
        if summary.kernel_map != FORMAT {
            return Err(invalid(format!("it has format {}; make it again", summary.kernel_map)));
        }
        if !CORE_FILES.iter().any(|file| summary.files.contains_key(*file)) {
            return Err(invalid("it lacks the kernel's core files"));
        }
        text.drain(..=end);
        Ok(Self { summary, functions: text })
    }

    /// Writes the map in the form that [`Self::open`] reads.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = zstd::Encoder::new(out, 12)?;
        out.include_checksum(true)?;
        out.write_all(&serde_json::to_vec(&self.summary)?)?;
        out.write_all(b"\n")?;
        out.write_all(self.functions.as_bytes())?;
        out.finish()?.flush()
    }

    /// Fails unless the map is of the kernel that a recording was made on.
    pub fn check_kernel(&self, host: &Host, kernel: Option<&Kernel>) -> Result<()> {
        let is_own =
            |arch: &&Arch| self.builds_under(&format!("arch/{}", arch.facts().kernel_folders[0]));
        if let Some(&own) = Arch::VARIANTS.iter().find(is_own).filter(|&&own| own != host.arch) {
            return Err(MapError::OtherArchitecture { own, recorded: host.arch });
        }
        let Summary { build_id, release: own, .. } = &self.summary;
        let release = host.kernel.clone();
        match build_id.as_ref().zip(kernel.and_then(|kernel| kernel.build_id.as_ref())) {
            Some((own, recorded)) if own == recorded => Ok(()),
            Some((own, recorded)) => {
                Err(MapError::OtherKernel { own: own.clone(), release, recorded: recorded.clone() })
            }
            // One release can have several builds, so its name is no proof.
            None => Err(MapError::NoBuildId { own: own.clone(), release }),
        }
    }

    /// The build id of the kernel's image.
    pub fn build_id(&self) -> Option<&Text> {
        self.summary.build_id.as_ref()
    }

    /// Whether the image and all of its modules were read.
    pub fn is_whole(&self) -> bool {
        self.summary.is_whole
    }

    /// How many modules, source files and functions it has.
    pub fn sizes(&self) -> [usize; 3] {
        [self.summary.modules, self.summary.files.len(), self.functions.lines().count()]
    }

    pub(crate) fn built(&self, file: &str) -> Built<'_> {
        match self.summary.files.get(file) {
            Some(modules) if modules.is_empty() => Built::InImage,
            Some(modules) => Built::InModules(modules),
            None if self.is_whole() && self.summary.not_built.contains(file) => Built::No,
            None => Built::NotFound,
        }
    }

    /// Whether any C file whose path starts so is built. Its headers may be in use without it.
    pub(crate) fn builds_under(&self, start: &str) -> bool {
        let later = self.summary.files.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        later.take_while(|(file, _)| file.starts_with(start)).any(|(file, _)| file.ends_with(".c"))
    }

    pub(crate) fn definitions(&self, names: &BTreeSet<&str>) -> HashMap<&str, Vec<Definition<'_>>> {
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
