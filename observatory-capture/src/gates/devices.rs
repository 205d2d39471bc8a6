//! Sorts devices into the kinds that observatory-core/data/interfaces.toml names.

use std::{
    fs::{self, Metadata},
    os::unix::fs::{FileTypeExt, MetadataExt},
};

pub(crate) const KINDS: [&str; 7] =
    ["kvm", "fuse", "tun", "userfaultfd", "vhost", "block", "other"];

const MISC: u32 = 10;
/// Their minor numbers are fixed, so a node for one works before its module is loaded.
const FIXED: [(u32, &str); 5] =
    [(232, "kvm"), (229, "fuse"), (200, "tun"), (238, "vhost"), (241, "vhost")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Device {
    pub is_block: bool,
    pub major: u32,
    pub minor: u32,
}

impl Device {
    pub(crate) fn of(node: &Metadata) -> Option<Self> {
        let (is_block, number) = (node.file_type().is_block_device(), node.rdev());
        (is_block || node.file_type().is_char_device()).then(|| Self {
            is_block,
            major: libc::major(number),
            minor: libc::minor(number),
        })
    }
}

pub(crate) struct Kinds {
    userfaultfd: Option<u32>,
    /// Every device that the host has.
    all: Vec<Device>,
}

impl Kinds {
    pub(crate) fn read() -> Self {
        let misc = fs::read_to_string("/proc/misc").unwrap_or_default();
        let userfaultfd =
            misc.lines().find_map(|it| it.trim().strip_suffix(" userfaultfd")?.parse().ok());
        let listed = |class: &str| {
            let is_block = class == "block";
            let entries = fs::read_dir(format!("/sys/dev/{class}")).into_iter().flatten().flatten();
            entries.filter_map(move |entry| {
                let name = entry.file_name();
                let (major, minor) = name.to_str()?.split_once(':')?;
                Some(Device { is_block, major: major.parse().ok()?, minor: minor.parse().ok()? })
            })
        };
        let fixed = FIXED.map(|(minor, _)| minor).into_iter().chain(userfaultfd);
        let fixed = fixed.map(|minor| Device { is_block: false, major: MISC, minor });
        // A loop device and /dev/kmsg stand in for their kinds where /sys is not mounted.
        let usual = [(true, 7, 0), (false, 1, 11)];
        let usual = usual.map(|(is_block, major, minor)| Device { is_block, major, minor });
        let all = listed("char").chain(listed("block")).chain(fixed).chain(usual).collect();
        Self { userfaultfd, all }
    }

    /// `None` for the devices that every container has.
    pub(crate) fn of(&self, Device { is_block, major, minor }: Device) -> Option<&'static str> {
        match (major, minor) {
            _ if is_block => Some("block"),
            // null, zero, full, random and urandom; tty, console and ptmx; pseudo-terminals.
            (1, 3 | 5 | 7 | 8 | 9) | (5, 0..=2) | (136..=143, _) => None,
            (MISC, _) if Some(minor) == self.userfaultfd => Some("userfaultfd"),
            (MISC, _) => Some(FIXED.iter().find(|it| it.0 == minor).map_or("other", |it| it.1)),
            _ => Some("other"),
        }
    }

    pub(crate) fn on_host(&self, kind: &str) -> Vec<Device> {
        self.all.iter().copied().filter(|&device| self.of(device) == Some(kind)).collect()
    }
}
