//! The rules, on made-up sandboxes. tests/exposure.rs holds them against the real kernel.

use std::collections::BTreeSet;

use observatory_common::protocol::PROBES;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::*;
use crate::{
    analysis::call::Call,
    files::recording::{Record, RowId, Tick},
    model::{
        Abi, Confinement, DeviceAccess, FilterStack, Gap, GapKind, Gates, Header, Host, HostMount,
        Instruction, Kernel, Mode, Namespace, Outcome, Presence, Privileges, Row, RunId, Sandbox,
        SandboxId, StackId, Surface,
        names::{self, Detail},
    },
};

const ID: SandboxId = SandboxId(1);

/// One role in one sandbox, on a kernel that has every interface and restricts none.
pub(crate) struct Made {
    pub role: &'static str,
    /// The syscalls that its filter refuses. The filter also kills every call of another ABI.
    pub refused: Vec<&'static str>,
    pub privileges: Privileges,
    pub kernel: Option<Kernel>,
    pub gates: Option<Gates>,
    pub rows: Vec<Row>,
}

impl Made {
    pub(crate) fn new(refused: &[&'static str], capabilities: &[&str]) -> Self {
        let bit = |name: &&str| 1 << names::capabilities().position(|it| it == *name).unwrap();
        let denied = DeviceAccess { node: Some(false), allowed: Some(false) };
        let all = || Interface::all().iter();
        let kernel = Kernel {
            missing_abis: [Abi::X32].into(),
            code: all().map(|it| (it.name.as_str().into(), Presence::Present)).collect(),
            sysctls: Interface::sysctls().into_iter().map(|name| (name.into(), None)).collect(),
            ..Kernel::default()
        };
        let gates = Gates {
            devices: all().filter_map(|it| Some((it.device.as_deref()?.into(), denied))).collect(),
            files: all().map(|it| (it.name.as_str().into(), false)).collect(),
            ..Gates::default()
        };
        Self {
            role: "guest",
            refused: refused.to_vec(),
            privileges: Privileges {
                capabilities: capabilities.iter().map(bit).sum(),
                namespaces: [Namespace::Net, Namespace::Mount].into(),
                ..Privileges::default()
            },
            kernel: Some(kernel),
            gates: Some(gates),
            rows: Vec::new(),
        }
    }

    pub(crate) fn with_kernel(mut self, change: impl FnOnce(&mut Kernel)) -> Self {
        change(self.kernel.as_mut().unwrap());
        self
    }

    fn sysctl(self, name: &str, value: i64) -> Self {
        self.with_kernel(|kernel| _ = kernel.sysctls.insert(name.into(), Some(value)))
    }

    fn filter(&self) -> FilterStack {
        let number = |name| i64::from(Abi::X86_64.syscall_number(name).unwrap());
        let rules = self.refused.iter().map(|name| (number(name), Vec::new())).collect();
        let (allow, refuse) = (SeccompAction::Allow, SeccompAction::Errno(1));
        let filter = SeccompFilter::new(rules, allow, refuse, TargetArch::x86_64).unwrap();
        let program = BpfProgram::try_from(filter).unwrap().into_iter();
        let program =
            program.map(|it| Instruction { code: it.code, jt: it.jt, jf: it.jf, k: it.k });
        FilterStack::from_iter([program.collect()])
    }

    pub(crate) fn run(&self) -> Run {
        let mut run = Run::new(Header {
            format: 1,
            run: RunId("made".into()),
            tool: "test".into(),
            started: jiff::Timestamp::UNIX_EPOCH,
            host: Host { kernel: "6.1.100".into(), ..Host::default() },
            mode: Mode::Default,
            target: "made".into(),
            scenario: None,
            observed: [Surface::Syscall, Surface::Capability, Surface::Path].into(),
            unobserved: Vec::new(),
            hooks: BTreeSet::new(),
            attach_mode: None,
        });
        let group = Confinement {
            sandbox: ID,
            role: self.role.into(),
            stack: (!self.refused.is_empty()).then_some(StackId(1)),
            privileges: self.privileges.clone(),
            threads: 1,
            names: BTreeSet::new(),
        };
        let mut records = vec![
            Record::Sandbox(Sandbox::inferred(ID, "toy".into(), None)),
            Record::Stack { id: StackId(1), filters: self.filter() },
            Record::Confinement { sandbox: ID, groups: vec![group] },
        ];
        records.extend(self.kernel.clone().map(Box::new).map(Record::Kernel));
        records.extend(self.gates.clone().map(|it| Record::Gates { sandbox: ID, roles: vec![it] }));
        records.extend(self.rows.iter().map(|row| Record::Row(Row { sandbox: ID, ..row.clone() })));
        let counts = (0..).zip(&self.rows).map(|(id, _)| (RowId(id), 1)).collect();
        records.push(Record::Tick(Tick { counts, ..Tick::default() }));
        records.into_iter().for_each(|record| run.fold(record).unwrap());
        run
    }

    fn of(&self, interface: &str) -> Exposure {
        exposure(&self.run(), interface)
    }
}

fn exposure(run: &Run, interface: &str) -> Exposure {
    Exposure::new(&Reach::of_run(run)[0], Interface::builtin(interface))
}

fn fixes(exposure: &Exposure) -> Vec<String> {
    exposure.close_with.iter().map(Fix::words).collect()
}

pub(crate) const NO_USERNS: [&str; 3] = ["unshare", "clone", "clone3"];

#[test]
fn the_table_names_every_probe_and_only_real_things() {
    PROBES.iter().for_each(|probe| _ = Interface::named(probe).unwrap());
    for interface in Interface::all() {
        for call @ Call { name, .. } in &interface.calls {
            assert!(
                [Abi::X86_64, Abi::I386].iter().any(|abi| abi.syscall_number(name).is_some()),
                "{name}"
            );
            let Some(text) = &call.detail() else { continue };
            let spec = Detail::of(name).unwrap();
            let is_family = spec.fields[0].known(0).any(|(_, known)| known == text);
            assert!(is_family || spec.values(Some(text)).is_some(), "{text}");
        }
        for capability in interface.ways.iter().flat_map(|way| &way.capabilities) {
            assert!(names::capabilities().any(|name| name == capability), "{capability}");
        }
    }
}

#[test]
fn a_user_namespace_grants_a_capability_over_the_network_but_not_over_the_host() {
    let bare = Made::new(&[], &[]).sysctl("user.max_user_namespaces", 9);
    let nf_tables = bare.of("nf_tables");
    assert_eq!((nf_tables.state, &nf_tables.via[..]), (State::Open, &[Detour::UserNamespace][..]));
    assert!(fixes(&nf_tables).contains(&"set user.max_user_namespaces=0 on the host".into()));
    assert_eq!(bare.of("module").state, State::Closed);
    assert_eq!(bare.sysctl("user.max_user_namespaces", 0).of("nf_tables").state, State::Closed);
    assert_eq!(Made::new(&NO_USERNS, &[]).of("nf_tables").state, State::Closed);
}

#[test]
fn dropping_a_capability_is_suggested_alone_only_where_that_closes_it() {
    let drop = "drop CAP_NET_RAW".to_owned();
    assert!(fixes(&Made::new(&NO_USERNS, &["CAP_NET_RAW"]).of("af_packet")).contains(&drop));
    assert!(!fixes(&Made::new(&[], &["CAP_NET_RAW"]).of("af_packet")).contains(&drop));
}

#[test]
fn io_uring_gets_round_a_rule_for_socket() {
    let with_ring = Made::new(&["socket", "socketpair"], &[]);
    assert_eq!(with_ring.of("af_vsock").via, [Detour::IoUring]);
    assert_eq!(with_ring.sysctl("kernel.io_uring_disabled", 2).of("af_vsock").state, State::Closed);
    assert_eq!(
        Made::new(&["socket", "socketpair", "io_uring_setup"], &[]).of("af_vsock").state,
        State::Closed
    );
}

#[test]
fn a_high_perf_level_closes_it_only_where_the_kernel_is_patched_for_that() {
    let on = |version: &str, level| {
        let made = Made::new(&[], &[]).sysctl("kernel.perf_event_paranoid", level);
        made.with_kernel(|kernel| kernel.version = version.into()).of("perf_event").state
    };
    let states =
        [on("#1 SMP", 4), on("#1 Debian 6.1.9-1", 3), on("#9-Ubuntu", 3), on("#9-Ubuntu", 4)];
    assert_eq!(states, [State::Open, State::Closed, State::Open, State::Closed]);
}

#[test]
fn a_module_that_can_be_loaded_is_open() {
    let with = |presence| {
        let code = |kernel: &mut Kernel| _ = kernel.code.insert("af_alg".into(), presence);
        Made::new(&[], &[]).with_kernel(code).of("af_alg")
    };
    assert_eq!(with(Presence::Loadable).via, [Detour::Module]);
    assert!(fixes(&with(Presence::Loadable)).iter().any(|fix| fix.contains("install af_alg")));
    assert_eq!([Presence::Blocked, Presence::Absent].map(|it| with(it).state), [State::Closed; 2]);
}

#[test]
fn what_was_not_recorded_is_unknown_and_what_was_still_counts() {
    let old = Made { kernel: None, gates: None, ..Made::new(&[], &[]) };
    let states = ["kvm", "io_uring", "module", "splice"].map(|name| old.of(name).state);
    assert_eq!(states, [State::Unknown, State::Unknown, State::Closed, State::Open]);
    let mut lossy = Made::new(&["bpf"], &[]).run();
    lossy.fold(Record::Gap(Gap::new(GapKind::LostTasks, "lost"))).unwrap();
    assert_eq!(exposure(&lossy, "bpf").state, State::Unknown);
}

#[test]
fn a_message_touches_its_interface_only_if_it_could_be_accepted() {
    let rows =
        ["NFT_MSG_NEWTABLE", "RTM_NEWQDISC"].map(|it| Row::new("guest", Surface::Netlink, it));
    for (capabilities, state) in [(&["CAP_NET_ADMIN"][..], State::Touched), (&[], State::Closed)] {
        let made = Made { rows: rows.to_vec(), ..Made::new(&NO_USERNS, capabilities) };
        assert_eq!(["nf_tables", "net_sched"].map(|name| made.of(name).state), [state; 2]);
    }
    assert_eq!(Row::new("vcpu", Surface::KvmRequest, "cpuid").interface().unwrap().name, "kvm");
}

#[test]
fn a_call_that_worked_overrides_a_closed_gate_and_a_denied_one_does_not() {
    let with = |outcome, errno: Option<&str>| {
        let call = Row::new("guest", Surface::Syscall, "mount");
        let rows = vec![Row { outcome, errno: errno.map(Into::into), ..call }];
        Made { rows, ..Made::new(&NO_USERNS, &[]) }.of("mount").state
    };
    assert_eq!(with(Outcome::Ok, None), State::Touched);
    assert_eq!(with(Outcome::Error, Some("EPERM")), State::Closed);
}

#[test]
fn a_call_with_no_outcome_touches_only_what_is_known_to_be_open() {
    let call = Row { outcome: Outcome::Entered, ..Row::new("guest", Surface::Syscall, "msgget") };
    let open = Made { rows: vec![call], ..Made::new(&[], &[]) };
    assert_eq!(open.of("sysv_msg").state, State::Touched);
    assert_eq!(Made { kernel: None, ..open }.of("sysv_msg").state, State::Unknown);
}

#[test]
fn refusing_a_family_takes_away_the_ring_or_socketcall_that_a_sandbox_uses() {
    let is_used = |name, detail: Option<&str>| {
        let row =
            Row { detail: detail.map(Into::into), ..Row::new("guest", Surface::Syscall, name) };
        let fixes = Made { rows: vec![row], ..Made::new(&[], &[]) }.of("af_vsock").close_with;
        fixes.iter().find(|fix| matches!(fix.changes[..], [Change::Refuse(_)])).unwrap().used
    };
    assert_eq!(is_used("socket", Some("AF_INET/SOCK_STREAM")), Some(false));
    assert_eq!(is_used("socketcall", Some("SYS_CONNECT")), Some(true));
    assert_eq!(is_used("io_uring_setup", None), Some(true));
}

#[test]
fn a_capability_that_an_exec_would_grant_makes_a_sandbox_privileged() {
    let bounding = Made::new(&[], &["CAP_SYS_ADMIN"]).privileges.capabilities;
    for (has_setuid, no_new_privs) in [(true, false), (true, true), (false, false)] {
        let mut made = Made::new(&["bpf"], &[]);
        made.privileges.no_new_privs = no_new_privs;
        made.gates = Some(Gates {
            role: Some("guest".into()),
            bounding,
            has_setuid: Some(has_setuid),
            ..Gates::default()
        });
        let is_privileged = made.run().risks(ID).iter().any(Risk::gives_the_host);
        assert_eq!(is_privileged, has_setuid && !no_new_privs);
    }
}

#[test]
fn a_vmm_passes_on_a_mount_of_the_hosts_root_but_not_its_own_root() {
    for (role, at, is_passed_on) in
        [("vcpu", "/", false), ("vcpu", "/host", true), ("guest", "/", true)]
    {
        let mount = HostMount { folder: "/".into(), at: at.into(), is_writable: true };
        let gates = Some(Gates {
            role: Some(role.into()),
            host_mounts: [mount].into(),
            ..Gates::default()
        });
        let made = Made { role, gates, ..Made::new(&["bpf"], &[]) };
        assert_eq!(
            made.run().risks(ID).iter().any(Risk::gives_the_host),
            is_passed_on,
            "{role} {at}"
        );
    }
}

#[test]
fn what_only_the_vmm_can_reach_is_kept_apart() {
    let vmm = Made { role: "vmm", ..Made::new(&[], &[]) }.of("keyring");
    assert_eq!((vmm.label(), fixes(&vmm).len()), ("open after takeover", 0));
    assert_eq!(Made::new(&[], &[]).of("keyring").label(), "open");
}

#[test]
fn a_gate_that_the_guest_can_undo_is_unknown() {
    let with = |refused: &[&'static str]| {
        Made::new(refused, &["CAP_SYS_ADMIN"]).sysctl("kernel.io_uring_disabled", 2)
    };
    let mounts = Vec::from_iter(Interface::builtin("mount").calls.iter().map(|it| &*it.name));
    let mounts = Vec::from_iter(mounts.into_iter().filter(|it| *it != "umount"));
    for name in ["io_uring", "kvm", "runtime_socket"] {
        assert_eq!(
            [with(&[]).of(name).state, with(&mounts).of(name).state],
            [State::Unknown, State::Closed],
            "{name}"
        );
    }
}

#[test]
fn what_was_open_earlier_in_the_recording_is_open() {
    let with = |value| Made::new(&[], &[]).sysctl("kernel.io_uring_disabled", value);
    let mut run = with(0).run();
    run.fold(Record::Kernel(Box::new(with(2).kernel.unwrap()))).unwrap();
    let answer = exposure(&run, "io_uring");
    assert_eq!((answer.state, answer.why), (State::Open, with(0).of("io_uring").why));
    assert_eq!(with(2).of("io_uring").state, State::Closed);
}

#[test]
fn a_policy_that_is_not_evaluated_is_named() {
    let mut made = Made::new(&[], &[]).sysctl("kernel.apparmor_restrict_unprivileged_userns", 1);
    let why = |made: &Made, name| made.of(name).why.to_string();
    assert!(
        why(&made, "nf_tables").contains("apparmor_restrict")
            && !why(&made, "keyring").contains("AppArmor")
    );
    for (label, is_named) in [("docker-default (enforce)", true), ("unconfined", false)] {
        made.privileges.label = Some(label.into());
        assert_eq!(why(&made, "keyring").contains(label), is_named);
    }
}

#[test]
fn a_socket_that_was_handed_in_needs_no_call_but_still_its_capability() {
    for (capabilities, state) in [(&["CAP_NET_ADMIN"][..], State::Open), (&[], State::Closed)] {
        let refused = [&NO_USERNS[..], &["socket", "socketpair", "io_uring_setup"]].concat();
        let mut made = Made::new(&refused, capabilities);
        made.gates.as_mut().unwrap().held = ["netlink_netfilter".into()].into();
        assert_eq!([made.of("nf_tables").state, made.of("xfrm").state], [state, State::Closed]);
    }
}

#[test]
fn sandboxes_share_an_answer_only_if_they_are_alike() {
    let made = Made::new(&["bpf"], &[]);
    let mut run = made.run();
    let (group, gates) = (run.confinement_of(ID)[0].clone(), made.gates.unwrap());
    let admin = Made::new(&[], &["CAP_SYS_ADMIN"]).privileges;
    let with_socket = Gates { files: [("runtime_socket".into(), true)].into(), ..gates.clone() };
    let kinds = [
        (group.clone(), gates.clone(), "getpid"),
        (group.clone(), gates.clone(), "keyctl"),
        (Confinement { stack: None, ..group.clone() }, gates.clone(), "getpid"),
        (Confinement { privileges: admin, ..group.clone() }, gates, "getpid"),
        (group, with_socket, "getpid"),
    ];
    for (row, (group, gates, call)) in (0..).zip(kinds) {
        let sandbox = SandboxId(2 + row);
        let records = [
            Record::Sandbox(Sandbox::inferred(sandbox, "toy".into(), None)),
            Record::Confinement { sandbox, groups: vec![Confinement { sandbox, ..group }] },
            Record::Gates { sandbox, roles: vec![gates] },
            Record::Row(Row { sandbox, ..Row::new("guest", Surface::Syscall, call) }),
            Record::Tick(Tick { counts: vec![(RowId(row), 1)], ..Tick::default() }),
        ];
        records.into_iter().for_each(|record| run.fold(record).unwrap());
    }
    let all = run.exposure();
    let shares = |it: &SandboxExposure| Arc::ptr_eq(&it.interfaces, &all[0].interfaces);
    assert_eq!(Vec::from_iter(all.iter().map(shares)), [true, true, false, false, false, false]);
    assert!(all[2..].iter().all(|it| it.interfaces != all[0].interfaces));
}
