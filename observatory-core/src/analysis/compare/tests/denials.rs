use super::{check::assert_gate, *};

/// A run that watches every surface on which the kernel can deny something.
fn watching() -> Sketch {
    Sketch::new().header(|header| {
        header.observed.extend([Surface::Path, Surface::Capability, Surface::Lsm]);
        header.hooks.insert("bpf".into());
    })
}

fn without(surface: Surface, part: Part) -> Sketch {
    let unobserved = Unobserved { surface, part: Some(part), why: "no fexit".into() };
    watching().header(|header| header.unobserved.push(unobserved))
}

fn granted(surface: Surface, name: &str) -> Row {
    Row::new("guest", surface, name)
}

fn denied(surface: Surface, name: &str) -> Row {
    Row { outcome: Outcome::Error, errno: Some("EPERM".into()), ..granted(surface, name) }
}

#[test]
fn a_denial_that_became_a_grant_is_growth() {
    for (surface, name, shown) in [
        (Surface::Path, "/dev/kmsg", "path /dev/kmsg"),
        (Surface::Capability, "CAP_SYS_ADMIN", "capability CAP_SYS_ADMIN"),
        (Surface::Lsm, "bpf", "lsm bpf"),
        (Surface::Syscall, "mount", "mount"),
    ] {
        let [no, yes] = [denied, granted].map(|row| move || watching().row(row(surface, name)));
        let change = format!("~ {shown} was denied; now granted");
        assert_gate(&[no()], yes(), Verdict::Grew, &[&change]);
        assert_gate(&[no()], no(), Verdict::Within, &[]);
        assert_gate(&[yes()], no(), Verdict::Within, &[]);
        assert_gate(&[no(), yes()], yes(), Verdict::Within, &[]);
    }
}

#[test]
fn an_ordinary_error_is_no_denial() {
    let failed = |errno| Sketch::new().row(ended(Outcome::Error, Some(errno), "openat"));
    assert_gate(&[failed("ENOENT")], Sketch::new().call("guest", "openat"), Verdict::Within, &[]);
    assert_gate(&[failed("EACCES")], failed("ENOENT"), Verdict::Within, &[]);
}

#[test]
fn a_use_line_and_its_ignore_rule_cover_a_denial() {
    for line in ["use guest workload path /dev/kmsg", "ignore use guest * path"] {
        let text = format!("use guest workload syscall read\n{line}");
        let run = watching().row(denied(Surface::Path, "/dev/kmsg"));
        assert_stable(&checked_against_text(&text, run), Verdict::Within, &[]);
    }
}

#[test]
fn a_run_that_cannot_see_failed_opens_says_nothing_of_them() {
    let blind = || without(Surface::Path, Part::FailedOpens);
    let [no, yes] = [denied, granted].map(|row| move || row(Surface::Path, "/dev/kmsg"));
    assert_stable(&diffed(&[watching().row(no())], &[blind()]), Verdict::Inconclusive, &[]);
    assert_stable(&diffed(&[blind()], &[watching().row(no())]), Verdict::Inconclusive, &[]);
    let both = [watching().row(no()).row(yes())];
    assert_stable(&diffed(&both, &[blind().row(yes())]), Verdict::Inconclusive, &[]);
    assert_gate(&[blind()], watching().row(no()), Verdict::Inconclusive, &[]);
    assert_gate(&[blind()], watching().row(yes()), Verdict::Grew, &["+ path /dev/kmsg"]);
}

#[test]
fn a_grant_is_in_doubt_where_only_the_baseline_saw_denials_by_lsms() {
    let blind = || without(Surface::Capability, Part::DenialsByLsms);
    let [no, yes] = [denied, granted].map(|row| move || row(Surface::Capability, "CAP_BPF"));
    assert_gate(&[watching().row(no())], blind().row(yes()), Verdict::Inconclusive, &[]);
    let change = "~ capability CAP_BPF was denied; now granted";
    assert_gate(&[blind().row(no())], blind().row(yes()), Verdict::Grew, &[change]);
}

#[test]
fn a_row_that_stands_for_a_flood_is_no_growth() {
    for row in [
        Row { detail: Some("write".into()), ..granted(Surface::Path, Row::OTHER) },
        granted(Surface::Path, Row::OTHER),
        granted(Surface::Syscall, Row::OTHER_SYSCALL),
        Row::new(Row::OTHER, Surface::Syscall, "read"),
    ] {
        let flooded = watching().row(row).gap(GapKind::LostDetail, None);
        assert_gate(&[watching()], flooded, Verdict::Inconclusive, &[]);
    }
}
