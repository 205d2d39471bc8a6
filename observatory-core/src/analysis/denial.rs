//! Which layer refused a call. See docs/denials.md.

use observatory_support::vocabulary;

use super::exposure::Interface;
use crate::{
    footprint::Run,
    model::{Denial, GapKind, Row, Surface, Text},
};

/// C libraries try these first, and fall back on an older call at `ENOSYS`.
const TRIED_FIRST: [&str; 9] = [
    "clone3",
    "rseq",
    "statx",
    "faccessat2",
    "fchmodat2",
    "close_range",
    "openat2",
    "epoll_pwait2",
    "futex_waitv",
];
/// These only ask whether something would be allowed.
const QUESTIONS: [&str; 3] = ["access", "faccessat", "faccessat2"];
/// Where glibc looks for a cache of names that few hosts have.
const NSCD: &str = "/run/nscd/";
const OVER_MODES: [&str; 2] = ["CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH"];
/// The kernel asks for `CAP_SYS_ADMIN` when these need memory, and goes on without it.
const NEED_MEMORY: [&str; 7] =
    ["execve", "execveat", "mmap", "mprotect", "mremap", "fork", "vfork"];

vocabulary! {
    /// What refused a call.
    pub(crate) Layer {
        Seccomp = "seccomp",
        Capability = "capability",
        Landlock = "landlock",
        AppArmor = "apparmor",
        SeLinux = "selinux",
        ReadOnlyMount = "read_only_mount",
        FileMode = "file_mode",
        Sysctl = "sysctl",
        Network = "network",
        Unknown = "unknown",
    }
}

/// A denial, and the layers that may have refused it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// What the kernel showed.
    pub denial: Denial,
    /// How often it happened.
    pub count: u64,
    /// The layer, or [`Layer::Unknown`].
    pub(crate) layer: Layer,
    /// For an unknown one: those that cannot be ruled out.
    pub(crate) possible: Vec<Layer>,
    /// The capability, or the sysctl with its value.
    pub(crate) setting: Option<String>,
}

impl Denial {
    pub(crate) fn runs(&self) -> bool {
        self.call.starts_with("execve")
    }

    pub(crate) fn path(&self) -> Option<&Text> {
        self.object.as_ref().filter(|it| it.starts_with(['/', '…']))
    }

    pub(crate) fn row(&self) -> Row {
        Row { detail: self.detail.clone(), ..Row::new("", Surface::Syscall, &self.call) }
    }

    fn is_a_trial(&self) -> bool {
        let call = self.call.as_str();
        match self.action {
            Some(_) => self.errno.as_deref() == Some("ENOSYS") && TRIED_FIRST.contains(&call),
            None => {
                QUESTIONS.contains(&call)
                    || self.object.as_ref().is_some_and(|it| it.contains(NSCD))
            }
        }
    }

    /// Of two that would each do, the kernel asks for `CAP_SYS_ADMIN` last.
    fn capability(&self) -> Option<&Text> {
        let lacked = self.lacked.iter().filter(|it| !OVER_MODES.contains(&it.as_str()));
        let lacked = lacked
            .filter(|it| **it != "CAP_SYS_ADMIN" || !NEED_MEMORY.contains(&self.call.as_str()));
        lacked.min_by_key(|it| **it == "CAP_SYS_ADMIN")
    }

    fn labelling_layers(&self) -> Vec<Layer> {
        Vec::from_iter(self.lsm.as_ref().and_then(|it| it.parse().ok()))
    }
}

impl Run {
    /// Whether it has denials at all. `--lean` does not see them, and older recordings lack them.
    pub fn records_denials(&self) -> bool {
        self.header.mode.sees_outcomes() && self.header.format >= 3
    }

    /// Every denial that is worth a look.
    pub fn explain_denials(&self) -> impl Iterator<Item = Explanation> {
        let kills = self.refusals.iter().filter(|it| it.action.kills()).map(Denial::from);
        let all = self
            .denials
            .iter()
            .map(|(it, &count)| (it.clone(), count))
            .chain(kills.map(|it| (it, 1)));
        all.filter_map(|(denial, count)| self.explain(denial, count))
    }

    /// A runtime tries what it can do without, so its denials matter only if they stopped it.
    fn is_routine(&self, denial: &Denial) -> bool {
        let Some(sandbox) = self.sandboxes.get(&denial.sandbox) else { return false };
        let traits = sandbox.traits(&denial.role);
        let has_guest = || {
            self.confinement_of(sandbox.id).iter().any(|it| sandbox.traits(&it.role).is_exposed())
                || self.sandboxes.range(sandbox.id..).any(|(_, it)| it.parent == Some(sandbox.id))
        };
        let may_yet_start = sandbox.ended.is_none() && self.trailer.is_none();
        !traits.untrusted
            && denial.action.is_none_or(|it| !it.stops_thread())
            && (may_yet_start || has_guest())
    }

    /// `None` if it is no denial of the sandbox's making, or not yet known to be one.
    pub fn explain(&self, denial: Denial, count: u64) -> Option<Explanation> {
        if denial.is_a_trial() || self.is_routine(&denial) {
            return None;
        }
        let (layers, setting) = self.layers(&denial)?;
        let (layer, possible) = match layers[..] {
            [only] if only != Layer::Unknown => (only, Vec::new()),
            _ => (Layer::Unknown, layers.into_iter().filter(|it| *it != Layer::Unknown).collect()),
        };
        Some(Explanation { denial, count, layer, possible, setting })
    }

    fn layers(&self, denial: &Denial) -> Option<(Vec<Layer>, Option<String>)> {
        let only = |layer, setting| Some((vec![layer], setting));
        let sysctl = |interface: &Interface| {
            let (name, value) = interface.closing_sysctl(self.kernel.as_ref()?)?;
            Some(format!("{name}, which is {value}"))
        };
        let sysctl = denial.row().interface().and_then(sysctl);
        let errno = denial.errno.as_deref().unwrap_or_default();
        let lacks_mode = denial.lacked.iter().any(|it| OVER_MODES.contains(&it.as_str()));
        match (errno, denial.capability()) {
            _ if denial.action.is_some() => only(Layer::Seccomp, None),
            ("EROFS", _) => only(Layer::ReadOnlyMount, None),
            ("ENETUNREACH", _) => only(Layer::Network, None),
            ("ENOSPC", _) => {
                only(Layer::Sysctl, sysctl.or(Some("the limit in user.max_*_namespaces".into())))
            }
            ("EACCES", _) if lacks_mode => only(Layer::FileMode, None),
            (_, Some(name)) => {
                // A policy can void a capability too, and that looks the same.
                let policies =
                    denial.labelling_layers().into_iter().filter(|_| denial.holds_lacked);
                Some((
                    [Layer::Capability].into_iter().chain(policies).collect(),
                    Some(name.to_string()),
                ))
            }
            _ if sysctl.is_some() => only(Layer::Sysctl, sysctl),
            _ => Some((self.by_elimination(denial), None)),
        }
    }

    /// For `EACCES` or `EPERM`, where no failed check was seen.
    fn by_elimination(&self, denial: &Denial) -> Vec<Layer> {
        let is_late = self.gaps().any(|it| {
            it.kind == GapKind::LateAttach && it.sandbox.is_none_or(|id| id == denial.sandbox)
        });
        let is_access = denial.errno.as_deref() == Some("EACCES") && denial.object.is_some();
        if is_access && denial.outside_landlock == Some(true) {
            return vec![Layer::Landlock];
        }
        let mut layers = denial.labelling_layers();
        layers.extend((denial.outside_landlock.is_some() || is_late).then_some(Layer::Landlock));
        if is_access && denial.by_hook {
            return layers;
        }
        let sees_checks = self.observes(Surface::Capability);
        // In these cases a mode refuses without the failed check of a capability.
        let is_silent = |path: &Text| {
            !sees_checks || denial.overrode_mode || denial.runs() || path.starts_with("/proc/sys/")
        };
        layers
            .extend(denial.path().filter(|it| is_access && is_silent(it)).map(|_| Layer::FileMode));
        if !is_access {
            // Drivers and file systems give these errors for reasons of their own.
            layers.extend((!sees_checks).then_some(Layer::Capability));
            layers.push(Layer::Unknown);
        }
        layers
    }
}
