//! Looks at one task's surroundings from the outside, through /proc.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Metadata},
    hash::{DefaultHasher, Hash, Hasher},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::statvfs::{FsFlags, fstatvfs},
};
use observatory_core::{
    analysis::exposure::Interface,
    model::{DeviceAccess, Gates, Text, View},
};

use super::{
    descriptors::Descriptors,
    device_cgroup::DeviceCgroup,
    devices::{Device, KINDS, Kinds},
    engines,
    files::Glimpse,
    host_mounts, mounted, root, search,
    unread::Unread,
    user_namespaces,
};
use crate::host::{
    mounts::{self, Mount},
    process::{self, Process, Status},
    view,
};

/// The most entries that are read of /dev.
const MAX_ENTRIES: usize = 8192;
const MAX_DEPTH: usize = 4;
const TRIES: usize = 4;
/// CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, SETGID and SETUID: each gets past a file's mode.
const OVER_FILES: u64 = 0b1100_1111;
const CAP_SYS_RESOURCE: u64 = 1 << 24;
const CAP_MKNOD: u64 = 1 << 27;

/// Who may use a node or a file that is there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Usable {
    No,
    ByRoot,
    Yes,
}

/// Changes if a task gets another mount or another kind of descriptor. It is cheap to read, and cannot hang.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Surroundings {
    pub tid: u32,
    /// With the id, it names the task for good.
    started: u64,
    hash: u64,
}

impl Surroundings {
    pub(crate) fn of(tid: u32) -> Option<Self> {
        let (mut hasher, Descriptors { kinds, nodes }) =
            (DefaultHasher::new(), Descriptors::of(tid));
        let nodes = BTreeSet::from_iter(nodes.into_iter().map(|(path, _)| path));
        let points = Vec::from_iter(mounts::of(tid)?.into_iter().map(|it| (it.root, it.point)));
        (kinds, nodes, points).hash(&mut hasher);
        Some(Self { tid, started: Process::read(tid)?.started, hash: hasher.finish() })
    }

    /// `None` if the task has ended.
    pub(crate) fn now(&self) -> Option<Self> {
        Self::of(self.tid).filter(|now| now.started == self.started)
    }
}

/// Tasks that agree in this have the same gates.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    mount_namespace: PathBuf,
    uids: Vec<u32>,
    gids: Vec<u32>,
    permitted: u64,
    bounding: u64,
    no_new_privs: bool,
}

pub(crate) struct Task {
    tid: u32,
    pub identity: Identity,
    pub is_filtered: bool,
}

/// What was read of a task's gates, and why the rest was not.
#[derive(Default)]
pub(crate) struct Look {
    pub gates: Option<Gates>,
    pub view: Option<View>,
    /// From before the gates were read.
    pub surroundings: Option<Surroundings>,
    pub unread: Vec<Unread>,
    /// The time that it spent going through the sandbox's files.
    pub searched: Duration,
}

/// The task's root folder, and what decides its rights to the files there.
struct Rights<'a> {
    root: File,
    identity: &'a Identity,
    /// For each range of its user namespace: the first uid inside, the first outside, and how many.
    uid_map: Vec<[u64; 3]>,
}

impl Task {
    /// `Ok(None)` if the task has ended. It reads nothing that the task could make hang.
    pub(crate) fn read(tid: u32) -> Result<Option<Self>, Unread> {
        // A task that ends during a read gives this error too, but not twice.
        let is_denied = || {
            let namespace = fs::read_link(process::path(tid, "ns/mnt"));
            namespace.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        match Self::try_read(tid) {
            None if is_denied() && is_denied() => Err(Unread::Task),
            task => Ok(task),
        }
    }

    fn try_read(tid: u32) -> Option<Self> {
        let status = Status::read(tid).ok()?;
        let identity = Identity {
            mount_namespace: fs::read_link(process::path(tid, "ns/mnt")).ok()?,
            uids: status.numbers("Uid").collect(),
            gids: status.numbers("Gid").chain(status.numbers("Groups")).collect(),
            permitted: status.capabilities("CapPrm")?,
            bounding: status.capabilities("CapBnd")?,
            no_new_privs: status.numbers("NoNewPrivs").any(|it| it != 0),
        };
        let is_filtered = status.numbers("Seccomp").any(|mode| mode != 0);
        Some(Self { tid, identity, is_filtered })
    }

    /// `search_time` is how long it may go through the sandbox's files.
    pub(crate) fn look(&self, search_time: Duration) -> Look {
        // First, since it needs the task for only a moment, and a short command may have no more.
        let glimpse = self.uid_map().zip(Glimpse::of(self.tid));
        let mut time_left = search_time;
        let look = self.look_while_alive(&mut time_left);
        let view = glimpse.and_then(|(uid_map, glimpse)| {
            let rights =
                Rights { root: glimpse.root.try_clone().ok()?, identity: &self.identity, uid_map };
            glimpse.view(|file, bits| {
                file.metadata().is_ok_and(|facts| rights.permits(file, &facts, bits))
            })
        });
        Look { view, searched: search_time.saturating_sub(time_left), ..look }
    }

    fn uid_map(&self) -> Option<Vec<[u64; 3]>> {
        let range = |line: &str| {
            Vec::from_iter(line.split_whitespace().flat_map(str::parse)).try_into().ok()
        };
        Some(
            fs::read_to_string(process::path(self.tid, "uid_map"))
                .ok()?
                .lines()
                .filter_map(range)
                .collect(),
        )
    }

    /// It is empty if the task ends before all is read: its mounts may then have gone.
    fn look_while_alive(&self, search_time: &mut Duration) -> Look {
        let is_alive = || {
            // Newer kernels keep the links of a process whose first thread has ended, but not its mounts.
            fs::read_link(process::path(self.tid, "root")).is_ok()
                && File::open(process::path(self.tid, "mountinfo")).is_ok()
        };
        let surroundings = Surroundings::of(self.tid);
        // When a thread runs a program, its process's id belongs for a moment to a task that has ended.
        // So a failure counts only if it repeats, with the task alive after each try.
        let mut unread = Vec::new();
        for _ in 0..TRIES {
            match self.try_look(search_time) {
                _ if !is_alive() => return Look::default(),
                Ok(look) => return Look { surroundings, ..look },
                Err(why) => unread = vec![why],
            }
        }
        Look { surroundings, unread, ..Look::default() }
    }

    fn try_look(&self, search_time: &mut Duration) -> Result<Look, Unread> {
        let view = Rights {
            root: File::open(process::path(self.tid, "root")).map_err(|_| Unread::Task)?,
            identity: &self.identity,
            uid_map: self.uid_map().ok_or(Unread::Task)?,
        };
        let mounts = mounts::of(self.tid).ok_or(Unread::Mounts)?;
        let kinds = Kinds::read();
        let cgroup = DeviceCgroup::of(self.tid);
        let Identity { uids, permitted, bounding, no_new_privs, .. } = &self.identity;
        let allows = |device: &Device| cgroup.as_ref().and_then(|it| it.allows(*device));
        let (mut nodes, has_read_dev) = view.nodes(&mounts);
        let lacks_allowed = |kind: &&str| {
            !nodes.keys().any(|&it| kinds.of(it) == Some(kind))
                && kinds.on_host(kind).iter().any(|it| allows(it) != Some(false))
        };
        // Only root could have put a node among the host's own files, but an image can have one anywhere.
        let mut is_whole = has_read_dev;
        if permitted & CAP_MKNOD == 0 && KINDS.iter().any(lacks_allowed) && !view.is_of_host() {
            let (paths, is_all) = search::nodes(&view.root, &mounts, search_time);
            paths
                .iter()
                .flat_map(|it| root::find(&view.root, it))
                .for_each(|it| view.add_node(&it, &mut nodes));
            is_whole &= is_all;
        }
        let mut for_root = BTreeSet::new();
        let mut access = |kind: &str| {
            let usable = |by| {
                Vec::from_iter(
                    nodes
                        .iter()
                        .filter(|it| *it.1 == by && kinds.of(*it.0) == Some(kind))
                        .map(|it| *it.0),
                )
            };
            let own = usable(Usable::Yes);
            let node = (is_whole || !own.is_empty()).then_some(!own.is_empty());
            let verdicts = |devices: &[Device]| Vec::from_iter(devices.iter().map(allows));
            let (of_own, of_any) = (verdicts(&own), verdicts(&kinds.on_host(kind)));
            if of_own.contains(&Some(true)) {
                return DeviceAccess { node, allowed: Some(true) };
            }
            for_root.extend(
                verdicts(&usable(Usable::ByRoot)).contains(&Some(true)).then(|| Text::from(kind)),
            );
            let is_decided = !of_own.contains(&None) && !of_any.contains(&None);
            match of_any.contains(&Some(true)) {
                // The nodes that it has are denied, but another of this kind would not be.
                true if is_decided => {
                    DeviceAccess { node: node.map(|_| false), allowed: Some(true) }
                }
                _ => DeviceAccess { node, allowed: is_decided.then_some(false) },
            }
        };
        let devices = KINDS.iter().map(|&kind| (kind.into(), access(kind))).collect();
        let with_files = Interface::all().iter().filter(|interface| !interface.files.is_empty());
        let files = with_files.clone().filter_map(|interface| {
            let usual = interface.files.iter().map(|file| view.may_write(file.as_ref(), interface));
            let usual: Option<Vec<_>> = usual.collect();
            let more = if interface.is_in_proc() { Vec::new() } else { engines::sockets() };
            // Most of these places are guesses, so one that cannot be read is no gap.
            let elsewhere = mounted::places(interface, &more, &view.root, &mounts);
            let usable = match elsewhere.iter().filter_map(|it| view.may_write(it, interface)).max()
            {
                Some(Usable::Yes) => Usable::Yes,
                other => usual?.into_iter().chain(other).max()?,
            };
            let name = Text::from(interface.name.as_str());
            for_root.extend((usable == Usable::ByRoot).then(|| name.clone()));
            Some((name, usable == Usable::Yes))
        });
        let files = files.collect();
        let root = view.uid_map.iter().find(|range| range[0] == 0).map(|range| range[1]);
        let is_root = uids.iter().any(|&uid| Some(uid.into()) == root);
        // Root in a user namespace of its own is not the owner of the host's files.
        for_root.retain(|_| root == Some(0));
        let may_gain =
            !is_root && !no_new_privs && (bounding & !permitted != 0 || !for_root.is_empty());
        let gates = Gates {
            role: None,
            bounding: *bounding,
            is_root,
            has_setuid: may_gain
                .then(|| search::has_setuid(&view.root, &mounts, root, search_time))
                .flatten(),
            lacks_user_namespaces: user_namespaces::are_used_up(
                self.tid,
                permitted & CAP_SYS_RESOURCE != 0,
            ),
            for_root,
            devices,
            held: self.held(&kinds),
            files,
            file_systems: mounts::types(&mounts),
            host_mounts: host_mounts::find(&view.root, &mounts),
        };
        let of_cgroup = if cgroup.is_some() { Unread::DeviceProgram } else { Unread::DeviceCgroup };
        let unread = [
            (!has_read_dev).then_some(Unread::DeviceNodes),
            gates.devices.values().any(|it| it.allowed.is_none()).then_some(of_cgroup),
            (gates.files.len() < with_files.count()).then_some(Unread::Files),
        ];
        Ok(Look {
            gates: Some(gates),
            unread: unread.into_iter().flatten().collect(),
            ..Look::default()
        })
    }

    fn held(&self, kinds: &Kinds) -> BTreeSet<Text> {
        let all = Descriptors::of(self.tid);
        let devices = all
            .nodes
            .iter()
            .filter_map(|(_, link)| kinds.of(Device::of(&fs::metadata(link).ok()?)?));
        all.kinds.iter().copied().chain(devices).map(Text::from).collect()
    }
}

impl Rights<'_> {
    fn is_of_host(&self) -> bool {
        let inode = |facts: Metadata| (facts.dev(), facts.ino());
        self.root.metadata().ok().map(inode) == view::path("/").metadata().ok().map(inode)
    }

    fn usable(&self, file: &File, facts: &Metadata, bits: u32) -> Usable {
        if self.permits(file, facts, bits) { Usable::Yes } else { Usable::ByRoot }
    }

    fn add_node(&self, file: &File, nodes: &mut BTreeMap<Device, Usable>) {
        let is_nodev = fstatvfs(file).is_ok_and(|it| it.flags().contains(FsFlags::ST_NODEV));
        if let Ok(facts) = file.metadata()
            && let Some(device) = Device::of(&facts).filter(|_| !is_nodev)
        {
            let usable = nodes.entry(device).or_insert(Usable::No);
            *usable = self.usable(file, &facts, 0o6).max(*usable);
        }
    }

    /// Whether its mode lets the task in, or the task could change that. `bits` are as for "others".
    fn permits(&self, file: &File, facts: &Metadata, bits: u32) -> bool {
        let Identity { uids, gids, permitted, .. } = self.identity;
        let owner = u64::from(facts.uid());
        let is_mapped =
            self.uid_map.iter().any(|[_, first, n]| (*first..first + n).contains(&owner));
        let has_acl = || {
            rustix::fs::getxattr(process::path_of(file), "system.posix_acl_access", &mut [0_u8; 0])
                .is_ok()
        };
        uids.contains(&facts.uid())
            || is_mapped && permitted & OVER_FILES != 0
            || facts.mode() & bits != 0
            || facts.mode() & bits << 3 != 0 && (gids.contains(&facts.gid()) || has_acl())
    }

    /// `None` if that cannot be told.
    fn may_write(&self, path: &Path, interface: &Interface) -> Option<Usable> {
        let file = match root::find(&self.root, path) {
            Ok(file) => file,
            Err(Errno::ENOENT | Errno::ENOTDIR) => return Some(Usable::No),
            Err(_) => return None,
        };
        let facts = file.metadata().ok()?;
        // A read-only mount does not stop anyone connecting to a socket. A masked file is /dev/null.
        let is_writable = match facts.mode() & libc::S_IFMT {
            libc::S_IFSOCK => true,
            libc::S_IFREG if interface.is_in_proc() => {
                !fstatvfs(&file).ok()?.flags().contains(FsFlags::ST_RDONLY)
            }
            _ => false,
        };
        Some(if is_writable { self.usable(&file, &facts, 0o2) } else { Usable::No })
    }

    /// The devices that have nodes in its /dev or on a devtmpfs, and whether that is all of them.
    fn nodes(&self, mounts: &[Mount]) -> (BTreeMap<Device, Usable>, bool) {
        let elsewhere = mounts.iter().filter(|it| it.kind == "devtmpfs" && !it.is_nodev);
        let elsewhere = elsewhere.map(|it| it.point.clone()).filter(|it| !it.starts_with("/dev"));
        let mut queue = Vec::from_iter(elsewhere.chain(["/dev".into()]).map(|path| (path, 0)));
        let (mut devices, mut budget) = (BTreeMap::new(), MAX_ENTRIES);
        let mut is_whole = true;
        while let Some((path, depth)) = queue.pop() {
            let found = root::find(&self.root, &path).map_err(std::io::Error::from);
            let (facts, file) = match found.and_then(|file| Ok((file.metadata()?, file))) {
                Ok(both) => both,
                Err(error) => {
                    is_whole &= error.kind() == ErrorKind::NotFound;
                    continue;
                }
            };
            let is_nodev = fstatvfs(&file).is_ok_and(|it| it.flags().contains(FsFlags::ST_NODEV));
            if Device::of(&facts).is_some() {
                self.add_node(&file, &mut devices);
            } else if facts.is_dir() && (depth == 0 || !is_nodev) && path != Path::new("/dev/shm") {
                let entries = fs::read_dir(process::path_of(&file));
                is_whole &= entries.is_ok() && depth < MAX_DEPTH;
                for entry in
                    entries.into_iter().flatten().flatten().take_while(|_| depth < MAX_DEPTH)
                {
                    let Some(left) = budget.checked_sub(1) else { return (devices, false) };
                    budget = left;
                    if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                        queue.push((path.join(entry.file_name()), depth + 1));
                    }
                }
            }
        }
        (devices, is_whole)
    }
}
