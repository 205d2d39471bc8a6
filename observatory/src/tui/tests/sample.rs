//! A made-up recording of a microVM that has something for every view to show.

use std::io::Cursor;

use observatory_core::{
    files::{LatencyCount, PhaseMark, Reader, Record, RowId, Source, Tick, Trailer},
    footprint::Run,
    model::{Surface::*, Text, *},
};

use crate::tui::Replay;

const SANDBOX: SandboxId = SandboxId(1);
/// A name that would clear the screen, and is not UTF-8.
const HOSTILE_NAME: &[u8] = b"\x1b[2J\xff\n";

pub(crate) fn header(id: &str) -> Header {
    let why = "the kernel has no such tracepoint".into();
    Header {
        format: Header::FORMAT,
        run: RunId(id.into()),
        tool: "0.1.0".into(),
        started: jiff::Timestamp::UNIX_EPOCH,
        host: Host { kernel: "6.12.0".into(), lsms: None, ..Host::default() },
        attach_mode: None,
        mode: Mode::Latency,
        target: "firecracker --no-api".into(),
        scenario: Some("light".into()),
        observed: [Syscall, Lsm, IoUring, KvmExit, Path].into(),
        unobserved: vec![Unobserved { surface: Capability, part: None, why }],
        hooks: Default::default(),
    }
}

/// Writes records as a recorder would.
pub(crate) struct Script {
    pub records: Vec<Record>,
    rows: Vec<Row>,
    tick: Tick,
    stage: (Phase, Option<&'static str>),
}

impl Script {
    pub(crate) fn new(id: &str, version: &str) -> Self {
        let sandbox = Sandbox {
            id: SANDBOX,
            runtime: "firecracker".into(),
            version: Some(version.into()),
            settings: Vec::new(),
            phases: PhaseSource::Marked,
            roles_inferred: false,
            ..Sandbox::inferred(SandboxId::OUTSIDE, "".into(), None)
        };
        let records = vec![Record::Header(header(id)), Record::Sandbox(sandbox)];
        Self { records, rows: Vec::new(), tick: Tick::default(), stage: (Phase::Setup, None) }
    }

    /// Set-up, two probes, file work, and a call that kills a thread. It has not ended.
    pub(crate) fn microvm(id: &str, version: &str) -> Self {
        let mut script = Self::new(id, version);
        script.boot();
        script.probe();
        script.work();
        script
    }

    fn boot(&mut self) {
        self.enter(Phase::Setup, None);
        self.task(TaskChange::Exec, 100, "vmm", b"firecracker");
        self.task(TaskChange::Born, 101, "vcpu", b"fc_vcpu 0");
        self.task(TaskChange::Born, 102, "api", HOSTILE_NAME);
        self.count(Row::new("vmm", Syscall, "mmap"), 40);
        self.count(Row::new("vmm", Syscall, "read"), 12);
        self.count(ioctl("vmm", "KVM_CREATE_VM"), 1);
        self.count(Row::new("api", Syscall, "accept4"), 1);
        self.count(Row::new("vmm", Lsm, "file_open"), 9);
        let errno = Some("ENOENT".into());
        self.count(Row { outcome: Outcome::Error, errno, ..Row::new("vmm", Syscall, "openat") }, 3);
        let calls =
            ["read", "fsync", "close", "mmap"].map(|name| format!(r#"{{"syscall":"{name}"}}"#));
        let commands = [0xae80, 0x8138_ae83_u32].map(|command| {
            format!(r#"{{"syscall":"ioctl","args":[{{"index":1,"type":"dword","op":"eq","val":{command}}}]}}"#)
        });
        self.records.push(filter(1, &calls));
        self.records.push(filter(2, &[&commands, &calls[..1]].concat()));
        let groups = vec![
            threads("vmm", "firecracker", Some(1)),
            threads("vcpu", "fc_vcpu 0", Some(2)),
            threads("api", "fc_api", None),
        ];
        self.records.push(Record::Confinement { sandbox: SANDBOX, groups });
        self.end_tick();
    }

    fn probe(&mut self) {
        for (name, guest) in [("io_uring", "ok"), ("kvm", "ENOENT")] {
            self.enter(Phase::Workload, Some(name));
            self.count(ioctl("vcpu", "KVM_RUN"), 200);
            let (name, works) = (name.into(), guest == "ok");
            self.records.push(Record::Probe(GuestResult {
                name,
                guest: guest.into(),
                works,
                note: None,
            }));
            self.end_tick();
        }
        let (name, why) = ("cpu-model".into(), Some("it equals the host's".into()));
        self.records.push(Record::Leak(Leak {
            name,
            verdict: LeakVerdict::Leaked,
            why,
            value: None,
        }));
    }

    fn work(&mut self) {
        self.enter(Phase::Workload, Some("files"));
        for load in [1, 3, 8, 5, 2] {
            self.count(ioctl("vcpu", "KVM_RUN"), 1000 * load);
            self.count(Row::new("vcpu", KvmExit, "EPT_MISCONFIG"), 900 * load);
            self.count(Row::new("vmm", Syscall, "read"), 70 * (9 - load));
            self.count(Row::new("vmm", Syscall, "fsync"), load);
            self.end_tick();
        }
        let (outcome, action) = (Outcome::Refused, Action::KillThread);
        self.count(Row { outcome, action: Some(action), ..ioctl("vcpu", "KVM_GET_REGS") }, 1);
        self.records.push(Record::Refusal(Refusal {
            at: self.tick.at,
            sandbox: SANDBOX,
            role: "vcpu".into(),
            tid: 101,
            thread: "fc_vcpu 0".into(),
            syscall: "ioctl".into(),
            abi: Abi::X86_64,
            detail: Some("KVM_GET_REGS".into()),
            args: [7, 0x8090_ae81, 0x7ffd_0000, 0, 0, 0],
            call: "ioctl(7, KVM_GET_REGS, 0x7ffd0000)".into(),
            action,
            errno: None,
        }));
        self.task(TaskChange::Exit, 101, "vcpu", b"fc_vcpu 0");
        self.end_tick();
    }

    pub(crate) fn enter(&mut self, phase: Phase, step: Option<&'static str>) {
        self.stage = (phase, step);
        let mark =
            PhaseMark { at: self.tick.at, sandbox: SANDBOX, phase, step: step.map(Into::into) };
        self.records.push(Record::Phase(mark));
    }

    pub(crate) fn count(&mut self, row: Row, count: u64) {
        let (phase, step) = (self.stage.0, self.stage.1.map(Into::into));
        let row = Row { sandbox: SANDBOX, phase, step, filtered: phase != Phase::Setup, ..row };
        if !self.rows.contains(&row) {
            self.rows.push(row.clone());
            self.records.push(Record::Row(row.clone()));
        }
        let id =
            RowId(self.rows.iter().position(|known| *known == row).unwrap().try_into().unwrap());
        self.tick.counts.push((id, count));
        if row.surface == Syscall && row.outcome.reached_kernel() {
            self.tick.latencies.push(LatencyCount(id, 256 << row.name.len(), count));
        }
    }

    pub(crate) fn end_tick(&mut self) {
        let at = Millis(self.tick.at.0 + 250);
        let tick = std::mem::replace(&mut self.tick, Tick { at, ..Tick::default() });
        self.records.push(Record::Tick(Tick { at, ..tick }));
    }

    pub(crate) fn ended(mut self) -> Self {
        self.records.push(Record::Trailer(Trailer { at: self.tick.at, status: Some(0) }));
        self
    }

    fn task(&mut self, change: TaskChange, tid: u32, role: &str, name: &[u8]) {
        self.records.push(Record::Task(TaskEvent {
            at: self.tick.at,
            change,
            serial: tid.into(),
            tid,
            pid: 100,
            parent_pid: 1,
            sandbox: SANDBOX,
            role: role.into(),
            name: Text::from_bytes(name),
            command: (change == TaskChange::Exec).then(|| "firecracker --no-api".into()),
        }));
    }

    fn reader(&self) -> anyhow::Result<Reader> {
        let lines = self.records.iter().map(|record| serde_json::to_string(record).unwrap() + "\n");
        Ok(Reader::new(Cursor::new(lines.collect::<String>()), 0, "sample".into())?)
    }

    /// The run after its first `records` records, the header among them.
    pub(crate) fn run_until(&self, records: usize) -> Run {
        let Record::Header(header) = self.records[0].clone() else { panic!("no header") };
        let mut run = Run::new(header);
        self.records[1..records].iter().for_each(|record| run.fold(record.clone()).unwrap());
        run
    }

    pub(crate) fn run(&self) -> Run {
        self.run_until(self.records.len())
    }
}

pub(crate) fn replay(scripts: &[Script]) -> Replay {
    Replay::of(scripts.iter().map(|script| Ok(Source::copy_of(script.reader()?)?))).unwrap()
}

fn ioctl(role: &str, command: &str) -> Row {
    Row { detail: Some(command.into()), ..Row::new(role, Syscall, "ioctl") }
}

/// Compiles rules in firecracker's format.
fn filter(id: u32, rules: &[String]) -> Record {
    let rules = rules.join(",");
    let policy = format!(
        r#"{{"t":{{"mismatch_action":"kill_thread","match_action":"allow","filter":[{rules}]}}}}"#
    );
    let programs =
        seccompiler::compile_from_json(policy.as_bytes(), seccompiler::TargetArch::x86_64);
    let program = programs.unwrap().remove("t").unwrap().into_iter();
    let program = program.map(|op| Instruction { code: op.code, jt: op.jt, jf: op.jf, k: op.k });
    Record::Stack { id: StackId(id), filters: FilterStack::from_iter([program.collect()]) }
}

fn threads(role: &str, name: &str, stack: Option<u32>) -> Confinement {
    let namespaces = [Namespace::Mount].into();
    Confinement {
        sandbox: SANDBOX,
        role: role.into(),
        stack: stack.map(StackId),
        privileges: Privileges {
            uid: 123,
            no_new_privs: true,
            namespaces,
            ..Privileges::default()
        },
        threads: 1,
        names: [name.into()].into(),
    }
}
