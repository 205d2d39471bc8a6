//! Turns the kernel's reports of denials into records, and adds up their repeats.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use observatory_common::kernel::{Checks, DenialReport, Shared};
use observatory_core::{
    files::Record,
    model::{
        Denial, Millis, Namespace, Privileges, Row, Ruleset, SandboxId, Text,
        names::{self, Pointee},
    },
};

use super::{
    losses,
    output::{Allowance, Output},
    path,
};

/// Of one sandbox: for denials that are new, and again for the records that count repeats.
const RECORDS: Allowance = Allowance::new(4096, 10);
/// Past this many in one sandbox, an old denial counts as new again.
const MAX_REMEMBERED: usize = 8192;
/// `O_WRONLY`, `O_RDWR`, `O_CREAT` and `O_TRUNC`.
const OPENS_TO_WRITE: u32 = 0o1103;
/// The starts of the names of the other calls that change a file or a folder.
const WRITING: [&str; 20] = [
    "creat",
    "mk",
    "rmdir",
    "unlink",
    "link",
    "symlink",
    "rename",
    "truncate",
    "ftruncate",
    "chmod",
    "fchmod",
    "chown",
    "fchown",
    "lchown",
    "utime",
    "setxattr",
    "lsetxattr",
    "fsetxattr",
    "write",
    "pwrite",
];

struct Listed {
    /// With the count that is not yet in a record.
    waiting: HashMap<Arc<Denial>, u64>,
    new: Allowance,
    repeats: Allowance,
}

#[derive(Default)]
pub(super) struct Denials {
    sandboxes: HashMap<SandboxId, Listed>,
    /// The kernel's counters that are in use. One with no denial counts what is to be ignored.
    counters: HashMap<usize, Option<Arc<Denial>>>,
}

/// What confined the caller at the moment of its call.
pub(super) struct Caller {
    pub privileges: Privileges,
    /// The LSM that labels this host's tasks.
    pub lsm: Option<&'static str>,
}

impl Denials {
    pub(super) fn add(
        &mut self,
        report: &DenialReport,
        denial: Option<Denial>,
        at: Millis,
        out: &mut Output,
    ) {
        let denial = denial.map(Arc::new);
        self.counters.insert(report.counter as usize, denial.clone());
        denial.into_iter().for_each(|it| self.count(it, 1, at, out));
    }

    fn count(&mut self, denial: Arc<Denial>, count: u64, at: Millis, out: &mut Output) {
        let blank = || Listed { waiting: HashMap::new(), new: RECORDS, repeats: RECORDS };
        let listed = self.sandboxes.entry(denial.sandbox).or_insert_with(blank);
        if let Some(waiting) = listed.waiting.get_mut(&denial) {
            *waiting += count;
        } else if listed.new.spend(1, at) {
            if listed.waiting.len() >= MAX_REMEMBERED {
                listed.write(|_| true, out);
                listed.waiting.clear();
            }
            out.push(Record::Denial { denial: (*denial).clone(), count });
            listed.waiting.insert(denial, 0);
        } else {
            out.lose(losses::unlisted_denials(Some(denial.sandbox)), count);
        }
    }

    /// Writes the repeats since the last tick, and forgets the sandboxes that have `ended`.
    pub(super) fn tick(
        &mut self,
        shared: &Shared,
        ended: &[SandboxId],
        is_last: bool,
        at: Millis,
        out: &mut Output,
    ) {
        let is_final = |id: &SandboxId| is_last || ended.contains(id);
        for (index, denial) in std::mem::take(&mut self.counters) {
            let Some(counter) = shared.denials.repeats.get(index) else { continue };
            let mut count = counter.take();
            if count == 0 || denial.as_ref().is_some_and(|it| is_final(&it.sandbox)) {
                count += counter.release();
            } else {
                self.counters.insert(index, denial.clone());
            }
            denial.into_iter().filter(|_| count > 0).for_each(|it| self.count(it, count, at, out));
        }
        self.sandboxes.retain(|id, listed| {
            listed.write(|allowance| is_final(id) || allowance.spend(1, at), out);
            !is_final(id)
        });
    }
}

impl Listed {
    fn write(&mut self, mut may: impl FnMut(&mut Allowance) -> bool, out: &mut Output) {
        for (denial, waiting) in self.waiting.iter_mut().filter(|(_, it)| **it > 0) {
            if may(&mut self.repeats) {
                out.push(Record::Denial {
                    denial: (**denial).clone(),
                    count: std::mem::take(waiting),
                });
            }
        }
    }
}

/// `None` for an error that has nothing to do with confinement.
pub(super) fn decode(
    shared: &Shared,
    report: &DenialReport,
    row: Row,
    caller: Caller,
) -> Option<Denial> {
    let Caller { privileges, lsm } = caller;
    let is_denial = match row.errno.as_deref() {
        _ if row.action.is_some() => true,
        Some("ENOSPC") => row.detail.as_ref().is_some_and(|it| it.contains("CLONE_NEW")),
        Some("ENETUNREACH") => privileges.namespaces.contains(&Namespace::Net),
        _ => true,
    };
    let object = object(shared, report).filter(|_| is_denial);
    let writes =
        report.flags & OPENS_TO_WRITE != 0 || WRITING.iter().any(|it| row.name.starts_with(it));
    let leaves_out = |ruleset: &Ruleset| {
        let list = match () {
            () if row.name.starts_with("execve") => &ruleset.runs,
            () if writes => &ruleset.writes,
            () => &ruleset.reads,
        };
        let is_ruled = writes || ["open", "execve"].iter().any(|it| row.name.starts_with(it));
        match object.as_deref() {
            Some(path) if path.starts_with('/') => is_ruled && !Ruleset::allows(list, path),
            address => address
                .and_then(|it| it.parse::<SocketAddr>().ok())
                .zip(ruleset.ports.as_ref())
                .is_some_and(|(to, ports)| row.name == "connect" && !ports.contains(&to.port())),
        }
    };
    let is_outside = privileges.rulesets.iter().any(leaves_out);
    let (Checks(checks), lacked) = (report.checks, report.checks.lacked());
    let label = privileges.confining_label().cloned();
    is_denial.then(|| Denial {
        sandbox: row.sandbox,
        role: row.role,
        program: Text::from_c_bytes(&report.name.to_bytes()),
        call: row.name,
        detail: row.detail,
        object: object.map(Text::from),
        writes,
        errno: row.errno,
        action: row.action,
        lacked: (0..u64::BITS)
            .filter(|bit| lacked >> bit & 1 == 1)
            .map(names::capability)
            .collect(),
        holds_lacked: privileges.capabilities & lacked != 0,
        overrode_mode: checks & Checks::OVERRODE_MODE != 0,
        by_hook: checks & Checks::LSM_REFUSED != 0,
        outside_landlock: privileges.landlock.then_some(is_outside),
        lsm: lsm.filter(|_| privileges.label.is_none() || label.is_some()).map(Text::from),
        label,
    })
}

fn object(shared: &Shared, report: &DenialReport) -> Option<String> {
    let event = report.key.event;
    let spec = shared.denials.objects[event.abi().table_index(event.number())];
    let bytes = report.object.map(u64::to_ne_bytes);
    let (bytes, base) = (bytes.as_flattened(), path::of_pieces(&report.base));
    if spec.address != 0 {
        return address(bytes);
    }
    let dots = if bytes[..bytes.len() - 1].contains(&0) { "" } else { "…" };
    match format!("{}{dots}", Text::from_c_bytes(bytes)) {
        // A string that was never read is not in memory, and the working folder is not what it named.
        empty if empty.is_empty() => base
            .filter(|it| spec.string == 0 && !matches!(&**it, "/" | "…/"))
            .map(|it| path::absolute("", &it)),
        name if spec.is_path == 0 => Some(name),
        path => Some(path::absolute(base.as_deref().unwrap_or("…"), &path)),
    }
}

/// As people write it: `192.0.2.1:443`, or a socket's path.
fn address(bytes: &[u8]) -> Option<String> {
    let port = u16::from_be_bytes(*bytes[2..].first_chunk()?);
    Some(match i32::from(u16::from_ne_bytes(*bytes.first_chunk()?)) {
        libc::AF_UNSPEC => return None,
        libc::AF_UNIX if bytes[2] == 0 => format!("@{}", Text::from_c_bytes(&bytes[3..])),
        libc::AF_UNIX => Text::from_c_bytes(&bytes[2..]).to_string(),
        libc::AF_INET => {
            SocketAddr::from((Ipv4Addr::from(*bytes[4..].first_chunk::<4>()?), port)).to_string()
        }
        libc::AF_INET6 => {
            SocketAddr::from((Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?), port)).to_string()
        }
        _ => Pointee::socket_address(bytes)?.to_string(),
    })
}
