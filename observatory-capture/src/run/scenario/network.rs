//! The network that a container joins.

use std::{
    fmt,
    fs::File,
    os::fd::AsRawFd,
    path::{self, Path, PathBuf},
    str::FromStr,
};

/// Where `ip netns` keeps its namespaces.
const NAMED_NAMESPACES: &str = "/run/netns";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Network {
    /// A namespace of its own, with only a loopback.
    #[default]
    None,
    Host,
    /// The namespace at this absolute path.
    Namespace(PathBuf),
}

impl Network {
    /// The host's file that names this network's DNS servers.
    pub(crate) fn resolver_file(&self) -> Option<PathBuf> {
        let own = match self {
            Self::None => return None,
            Self::Host => None,
            Self::Namespace(path) => path.strip_prefix(NAMED_NAMESPACES).ok(),
        };
        let own = own.map(|name| Path::new("/etc/netns").join(name).join("resolv.conf"));
        own.into_iter().chain(["/etc/resolv.conf".into()]).find(|file| file.is_file())
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let path = match word.trim() {
            word if word.eq_ignore_ascii_case("none") => return Ok(Self::None),
            word if word.eq_ignore_ascii_case("host") => return Ok(Self::Host),
            word if word.contains('/') => path::absolute(word).map_err(|it| it.to_string())?,
            name => Path::new(NAMED_NAMESPACES).join(name),
        };
        match is_network_namespace(&path) {
            true => Ok(Self::Namespace(path)),
            false => Err(format!(
                "{} is no network namespace that we can open; write none or host, or make one with \
                 `ip netns add`",
                path.display()
            )),
        }
    }
}

fn is_network_namespace(path: &Path) -> bool {
    const NS_GET_NSTYPE: libc::Ioctl = 0xb703;
    // SAFETY: this request takes no pointer.
    let kind = |file: File| unsafe { libc::ioctl(file.as_raw_fd(), NS_GET_NSTYPE) };
    path.is_file() && File::open(path).is_ok_and(|file| kind(file) == libc::CLONE_NEWNET)
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Host => "host",
            Self::Namespace(_) => "joined",
        })
    }
}
