//! Tests of comparisons on made-up runs. tests/compare.rs has those on real ones.

mod architectures;
mod baseline;
mod check;
mod denials;
mod diff;
mod later;
mod properties;
mod sandboxes;
mod upgrade;

use super::{Baseline, BaselineError, Certainty, Comparison, Options, Scope, Verdict};
use crate::{
    files::recording::{Record, RowId, Tick, Trailer},
    footprint::{Footprint, Run},
    model::*,
};

/// The records of a run of runc, before its trailer.
#[derive(Clone, Debug)]
struct Sketch(Vec<Record>);

impl Sketch {
    fn new() -> Self {
        let header = Header {
            format: Header::FORMAT,
            run: RunId::random(),
            tool: "0".into(),
            started: jiff::Timestamp::UNIX_EPOCH,
            host: Host { kernel: "6.1".into(), lsms: None, ..Host::default() },
            attach_mode: None,
            mode: Mode::Default,
            target: "runc".into(),
            scenario: Some("light".into()),
            observed: [Surface::Syscall].into(),
            unobserved: Vec::new(),
            hooks: Default::default(),
        };
        Self(vec![Record::Header(header)])
            .sandbox("runc", PhaseSource::Marked)
            .call("guest", "read")
    }

    fn with(mut self, record: Record) -> Self {
        self.0.push(record);
        self
    }

    fn header(mut self, edit: impl FnOnce(&mut Header)) -> Self {
        let Record::Header(header) = &mut self.0[0] else { unreachable!() };
        edit(header);
        self
    }

    fn sandbox(self, runtime: &str, phases: PhaseSource) -> Self {
        self.with(Record::Sandbox(Sandbox {
            id: SandboxId::OUTSIDE,
            runtime: runtime.into(),
            version: None,
            settings: Vec::new(),
            phases,
            roles_inferred: false,
            ..Sandbox::inferred(SandboxId::OUTSIDE, "".into(), None)
        }))
    }

    fn counted(self, row: Row, count: u64) -> Self {
        let rows = self.0.iter().filter(|record| matches!(record, Record::Row(_))).count();
        let counts = vec![(RowId(rows.try_into().unwrap()), count)];
        self.with(Record::Row(row)).with(Record::Tick(Tick { counts, ..Tick::default() }))
    }

    fn row(self, row: Row) -> Self {
        self.counted(row, 1)
    }

    fn call(self, role: &str, call: &str) -> Self {
        self.row(syscall(role, call))
    }

    fn gap(self, kind: GapKind, phase: Option<Phase>) -> Self {
        self.with(Record::Gap(Gap { phase, ..Gap::new(kind, "something was lost") }))
    }

    /// Gives the guest a filter that allows these numbers, or with `None` no filter.
    fn confined(self, allowed: Option<&[u32]>, capabilities: u64) -> Self {
        self.confined_in(0, allowed, capabilities)
    }

    fn confined_in(self, sandbox: u32, allowed: Option<&[u32]>, capabilities: u64) -> Self {
        let op = |code, jf, k| Instruction { code, jt: 0, jf, k };
        let (load, jump_if_equal, give) = (0x20, 0x15, 0x06);
        let allow =
            |&nr| [op(jump_if_equal, 1, nr), op(give, 0, linux_raw_sys::ptrace::SECCOMP_RET_ALLOW)];
        let mut program =
            vec![op(load, 0, 4), Instruction { jt: 1, ..op(jump_if_equal, 0, 0xc000_003e) }];
        program.extend([op(give, 0, 0), op(load, 0, 0)]);
        program.extend(allowed.unwrap_or_default().iter().flat_map(allow));
        program.push(op(give, 0, linux_raw_sys::ptrace::SECCOMP_RET_ERRNO | 1));
        let (id, sandbox) = (StackId(sandbox + 1), SandboxId(sandbox));
        let group = Confinement {
            sandbox,
            role: "guest".into(),
            stack: allowed.map(|_| id),
            privileges: Privileges { capabilities, ..Privileges::default() },
            threads: 1,
            names: Default::default(),
        };
        self.with(Record::Stack { id, filters: FilterStack::from_iter([program]) })
            .with(Record::Confinement { sandbox, groups: vec![group] })
    }

    fn leak(self, name: &str, verdict: LeakVerdict) -> Self {
        self.with(Record::Leak(Leak { name: name.into(), verdict, why: None, value: None }))
    }

    fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().cloned().chain([Record::Trailer(Trailer::default())])
    }

    fn run(&self) -> Run {
        let mut records = self.records();
        let Some(Record::Header(header)) = records.next() else { unreachable!() };
        let mut run = Run::new(header);
        records.for_each(|record| run.fold(record).unwrap());
        run
    }
}

/// A row from `ioctl KVM_RUN`.
fn syscall(role: &str, call: &str) -> Row {
    let (name, detail) = call.split_once(' ').map_or((call, None), |(n, d)| (n, Some(d.into())));
    Row { detail, ..Row::new(role, Surface::Syscall, name) }
}

fn ended(outcome: Outcome, errno: Option<&str>, call: &str) -> Row {
    Row { outcome, errno: errno.map(Into::into), ..syscall("guest", call) }
}

fn footprint(runs: &[Sketch]) -> Footprint {
    runs.iter().map(Sketch::run).collect()
}

fn diffed(before: &[Sketch], after: &[Sketch]) -> Comparison {
    footprint(before).diff(&footprint(after), &Options::default())
}

/// The text that `--update` makes of `old`.
fn updated(old: Option<&str>, runs: &[Sketch], keep: bool) -> Result<String, BaselineError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("baseline");
    old.map(|old| std::fs::write(&path, old)).transpose().unwrap();
    Baseline::update(&path, &footprint(runs), &Scope::default(), keep, false)?;
    Ok(std::fs::read_to_string(path).unwrap())
}

fn checked_against_text(text: &str, run: Sketch) -> Comparison {
    footprint(&[run]).check(&Baseline::parse(text, "b").unwrap(), &Scope::default())
}

/// The verdict, and each change of this certainty as `+ name note`.
fn outline(comparison: &Comparison, certainty: Certainty) -> (Verdict, Vec<String>) {
    let changes = comparison.changes.iter().filter(|change| change.certainty == certainty);
    let lines = changes.map(|c| format!("{} {} {}", c.change.symbol(), c.item, c.note));
    (comparison.verdict, lines.map(|line| line.trim().to_owned()).collect())
}

#[track_caller]
fn assert_stable(comparison: &Comparison, verdict: Verdict, changes: &[&str]) {
    let expected = (verdict, changes.iter().map(ToString::to_string).collect());
    assert_eq!(
        outline(comparison, Certainty::Stable),
        expected,
        "{}",
        comparison.document(true).text()
    );
}
