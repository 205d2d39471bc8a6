use super::*;

/// Checks against the runs as a recording and as text, which must agree.
#[track_caller]
pub(super) fn assert_gate(baseline: &[Sketch], run: Sketch, verdict: Verdict, changes: &[&str]) {
    let recording = Baseline::from(footprint(baseline));
    let result = Footprint::from(run.run()).check(&recording, &Scope::default());
    assert_stable(&result, verdict, changes);
    let text = updated(None, baseline, false).unwrap();
    assert_stable(&checked_against_text(&text, run), verdict, changes);
}

#[test]
fn only_growth_fails() {
    let baseline = [Sketch::new().call("guest", "ioctl TCGETS"), Sketch::new()];
    assert_gate(&baseline, Sketch::new(), Verdict::Within, &[]);
    let other_step = Row { step: Some("x".into()), ..ended(Outcome::Error, Some("EIO"), "read") };
    assert_gate(&baseline, Sketch::new().counted(other_step, 999), Verdict::Within, &[]);

    let grown = [
        (syscall("guest", "ioctl TIOCSTI"), "+ ioctl TIOCSTI"),
        (syscall("init", "read"), "+ read"),
        (Row { phase: Phase::Setup, ..syscall("guest", "read") }, "+ read"),
        (Row { abi: Some(Abi::I386), ..syscall("guest", "read") }, "+ read [i386]"),
    ];
    for (row, change) in grown {
        assert_gate(&baseline, Sketch::new().row(row), Verdict::Grew, &[change]);
    }
}

#[test]
fn a_refusal_may_not_turn_into_use() {
    let refused = || Sketch::new().row(ended(Outcome::Refused, Some("EPERM"), "bpf"));
    let used = || Sketch::new().row(ended(Outcome::Error, Some("EPERM"), "bpf"));
    assert_gate(&[used()], refused(), Verdict::Within, &[]);
    assert_gate(
        &[refused()],
        used(),
        Verdict::Grew,
        &["~ bpf was refused; now reaches the kernel"],
    );
    assert_gate(&[Sketch::new()], refused(), Verdict::Grew, &["+ bpf refused by seccomp"]);
}

#[test]
fn confinement_may_only_tighten() {
    let confined = |allowed, capabilities| Sketch::new().confined(allowed, capabilities);
    let baseline = [confined(Some(&[0, 1]), 1)];
    assert_gate(&baseline, confined(Some(&[0]), 0), Verdict::Within, &[]);
    assert_gate(
        &baseline,
        confined(Some(&[0, 2]), 2),
        Verdict::Grew,
        &["+ open", "+ CAP_DAC_OVERRIDE"],
    );
    assert_gate(&baseline, confined(None, 1), Verdict::Grew, &["+ no-seccomp"]);
    assert_gate(&[confined(None, 1)], confined(Some(&[0, 2]), 1), Verdict::Within, &[]);
}

#[test]
fn a_new_leak_fails() {
    let leak = |verdict| Sketch::new().leak("hostname", verdict);
    assert_gate(&[leak(LeakVerdict::Leaked)], leak(LeakVerdict::Absent), Verdict::Within, &[]);
    assert_gate(&[Sketch::new()], leak(LeakVerdict::Leaked), Verdict::Grew, &["+ hostname leaked"]);
}

#[test]
fn a_gap_spoils_only_what_it_overlaps() {
    let late = || Sketch::new().gap(GapKind::LateAttach, Some(Phase::Setup));
    assert_gate(&[Sketch::new()], late(), Verdict::Inconclusive, &[]);
    assert_gate(&[Sketch::new()], late().call("guest", "bpf"), Verdict::Grew, &["+ bpf"]);
    let workload = Scope { phases: vec![Phase::Workload], ..Scope::default() };
    let baseline = Baseline::from(footprint(&[Sketch::new()]));
    let result = footprint(&[late()]).check(&baseline, &workload);
    assert_stable(&result, Verdict::Within, &[]);
    let text = "use guest workload syscall read\nignore use * setup";
    assert_stable(&checked_against_text(text, late()), Verdict::Within, &[]);
}

#[test]
fn a_lost_detail_is_no_new_item() {
    let lossy = Sketch::new().call("guest", "ioctl").gap(GapKind::LostDetail, None);
    assert_gate(&[Sketch::new().call("guest", "ioctl TCGETS")], lossy, Verdict::Inconclusive, &[]);
}

#[test]
fn a_surface_that_the_recording_lacks_is_inconclusive() {
    let watched = Sketch::new().header(|header| _ = header.observed.insert(Surface::Path));
    assert_gate(&[watched], Sketch::new(), Verdict::Inconclusive, &[]);
}

#[test]
fn a_rare_call_is_excused_aloud_and_only_for_the_runtime() {
    let baseline = [Sketch::new()];
    let rare = || Sketch::new().call("runtime", "sched_yield");
    assert_gate(&baseline, rare(), Verdict::Within, &[]);
    assert_gate(
        &baseline,
        Sketch::new().call("guest", "sched_yield"),
        Verdict::Grew,
        &["+ sched_yield"],
    );
    let executable = Sketch::new().call("runtime", "mmap PROT_EXEC");
    assert_gate(&baseline, executable, Verdict::Grew, &["+ mmap PROT_EXEC"]);

    let result = diffed(&baseline, &[rare()]);
    assert_stable(&result, Verdict::Same, &[]);
    for output in
        [result.document(false).text(), result.document(false).markdown(), result.json().unwrap()]
    {
        assert!(output.contains("rt_sigreturn"), "the whole list is printed: {output}");
    }
    let strict = Scope { strict: true, ..Scope::default() };
    let result = footprint(&[rare()]).check(&footprint(&baseline).into(), &strict);
    assert_stable(&result, Verdict::Grew, &["+ sched_yield"]);
}

#[test]
fn a_check_inside_a_rare_call_is_excused_only_beside_it() {
    let watched = || Sketch::new().header(|header| _ = header.observed.insert(Surface::Capability));
    let checked = || watched().row(Row::new("runtime", Surface::Capability, "CAP_SYS_ADMIN"));
    assert_gate(&[watched()], checked().call("runtime", "mmap"), Verdict::Within, &[]);
    let alone = checked().call("init", "mmap");
    assert_gate(&[watched()], alone, Verdict::Grew, &["+ capability CAP_SYS_ADMIN"]);
}
