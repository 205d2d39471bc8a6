//! Which interface a row belongs to, and whether the row is a risky act.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use strum::VariantArray;

use super::Interface;
use crate::{
    analysis::{
        Item,
        call::{Call, IPC},
    },
    model::{Abi, Outcome, Phase, Row, Sandbox, Surface, Text},
};

/// A runtime's helper uses these to confine itself, and may not have finished when the guest starts.
const FOR_CONFINING: [&str; 2] = ["mount", "userns"];

/// For a call that several interfaces share: whether an ordinary one is among them.
fn is_ordinary(call: &Call) -> bool {
    call.fields.is_empty()
        || Interface::all().iter().any(|it| !it.risky && it.own_calls().contains(call))
}

impl Interface {
    /// Whether the row uses it, or makes a call that leads to nothing ordinary.
    fn is_tried_by(&self, row: &Row) -> bool {
        self.is_touched_by(row)
            || self.own_calls().iter().any(|call| call.matches(row) && !is_ordinary(call))
    }

    /// The syscalls of which some use is a risky act.
    pub fn risky_syscalls() -> BTreeSet<&'static str> {
        let risky = Self::all().iter().filter(|it| it.risky);
        risky.flat_map(Self::own_calls).map(|call| call.name.as_str()).chain([IPC]).collect()
    }

    /// The risky interfaces whose use may go unseen, if only these surfaces and LSM hooks are watched.
    pub fn unseen_without_syscalls(
        surfaces: &BTreeSet<Surface>,
        hooks: &BTreeSet<Text>,
    ) -> Vec<&'static str> {
        let is_watched = |hook: &String| {
            hooks.contains(hook.as_str())
                || hook == "capable" && surfaces.contains(&Surface::Capability)
        };
        let is_unseen = |it: &&Self| {
            let has_acts = !it.own_calls().is_empty() || !it.rows.is_empty();
            it.risky
                && has_acts
                && !it.hooks.iter().any(is_watched)
                && !it.rows.iter().any(|row| surfaces.contains(&row.0))
        };
        Self::all().iter().filter(is_unseen).map(|it| it.name.as_str()).collect()
    }

    /// Whether a seccomp rule can close it, and take nothing ordinary away.
    pub(crate) fn has_only_risky_calls(&self) -> bool {
        self.risky && self.has_own_calls() && !(self.shared && self.calls.iter().any(is_ordinary))
    }
}

impl Row {
    /// For a syscall's row: whether the table names that call at all. Most are not there.
    pub(super) fn may_reach_an_interface(&self) -> bool {
        static NAMES: LazyLock<HashSet<Text>> = LazyLock::new(|| {
            let all = || Interface::all().iter();
            let patterns =
                Vec::from_iter(all().flat_map(|it| &it.rows).filter(|it| it.0 == Surface::Syscall));
            let known = Abi::VARIANTS.iter().flat_map(|abi| abi.syscalls()).map(|(_, name)| name);
            let listed = known.filter(|name| patterns.iter().any(|it| it.1.matches(name)));
            all()
                .flat_map(|it| &it.calls)
                .map(|call| &*call.name)
                .chain(listed)
                .chain([IPC])
                .map(Text::from)
                .collect()
        });
        NAMES.contains(&self.name)
    }

    /// The interface that this row uses or tries. An SCTP socket is also an internet socket, so a
    /// risky interface goes before an ordinary one.
    pub fn interface(&self) -> Option<&'static Interface> {
        if self.surface == Surface::Syscall && !self.may_reach_an_interface() {
            return None;
        }
        let tried = Interface::all().iter().filter(|it| it.is_tried_by(self));
        tried.min_by_key(|it| (!it.risky, it.shared))
    }

    /// The row's interface, if the row is a risky act. That is any try at a risky interface by the
    /// guest, whether or not it got through. It is also such a try by a role that serves the guest,
    /// unless runtimes need that interface. `sandbox` is `None` outside any, where every program counts
    /// as a guest.
    pub fn risky_act(&self, sandbox: Option<&Sandbox>) -> Option<&'static Interface> {
        let Some(traits) = sandbox.map(|sandbox| sandbox.traits(&self.role)) else {
            return self.interface().filter(|it| it.risky);
        };
        let is_guests = traits.untrusted || self.outcome == Outcome::Intercepted;
        if !is_guests && (self.phase != Phase::Workload || !traits.is_exposed()) {
            return None;
        }
        let is_needed =
            |it: &Interface| it.of_runtimes || !self.filtered && FOR_CONFINING.contains(&&*it.name);
        self.interface().filter(|it| it.risky && (is_guests || !is_needed(it)))
    }
}

impl Item {
    /// The interface of a use, as [`Row::interface`] gives it.
    pub(crate) fn interface(&self) -> Option<&'static Interface> {
        Row { detail: self.detail.clone(), ..Row::new("", self.surface?, &self.name) }.interface()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{SandboxId, Surface};

    fn call(role: &str, words: &str) -> Row {
        let (name, detail) = words.split_once(' ').unzip();
        let row = Row::new(role, Surface::Syscall, name.unwrap_or(words));
        Row { detail: detail.map(Into::into), filtered: true, ..row }
    }

    fn act(row: &Row) -> Option<&'static str> {
        let sandbox = Sandbox::inferred(SandboxId(1), "runsc".into(), None);
        row.risky_act(Some(&sandbox)).map(|it| it.name.as_str())
    }

    #[test]
    fn a_call_is_risky_only_if_it_leads_to_nothing_ordinary() {
        for (words, expected) in [
            ("socket AF_INET/SOCK_STREAM", None),
            ("socket AF_UNIX/SOCK_STREAM", None),
            ("socket AF_NETLINK/NETLINK_ROUTE", None),
            ("socket AF_INET/SOCK_STREAM/IPPROTO_MPTCP", None),
            ("sendfile", None),
            ("socket AF_INET/SOCK_STREAM/IPPROTO_SCTP", Some("sctp")),
            ("socket AF_NETLINK/NETLINK_NETFILTER", Some("nf_tables")),
            ("socket AF_NETLINK/NETLINK_XFRM", Some("xfrm")),
            ("socketpair AF_PACKET/SOCK_RAW", Some("af_packet")),
            ("setsockopt SOL_IP/IP_XFRM_POLICY", Some("ipsec")),
            ("ipc SHMGET", None),
            ("ipc MSGGET", Some("sysv_msg")),
            ("socketcall SYS_CONNECT", None),
            ("socketcall SYS_SOCKET", Some("socketcall")),
        ] {
            assert_eq!(act(&call("guest", words)), expected, "{words}");
        }
        assert!(Interface::all().iter().all(|it| !it.reason.is_empty()));
    }

    #[test]
    fn a_runtime_may_use_what_it_needs_and_a_guest_nothing_in_any_phase() {
        assert_eq!(act(&Row { phase: Phase::Teardown, ..call("guest", "ptrace") }), Some("ptrace"));
        assert_eq!(act(&Row { outcome: Outcome::Intercepted, ..call("stub", "bpf") }), Some("bpf"));
        assert_eq!(act(&call("sentry", "ptrace")), None);
        assert_eq!(act(&call("runtime", "bpf")), None);
        assert_eq!(act(&call("gofer", "mount")), Some("mount"));
        assert_eq!(act(&Row { filtered: false, ..call("gofer", "mount") }), None);
    }
}
