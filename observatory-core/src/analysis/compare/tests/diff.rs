use super::*;
use crate::analysis::Kind;

#[test]
fn only_what_holds_in_every_run_is_stable() {
    let before = [Sketch::new().call("guest", "kill"), Sketch::new().call("guest", "kill")];
    let planted = || Sketch::new().call("guest", "ioctl TCGETS");
    let result = diffed(&before, &[planted(), planted().call("guest", "pause")]);
    assert_stable(&result, Verdict::Differs, &["+ ioctl TCGETS", "- kill"]);
    assert_eq!(outline(&result, Certainty::Unstable).1, ["+ pause in 1 of 2 runs"]);
    assert!(
        !result.document(false).text().contains("pause")
            && result.document(true).text().contains("pause")
    );
}

#[test]
fn a_failed_run_is_no_improvement() {
    let whole = [Sketch::new().call("guest", "mount")];
    let failed = [Sketch::new().gap(GapKind::Failed, None)];
    assert_stable(&diffed(&whole, &failed), Verdict::Inconclusive, &[]);
    assert_stable(&diffed(&failed, &whole), Verdict::Inconclusive, &[]);
    let failed = [failed[0].clone().call("guest", "bpf")];
    assert_stable(&diffed(&whole, &failed), Verdict::Differs, &["+ bpf"]);
}

#[test]
fn a_lossy_run_does_not_outvote_whole_ones() {
    let after = [Sketch::new().call("guest", "bpf"), Sketch::new().gap(GapKind::LostCounts, None)];
    let result = diffed(&[Sketch::new()], &after);
    assert_stable(&result, Verdict::Differs, &["+ bpf in 1 of 2 runs"]);
}

#[test]
fn an_unobserved_surface_is_not_removed() {
    let watched = Sketch::new().header(|header| _ = header.observed.insert(Surface::Capability));
    let used = watched.clone().row(Row::new("guest", Surface::Capability, "CAP_KILL"));
    let used = [used];
    assert_stable(&diffed(&used, &[Sketch::new()]), Verdict::Inconclusive, &[]);
    assert_stable(&diffed(&used, &[watched]), Verdict::Differs, &["- capability CAP_KILL"]);
}

#[test]
fn lean_mode_removes_no_refusal_and_changes_no_outcome() {
    let full = Sketch::new().call("guest", "kill").row(ended(Outcome::Refused, None, "bpf"));
    let lean = Sketch::new().header(|header| header.mode = Mode::Lean);
    let result = diffed(&[full], &[lean.row(ended(Outcome::Entered, None, "kill"))]);
    assert_stable(&result, Verdict::Inconclusive, &[]);
    assert_eq!(result.notes, ["the mode differs: default → lean"]);
}

#[test]
fn outcomes_count_unless_they_tell_of_timing() {
    let before = Sketch::new().row(ended(Outcome::Refused, Some("EPERM"), "bpf"));
    let after =
        Sketch::new().call("guest", "bpf").row(ended(Outcome::Error, Some("EINTR"), "read"));
    assert_stable(&diffed(&[before], &[after]), Verdict::Differs, &["~ bpf refused → ok"]);
}

#[test]
fn an_intercepted_call_counts_only_if_it_is_risky() {
    let after = Sketch::new().row(ended(Outcome::Intercepted, None, "bpf"));
    assert_eq!(diffed(&[Sketch::new()], &[after]).risky().count(), 1);
    let after = Sketch::new().row(ended(Outcome::Intercepted, None, "mkdir"));
    assert!(diffed(&[Sketch::new()], &[after]).changes.is_empty());
}

#[test]
fn unlike_phases_and_runtimes_are_pooled() {
    let in_setup = Sketch::new().row(Row { phase: Phase::Setup, ..syscall("init", "mount") });
    let other = |runtime, phases, role| Sketch::new().sandbox(runtime, phases).call(role, "mount");
    let in_setup = [in_setup];
    let inferred = other("runc", PhaseSource::Inferred, "init");
    assert_stable(&diffed(&in_setup, &[inferred]), Verdict::Same, &[]);
    let runsc = other("runsc", PhaseSource::Inferred, "gofer").call("sentry", "ptrace");
    assert_stable(&diffed(&in_setup, &[runsc]), Verdict::Differs, &["+ ptrace by sentry"]);
}

#[test]
fn ceilings_privileges_and_leaks_are_compared() {
    let before = Sketch::new().confined(Some(&[0]), 0).leak("hostname", LeakVerdict::Synthetic);
    let after = Sketch::new().confined(Some(&[0, 1]), 1).leak("hostname", LeakVerdict::Leaked);
    let before = [before];
    let result = diffed(&before, &[after]);
    let changes = ["~ hostname synthetic → leaked", "+ write", "+ CAP_CHOWN"];
    assert_stable(&result, Verdict::Differs, &changes);
    assert!(result.document(false).text().contains("ceiling of guest: 1 → 2"));
    let result = diffed(&before, &[Sketch::new().confined(None, 0)]);
    assert_stable(&result, Verdict::Differs, &["- the filter", "+ no-seccomp"]);
}

#[test]
fn a_ceiling_can_be_compared_alone() {
    let before = footprint(&[Sketch::new().confined(Some(&[0]), 0)]);
    let after = footprint(&[Sketch::new().confined(Some(&[0, 1]), 1).call("guest", "bpf")]);
    let scope = Scope { kinds: vec![Kind::Allow], ..Scope::default() };
    let result = before.diff(&after, &Options { scope, ..Options::default() });
    assert_stable(&result, Verdict::Differs, &["+ write"]);
}

#[test]
fn counts_are_compared_on_request() {
    let [before, after] =
        [100, 450].map(|n| footprint(&[Sketch::new().counted(syscall("guest", "write"), n)]));
    let with = |count_factor| before.diff(&after, &Options { count_factor, ..Options::default() });
    assert_stable(&with(None), Verdict::Same, &[]);
    assert_stable(&with(Some(5.0)), Verdict::Same, &[]);
    assert_stable(&with(Some(2.0)), Verdict::Differs, &["~ write count 100 → 450 a run"]);
}

#[test]
fn a_command_in_a_note_is_one_code_span() {
    let markdown =
        diffed(&[Sketch::new()], &[Sketch::new().call("guest", "bpf")]).document(false).markdown();
    assert!(markdown.contains("use `run --runs 5`\n"), "{markdown}");
}

#[test]
fn a_sandboxs_words_stay_text_in_markdown() {
    let after = Sketch::new().call("<img>|@all", "[a](b)");
    let markdown = diffed(&[Sketch::new()], &[after]).document(false).markdown();
    assert!(markdown.contains(r"| | `<img>\|@all`, workload | |"), "{markdown}");
    assert!(markdown.contains("| added | `[a](b)` |"), "{markdown}");
}
