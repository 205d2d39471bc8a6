//! A kind of sandbox: those that are expected to behave alike, and so share a baseline.

use std::fmt::{self, Write};

use observatory_common::kernel::WordHash;
use observatory_core::model::{Sandbox, Text};

pub(crate) const EXTENSION: &str = "baseline";
/// Stands in for the runtime of the tasks outside any sandbox.
const PLAIN: &str = "plain";
/// Stands in for an image or program that we did not learn.
const UNKNOWN: &str = "(unknown)";
/// File systems take names of 255 bytes.
const MAX_NAME_BYTES: usize = 200;

/// These only start the program that their arguments name.
const LAUNCHERS: [&str; 10] = [
    "env",
    "nice",
    "ionice",
    "nohup",
    "setsid",
    "stdbuf",
    "taskset",
    "timeout",
    "tini",
    "dumb-init",
];

pub(crate) fn is_launcher(program: &str) -> bool {
    LAUNCHERS.contains(&program)
}

/// An image's name without its tag, its digest, and what Docker assumes of a short name.
fn repository(image: &str) -> &str {
    if image.starts_with("sha256:") {
        return image;
    }
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    // A colon before a slash is that of a registry's port.
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |it| it.0);
    let short = ["docker.io/", "index.docker.io/"].iter().find_map(|it| name.strip_prefix(it));
    let name = short.unwrap_or(name);
    name.strip_prefix("library/").filter(|rest| !rest.contains('/')).unwrap_or(name)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub runtime: Text,
    /// The image's repository, or else the entry program. A virtual machine has neither.
    pub subject: Option<Text>,
}

impl Kind {
    /// It has no subject yet if its first program is a launcher.
    pub(crate) fn of(sandbox: &Sandbox) -> Self {
        let program = || sandbox.program.clone().filter(|it| !is_launcher(it));
        let subject = sandbox.image.as_deref().map(|it| repository(it).into()).or_else(program);
        Self { runtime: sandbox.runtime.clone(), subject }
    }

    /// The kind with the image's whole name, or the very first program. A baseline may be stored under it.
    pub(crate) fn exactly(sandbox: &Sandbox) -> Self {
        let subject = sandbox.image.clone().or_else(|| sandbox.program.clone());
        Self { runtime: sandbox.runtime.clone(), subject }
    }

    /// If this is the file name of one tag of an image: that of its repository.
    pub(crate) fn file_of_repository(file: &str) -> Option<String> {
        let (runtime, image) = file.strip_suffix(EXTENSION)?.strip_suffix('.')?.split_once('-')?;
        // No other character of an image's name is escaped.
        let image = image.replace("%2F", "/").replace("%3A", ":").replace("%40", "@");
        let kind = Self { runtime: runtime.into(), subject: Some(repository(&image).into()) };
        Some(kind.file_name()).filter(|name| name != file)
    }

    pub(crate) fn plain(program: Option<Text>) -> Self {
        Self { runtime: PLAIN.into(), subject: program }
    }

    pub(crate) fn unknown(sandbox: Option<&Sandbox>) -> Self {
        let runtime = sandbox.map_or_else(|| UNKNOWN.into(), |it| it.runtime.clone());
        Self { runtime, subject: Some(UNKNOWN.into()) }
    }

    /// The name of its baseline. Whatever an image is called, this is one harmless file name.
    pub(crate) fn file_name(&self) -> String {
        let (whole, mut name) = (self.to_string(), String::new());
        for byte in whole.replacen(' ', "-", 1).bytes() {
            let _ = match byte {
                b'.' | b'-' | b'_' => name.write_char(byte.into()),
                _ if byte.is_ascii_alphanumeric() => name.write_char(byte.into()),
                _ => write!(name, "%{byte:02X}"),
            };
        }
        if name.len() > MAX_NAME_BYTES {
            name.truncate(MAX_NAME_BYTES);
            let _ = write!(name, "~{:016x}", WordHash::of(whole.as_bytes()).0);
        }
        format!("{name}.{EXTENSION}")
    }
}

/// `runc nginx`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runtime.fmt(f)?;
        self.subject.iter().try_for_each(|subject| write!(f, " {subject}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_an_image_gives_its_repository() {
        for image in [
            "nginx",
            "nginx:1.27",
            "docker.io/library/nginx:1@sha256:ab",
            "library/nginx@sha256:ab",
        ] {
            assert_eq!(repository(image), "nginx");
        }
        assert_eq!(["r:5000/a/b", "r:5000/a/b:2"].map(repository), ["r:5000/a/b"; 2]);
        assert_eq!(repository("sha256:ab"), "sha256:ab");
        let files = ["runc-r%3A5000%2Fa-b%3A2.baseline", "runc-nginx.baseline"];
        assert_eq!(
            files.map(Kind::file_of_repository),
            [Some("runc-r%3A5000%2Fa-b.baseline".into()), None]
        );
    }

    #[test]
    fn any_image_gives_one_short_file_name_of_its_own() {
        let name =
            |image: &str| Kind { runtime: "runc".into(), subject: Some(image.into()) }.file_name();
        assert_eq!(name("../a b:1"), "runc-..%2Fa%20b%3A1.baseline");
        let [a, b] = ["a", "b"].map(|last| name(&("é".repeat(200) + last)));
        assert!(a != b && a.len() < 255, "{a}");
    }
}
