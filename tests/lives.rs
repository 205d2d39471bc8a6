//! A sandbox has a name, a start and an end, and what one does cannot spoil another's result.

use std::{fs, os::unix::process::CommandExt, process::Command};

use observatory_common::kernel::Shared;
use observatory_core::{
    footprint::Run,
    model::{GapKind, Phase, SandboxId},
};

use crate::support::{
    Output, Scratch, Subject, Trial,
    bundle::runc_bundle,
    expect::{assert_by, assert_gaps, total},
    needs_full_speed, needs_runc, raw, subject,
};

pub const SUBJECTS: &[Subject] = &[
    ("in-sandbox", enter_a_sandbox),
    ("many-sandboxes", open_many_sandboxes),
    ("many-programs", run_many_programs),
];

pub fn tests() -> Vec<Trial> {
    trials![
        a_container_has_its_name_its_times_and_its_roles if needs_runc,
        one_sandboxs_floods_leave_the_next_whole,
        more_sandboxes_than_slots_come_and_go if needs_full_speed,
        thousands_of_programs_with_filters_leave_a_small_file_that_opens if needs_full_speed,
        a_short_early_filter_does_not_start_the_guest,
    ]
}

fn a_container_has_its_name_its_times_and_its_roles() {
    let scratch = Scratch::new();
    let first = runc_bundle(&scratch, "work", &["getppid 1"]);
    let script = format!("{first} && sleep 1 && {first}-2");
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["sh", "-c", &script]);
    output.exits(0);
    let [one, two] = Vec::from_iter(run.sandboxes.values())[..] else {
        panic!("{:?}", run.sandboxes)
    };
    let id = first.rsplit(' ').next().unwrap();
    assert_eq!(
        [one.name.as_deref(), two.container_id.as_deref()],
        [Some(id), Some(&format!("{id}-2"))]
    );
    let times = [one.started, one.ended, two.started, two.ended].map(|it| it.unwrap().0);
    assert!(times.is_sorted() && times[2] - times[1] >= 1000, "{times:?}");
    assert!(one.roles.as_ref().unwrap()[&"guest".into()].untrusted);
}

/// Any task that takes the name `box` is a sandbox, whose guest starts at once.
pub const RULES: &str = "runtime = 'box'\nstart = 'guest'\n\
    [[rule]]\non = 'rename'\nnames = ['box']\nto = 'guest'\nstarts_guest = true";

fn record_boxes(scratch: &Scratch, limits: &str, command: &[String]) -> Run {
    scratch.write("rules/box.toml", RULES);
    let mut record =
        scratch.command(&["record", "--surfaces=path", "--rules=rules", "-o", "out.obs", "--"]);
    Output::of(record.args(command).env("OBSERVATORY_LIMITS", limits)).exits(0);
    scratch.open("out.obs")
}

/// Each argument is a sandbox, with its orders between commas.
fn enter_a_sandbox(args: &[String]) {
    for orders in args {
        let orders: Vec<_> = orders.split(',').map(String::from).collect();
        raw::wait(raw::child(|| {
            raw::rename(b"box");
            for path in fs::read_dir("/proc/sys/kernel").unwrap().take(orders[0].parse().unwrap()) {
                let _ = fs::File::open(path.unwrap().path());
            }
            crate::support::work::obey(&orders[1..]);
        }));
    }
}

fn one_sandboxs_floods_leave_the_next_whole() {
    let noisy = "60,filters 140,ioctls 6000,refuse 16,ioctls 6000";
    let quiet = "5,ioctls 20,refuse 110,getppid 7,filters 1";
    let run = record_boxes(
        &Scratch::new(),
        "spill=2048,strings=32",
        &subject("in-sandbox", &[noisy, quiet]),
    );
    assert!(run.gaps().any(|gap| gap.kind == GapKind::LostDetail));
    assert!(run.gaps().any(|gap| gap.spoils_confinement()));
    assert!(
        run.gaps().all(|gap| gap.sandbox == Some(SandboxId(1))),
        "{:#?}",
        Vec::from_iter(run.gaps())
    );
    let of_quiet = |name: &str| {
        run.rows().filter(|(row, _)| row.sandbox == SandboxId(2) && row.name == name).count()
    };
    assert_eq!((of_quiet("ioctl"), of_quiet("(other)")), (20, 0));
    assert!(run.refusals.iter().any(|it| it.sandbox == SandboxId(2) && it.syscall == "getppid"));
}

/// One after another, each with one call; then one call outside.
fn open_many_sandboxes(args: &[String]) {
    for _ in 0..args[0].parse().unwrap() {
        raw::wait(raw::child(|| {
            raw::rename(b"box");
            raw::getppid(1);
        }));
    }
    raw::call(999, &[]);
}

fn more_sandboxes_than_slots_come_and_go() {
    let many = Shared::SANDBOX_SLOTS + 500;
    let run = record_boxes(&Scratch::new(), "", &subject("many-sandboxes", &[&many.to_string()]));
    assert_gaps(&run, &[]);
    let calls = run.rows().filter(|(row, _)| row.name == "getppid");
    assert_eq!(Vec::from_iter(calls.map(|(_, count)| count)), vec![1; many]);
    assert!(run.sandboxes.len() == many && run.sandboxes.values().all(|it| it.ended.is_some()));
    let outside = |row: &observatory_core::model::Row| format!("{} {}", row.sandbox, row.phase);
    assert_by(&run, "syscall_999", outside, &[("0 workload", 1)]);
}

/// Runs itself under a thousand names. Each of those adds 17 filters, a thread for each.
fn run_many_programs(args: &[String]) {
    if !args.is_empty() {
        for number in 0..17 {
            std::thread::spawn(move || raw::confine(&[(2000 + number, raw::errno(1))]))
                .join()
                .unwrap();
        }
        return raw::getppid(1);
    }
    let words = subject("many-programs", &["one"]);
    for number in 0..1000 {
        let name = format!("./p{number}");
        std::os::unix::fs::symlink(&words[0], &name).unwrap();
        assert!(Command::new(name).arg0(&words[0]).args(&words[1..]).status().unwrap().success());
    }
}

fn thousands_of_programs_with_filters_leave_a_small_file_that_opens() {
    let scratch = Scratch::new();
    let (output, run) = scratch.record(&["--surfaces=syscall"], &subject("many-programs", &[]));
    output.exits(0);
    assert_eq!(total(&run, "getppid"), 1000);
    let text = fs::read_to_string(scratch.path("out.obs")).unwrap();
    let groups = text.lines().filter(|line| line.starts_with("{\"confinement\""));
    let groups: usize = groups.map(|line| line.matches("\"threads\"").count()).sum();
    // The budget and what it gains each second, the record that overdraws it, and the last.
    let allowed = 10_000 + 100 * usize::try_from(run.elapsed.0 / 1000 + 1).unwrap() + 2 * 8192;
    assert!(groups <= allowed, "{groups} groups were written");
    assert!(run.confinement().count() <= 8192 && run.gaps().any(|gap| gap.spoils_confinement()));
}

/// As runsc's sentry does on its KVM platform.
fn a_short_early_filter_does_not_start_the_guest() {
    let scratch = Scratch::new();
    let words = subject("work", &["refuse 111", "syscall 998", "long-filter 1", "syscall 999"]);
    std::os::unix::fs::symlink("/bin/bash", scratch.path("runsc")).unwrap();
    let script = ["./runsc", "-c", "exec -a runsc-sandbox \"$@\"", "-"].map(String::from);
    let (output, run) =
        scratch.record(&["--surfaces=syscall"], &[script.as_slice(), &words].concat());
    output.exits(0);
    let phase = |name| run.rows().find(|(row, _)| row.name == name).unwrap().0.phase;
    assert_eq!([phase("syscall_998"), phase("syscall_999")], [Phase::Setup, Phase::Workload]);
}
