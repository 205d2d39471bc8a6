//! Turns what the user named into a folder with an image layout in it. Nothing is pulled.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Seek},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use observatory_core::model::Text;

use super::unpack::Unpacker;
use crate::run::{runtime::RunDir, scenario::is_image};

const ENGINES: [&str; 2] = ["docker", "podman"];
const ARCHIVE_ENDINGS: [&str; 4] = [".tar", ".tgz", ".tar.gz", ".tar.zst"];

pub(crate) struct Source<'a> {
    pub folder: PathBuf,
    pub tag: Option<&'a str>,
    /// Holds the folder, unless that is the user's.
    _copy: Option<RunDir>,
}

impl<'a> Source<'a> {
    /// Takes `PATH`, `PATH:NAME`, or the name of an image that a local engine has.
    pub(crate) fn open(reference: &'a str) -> Result<Self> {
        let whole = Some((reference, None));
        let tagged = reference.split_once(':').map(|(path, tag)| (path, Some(tag)));
        let is_path = reference.starts_with(['/', '.'])
            || ARCHIVE_ENDINGS.iter().any(|ending| reference.ends_with(ending));
        let found = whole.into_iter().chain(tagged).find(|(path, _)| is_image(path.as_ref()));
        let (path, tag) = match found {
            Some(found) => found,
            None if is_path => (reference, None),
            None => return Self::from_engine(reference),
        };
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("there is no such file; `docker save -o FILE IMAGE` makes one")
            }
            other => other?,
        };
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Ok(Self { folder: fs::canonicalize(path)?, tag, _copy: None });
        }
        Ok(Self { tag, ..Self::from_archive(file, metadata.is_file().then_some(metadata.len()))? })
    }

    fn from_archive(stream: impl Read, size: Option<u64>) -> Result<Self> {
        let copy = RunDir::new()?;
        let folder = copy.path("archive");
        fs::create_dir(&folder)?;
        Unpacker::new(&folder).apply(stream, size)?;
        Ok(Self { folder, tag: None, _copy: Some(copy) })
    }

    fn from_engine(name: &str) -> Result<Self> {
        ensure!(!name.is_empty() && !name.starts_with('-'), "that is not a valid image name");
        // Given no tag, Docker would save them all. A name of hex digits is an id.
        let last = name.rsplit('/').next().unwrap_or(name);
        let is_whole = last.contains([':', '@'])
            || name.len() >= 12 && name.bytes().all(|it| it.is_ascii_hexdigit());
        let name = &if is_whole { name.to_owned() } else { format!("{name}:latest") };
        let mut answers = Vec::new();
        for engine in ENGINES {
            let Ok(program) = which::which(engine) else {
                answers.push(format!("{engine} is not on PATH"));
                continue;
            };
            let mut errors = tempfile::tempfile()?;
            let mut child = Command::new(program)
                .args(["image", "save", name])
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(errors.try_clone()?)
                .spawn()
                .with_context(|| format!("cannot start {engine}"))?;
            let saved = Self::from_archive(child.stdout.take().expect("it is piped"), None);
            if saved.is_err() {
                let _ = child.kill();
            }
            if child.wait()?.success() || saved.is_err() {
                return saved;
            }
            let mut said = Vec::new();
            errors.rewind()?;
            errors.take(300).read_to_end(&mut said)?;
            answers.push(format!("{engine} says: {}", Text::from_bytes(said.trim_ascii())));
        }
        bail!(
            "it is not an OCI layout or archive on this host, and no local engine has it ({}); \
             observatory pulls nothing, so pull it first. For a root file system, use --rootfs",
            answers.join("; ")
        )
    }
}
