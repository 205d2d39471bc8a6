//! Which of the host's files a sandbox can read and write, and what it can connect to.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use super::{answer::State, interface::Interface, reach::Reach};
use crate::model::{Namespace, Privileges, Ruleset, Text, View};

vocabulary! {
    /// What mounts and Landlock allow below a folder. Files' own modes still apply.
    pub(crate) Level {
        None = "none",
        Read = "read",
        Write = "write",
    }
}

vocabulary! {
    /// Narrowest first.
    pub(crate) Network {
        /// It can make no internet socket.
        None = "none",
        /// A namespace of its own, with only a loopback.
        Loopback = "loopback",
        /// A namespace of its own, with another device.
        Own = "own",
        /// A namespace of its own, whose devices were not seen.
        Unknown = "unknown",
        Host = "host",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize)]
pub(crate) struct Access {
    /// By the host's path. The nearest entry above a file holds for it. Null if the sandbox was not examined.
    pub folders: Option<BTreeMap<Text, Level>>,
    /// The well-known paths of credentials that the host has, and whether it can read each.
    pub credentials: BTreeMap<Text, bool>,
    /// Whether it may have Landlock rules that were not seen, and so less than is listed.
    pub upper_bound: bool,
    /// Null if its guest makes no calls to the host's kernel.
    pub network: Option<Network>,
    /// The only TCP ports that Landlock lets it connect to, if it limits them.
    pub ports: Option<BTreeSet<u16>>,
}

impl Reach<'_> {
    pub(super) fn access(&self) -> Access {
        let (run, sandbox) = (self.sandbox.run, &self.sandbox);
        let guests = sandbox.confinement.iter().filter(|it| sandbox.traits(&it.role).untrusted);
        let guests = Vec::from_iter(guests.map(|it| &it.privileges));
        if guests.is_empty() {
            return Access::default();
        }
        // A short command may end before it is examined, but it has the mounts of its helpers.
        let view = run
            .views
            .get(&sandbox.id)
            .or_else(|| run.views.get(&self.helpers.as_ref()?.sandbox.id));
        // A rule that was lost would make a ruleset look tighter than it is.
        let has_all_rules = self.coverage.has_all_confinement();
        let layers = Vec::from_iter(
            guests.iter().map(|it| if has_all_rules { &it.rulesets[..] } else { &[] }),
        );
        let allows = |list: fn(&Ruleset) -> &Option<BTreeSet<Text>>, path: &str| {
            layers.iter().any(|all| all.iter().all(|it| Ruleset::allows(list(it), path)))
        };
        let by_landlock =
            |path: &str| match (allows(|it| &it.writes, path), allows(|it| &it.reads, path)) {
                (true, _) => Level::Write,
                (_, true) => Level::Read,
                _ => Level::None,
            };
        let ruled = layers
            .iter()
            .copied()
            .flatten()
            .flat_map(|it| [&it.reads, &it.writes])
            .flatten()
            .flatten();

        let is_readable =
            |at: &Option<Text>| at.as_ref().is_some_and(|at| allows(|it| &it.reads, at));
        let credentials = view.iter().flat_map(|it| &it.credentials);
        let ports =
            |all: &&[Ruleset]| all.iter().filter_map(|it| it.ports.clone()).reduce(|a, b| &a & &b);
        let was_running = sandbox.sandbox().is_some_and(|it| it.roles_inferred);
        let may_hide = |it: &&Privileges| {
            it.landlock && (it.rulesets.is_empty() || !has_all_rules)
                || was_running && it.no_new_privs
        };
        Access {
            folders: view.map(|view| folders(view, ruled, by_landlock)),
            credentials: credentials.map(|(path, at)| (path.clone(), is_readable(at))).collect(),
            upper_bound: guests.iter().any(may_hide),
            network: guests.iter().map(|it| self.network(it, view)).max(),
            ports: layers
                .iter()
                .map(ports)
                .collect::<Option<Vec<_>>>()
                .map(|all| all.into_iter().flatten().collect()),
        }
    }

    fn network(&self, guest: &Privileges, view: Option<&View>) -> Network {
        match view.and_then(|it| it.has_network) {
            _ if self.gates(Interface::builtin("inet"), &[]).answer.state == State::Closed => {
                Network::None
            }
            _ if !guest.namespaces.contains(&Namespace::Net) => Network::Host,
            Some(true) => Network::Own,
            Some(false) => Network::Loopback,
            None => Network::Unknown,
        }
    }
}

/// Access can change only at a mount, or at a path that a rule names.
fn folders<'a>(
    view: &'a View,
    ruled: impl Iterator<Item = &'a Text>,
    by_landlock: impl Fn(&str) -> Level,
) -> BTreeMap<Text, Level> {
    let is_below = |path: &str, folder: &str| Path::new(path).starts_with(folder);
    let mut all = BTreeMap::<Text, Level>::new();
    for path in view.mounts.iter().map(|it| &it.at).chain(&view.covered).chain(ruled) {
        let mounts = view.mounts.iter().filter(|it| is_below(path, &it.at));
        let Some(mount) = mounts.max_by_key(|it| it.at.len()) else { continue };
        let level =
            match view.covered.iter().any(|it| is_below(path, it) && it.len() > mount.at.len()) {
                true => Level::None,
                false => by_landlock(path).min(if mount.is_writable {
                    Level::Write
                } else {
                    Level::Read
                }),
            };
        let rest = Path::new(path.as_str()).strip_prefix(mount.at.as_str()).into_iter().flatten();
        let on_host =
            rest.fold(Path::new(mount.folder.as_str()).to_owned(), |above, name| above.join(name));
        let known = all.entry(on_host.to_string_lossy().as_ref().into()).or_insert(level);
        *known = level.max(*known);
    }
    let above = |path: &str| {
        Path::new(path)
            .ancestors()
            .skip(1)
            .find_map(|it| all.get(it.to_str()?))
            .copied()
            .unwrap_or(Level::None)
    };
    all.iter()
        .filter(|(path, level)| above(path) != **level)
        .map(|(path, level)| (path.clone(), *level))
        .collect()
}
