//! Works out which of the host's folders a sandbox has, and whether credentials are among them. It
//! lists folders and looks at modes, and opens no file.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use observatory_core::model::{HostMount, View};
use observatory_support::files::printable;
use rustix::fs::{AtFlags, StatxFlags, statx};

use super::root;
use crate::{
    host::{
        mounts::{self, Mount},
        process, view,
    },
    sync::lock,
};

/// Below a home.
const CREDENTIALS: [&str; 13] = [
    ".ssh",
    ".aws",
    ".azure",
    ".config/gcloud",
    ".config/gh",
    ".kube/config",
    ".docker/config.json",
    ".gnupg",
    ".netrc",
    ".git-credentials",
    ".npmrc",
    ".codex/auth.json",
    ".claude/.credentials.json",
];
/// Files in those folders that hold no secret.
const PUBLIC: [&str; 4] = [".pub", "known_hosts", "authorized_keys", "/.ssh/config"];
/// What is mounted there is the kernel's own, and the interfaces answer for it.
const OF_THE_KERNEL: [&str; 3] = ["/dev", "/proc", "/sys"];
const MAX_HOMES: usize = 256;
const MAX_FILES: usize = 32;
/// Of those that do not follow from another. With more, a sandbox's files are unknown.
const MAX_MOUNTS: usize = 512;

/// What is the same for every sandbox.
struct Host {
    mounts: HashMap<String, Vec<Mount>>,
    credentials: Vec<PathBuf>,
}

impl Host {
    /// It is read again only when that takes no more than a twentieth of the time.
    fn now() -> Option<Arc<Self>> {
        static KNOWN: Mutex<Option<(Instant, Arc<Host>)>> = Mutex::new(None);
        if let Some((_, host)) = lock(&KNOWN).clone().filter(|(until, _)| Instant::now() < *until) {
            return Some(host);
        }
        let (start, mut mounts) = (Instant::now(), HashMap::<_, Vec<_>>::new());
        view::mounts()?
            .into_iter()
            .for_each(|it| mounts.entry(it.device.clone()).or_default().push(it));
        let homes =
            fs::read_dir(view::path("/home")).into_iter().flatten().flatten().take(MAX_HOMES);
        let homes = homes.map(|it| Path::new("/home").join(it.file_name())).chain(["/root".into()]);
        let credentials =
            homes.flat_map(|it| credentials_in(&it)).chain(["/etc/shadow".into()]).collect();
        let host = Arc::new(Self { mounts, credentials });
        *lock(&KNOWN) = Some((Instant::now() + start.elapsed() * 20, host.clone()));
        Some(host)
    }

    /// Where the host has what a mount shows.
    fn path_of(&self, mount: &Mount) -> Option<PathBuf> {
        let same =
            self.mounts.get(&mount.device)?.iter().filter(|it| mount.root.starts_with(&it.root));
        let source = same.min_by_key(|it| {
            (it.point != mount.point, it.root.as_os_str().len(), it.point.as_os_str().len())
        })?;
        // An engine mounts a container's own root on the host too.
        (mount.kind != "overlay" || mount.point != Path::new("/") || source.point == mount.point)
            .then(|| rebase(&mount.root, &source.root, &source.point))?
    }
}

fn credentials_in(home: &Path) -> Vec<PathBuf> {
    CREDENTIALS.iter().map(|it| home.join(it)).filter(|it| view::path(it).exists()).collect()
}

/// The path with its start replaced.
fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// What has to be taken from a task while it lives. Its mounts then last for as long as this does.
pub(super) struct Glimpse {
    _namespace: File,
    pub root: File,
    mounts: Vec<Mount>,
    home: Option<PathBuf>,
    has_network: Option<bool>,
}

impl Glimpse {
    pub(super) fn of(tid: u32) -> Option<Self> {
        let open = |name| File::open(process::path(tid, name)).ok();
        let (_namespace, root, mounts) = (open("ns/mnt")?, open("root")?, mounts::of(tid)?);
        let devices = fs::read_to_string(process::path(tid, "net/dev")).ok();
        let has_network = devices
            .map(|it| it.lines().filter_map(|it| it.split_once(':')).any(|it| it.0.trim() != "lo"));
        // The rest of its environment may hold secrets, and is dropped at once.
        let environment = fs::read(process::path(tid, "environ")).unwrap_or_default();
        let home = environment.split(|&byte| byte == 0).find_map(|it| it.strip_prefix(b"HOME=/"));
        Some(Self {
            _namespace,
            root,
            mounts,
            has_network,
            home: home.map(|it| Path::new("/").join(OsStr::from_bytes(it))),
        })
    }

    /// Whether no later mount lies over it.
    fn shows(&self, mount: &Mount) -> bool {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let top = root::find(&self.root, &mount.point)
            .ok()
            .and_then(|it| statx(it, "", flags, StatxFlags::MNT_ID).ok());
        top.is_none_or(|it| it.stx_mnt_id == mount.id)
    }

    /// `permits` says whether a file's mode grants the task these bits.
    pub(super) fn view(&self, permits: impl Fn(&File, u32) -> bool) -> Option<View> {
        let host = Host::now()?;
        let is_of_kernel =
            |it: &&Mount| OF_THE_KERNEL.iter().any(|folder| it.point.starts_with(folder));
        let mut shown =
            Vec::from_iter(self.mounts.iter().filter(|it| !is_of_kernel(it) && self.shows(it)));
        shown.sort_by_key(|it| &it.point);
        // By the path in the sandbox: that on the host, if any, and whether it can be written.
        let mut places = BTreeMap::<&Path, Option<(PathBuf, bool)>>::new();
        for mount in shown {
            let own = host
                .path_of(mount)
                .filter(|it| !it.starts_with("/dev"))
                .map(|it| (it, !mount.is_read_only));
            let above = mount.point.ancestors().find_map(|it| places.get_key_value(it));
            let implied = above.and_then(|(at, it)| {
                Some((rebase(&mount.point, at, &it.as_ref()?.0)?, it.as_ref()?.1))
            });
            places.extend((own != implied).then_some((&*mount.point, own)));
        }
        (places.len() <= MAX_MOUNTS).then_some(())?;

        let mut view = View { has_network: self.has_network, ..View::default() };
        for (at, place) in &places {
            match place {
                Some((folder, is_writable)) => {
                    _ = view.mounts.insert(HostMount {
                        folder: printable(folder),
                        at: printable(at),
                        is_writable: *is_writable,
                    })
                }
                None => _ = view.covered.insert(printable(at)),
            }
        }
        let folders =
            Vec::from_iter(places.iter().filter_map(|(at, it)| Some((*at, &*it.as_ref()?.0))));
        let own = self.home.as_deref().map(credentials_in).unwrap_or_default();
        for path in host.credentials.iter().chain(&own) {
            let is_in_view =
                folders.iter().any(|(_, it)| path.starts_with(it) || it.starts_with(path));
            let files = if is_in_view || own.contains(path) && !folders.is_empty() {
                files_of(path)
            } else {
                Vec::new()
            };
            if !files.is_empty() {
                let readable =
                    files.iter().find_map(|file| self.readable_at(file, &folders, &permits));
                view.credentials.insert(printable(path), readable.as_deref().map(printable));
            }
        }
        Some(view)
    }

    /// A path in the sandbox that leads to this very file of the host, through folders that it may enter.
    fn readable_at(
        &self,
        file: &Path,
        folders: &[(&Path, &Path)],
        permits: &impl Fn(&File, u32) -> bool,
    ) -> Option<PathBuf> {
        let wanted = view::path(file).metadata().ok()?;
        // Dotfiles are often links into another folder.
        let real = view::path(file).canonicalize().unwrap_or(file.to_owned());
        let mut paths = folders
            .iter()
            .flat_map(|(at, folder)| [&*real, file].map(|it| rebase(it, folder, at)))
            .flatten();
        paths.find(|path| {
            let find = |path| root::find(&self.root, path).ok();
            let is_it = |it: &File| {
                it.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
            };
            find(path).is_some_and(|it| is_it(&it) && permits(&it, 0o4))
                && path
                    .ancestors()
                    .skip(1)
                    .all(|above| find(above).is_some_and(|it| permits(&it, 0o1)))
        })
    }
}

/// The path itself, or the files in it and in its folders.
fn files_of(path: &Path) -> Vec<PathBuf> {
    let inside = |path: PathBuf| match fs::read_dir(view::path(&path)) {
        Ok(entries) => {
            Vec::from_iter(entries.flatten().take(MAX_FILES).map(|it| path.join(it.file_name())))
        }
        Err(_) => vec![path],
    };
    let is_secret = |it: &PathBuf| {
        view::path(it).is_file()
            && !PUBLIC.iter().any(|end| it.as_os_str().as_bytes().ends_with(end.as_bytes()))
    };
    inside(path.to_owned()).into_iter().flat_map(inside).filter(is_secret).collect()
}
