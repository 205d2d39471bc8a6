use super::*;

#[test]
fn letter_case_spacing_and_comments_do_not_matter() {
    let text = "\n# why\n  USE\tGuest  SETUP,Workload Syscall READ # and why\nuse guest workload syscall ioctl tcgets";
    let run = Sketch::new().call("guest", "ioctl TCGETS");
    assert_stable(&checked_against_text(text, run), Verdict::Within, &[]);
}

#[test]
fn a_misspelling_gets_its_line_and_the_near_name() {
    let cases = [
        ("use guest workload syscall opneat", "did you mean openat?"),
        ("use guest worklaod syscall read", "did you mean workload?"),
        ("use guest workload syscall ioctl KVM_RNU", "did you mean KVM_RUN?"),
        ("use guest workload syscall socket AF_NETLINK/SOCK_RAW/NETLINK_ROUTES", "NETLINK_ROUTE?"),
        ("use guest workload capability CAP_SYS_ADMN", "did you mean CAP_SYS_ADMIN?"),
        ("alow guest x86_64 read", "did you mean allow?"),
        ("privilege guest no-secomp", "did you mean no-seccomp?"),
        ("ignore use * teardwon", "did you mean teardown?"),
        ("use guest read", "`use ROLE PHASES SURFACE NAME [DETAIL]`"),
        ("leak \"open", "not closed"),
        ("recorded format 2", "upgrade observatory"),
    ];
    for (line, advice) in cases {
        let error = format!("{:#}", Baseline::parse(&format!("#\n{line}"), "b").err().expect(line));
        assert!(error.starts_with("b, line 2: ") && error.contains(advice), "{error}");
    }
    let result = checked_against_text("use geust workload syscall read", Sketch::new());
    assert_stable(&result, Verdict::Grew, &["+ read the baseline has geust: did you mean guest?"]);
}

#[test]
fn a_rule_ignores_only_what_it_names() {
    let text = "use guest workload syscall read\nignore use guest * syscall ioctl KVM_*";
    let run = Sketch::new().call("guest", "ioctl KVM_RUN").call("guest", "ioctl TIOCSTI");
    assert_stable(&checked_against_text(text, run), Verdict::Grew, &["+ ioctl TIOCSTI"]);
}

#[test]
fn an_update_keeps_what_people_wrote() {
    let old = "ignore use init # noisy\n# needed\nUSE guest setup syscall READ\n\
               use guest workload syscall kill # for timers\nuse guest workload syscall pause\n# end\n";
    let runs = [Sketch::new().call("init", "mount").call("guest", "bpf")];
    let new = updated(Some(old), &runs, false).unwrap();
    let (_, after_the_facts) = new.split_once("\n\n").unwrap();
    let expected = "ignore use init  # noisy\n\nuse guest workload syscall bpf\n# needed\n\
                    use guest workload syscall read\n\n\
                    # gone: use guest workload syscall kill  # for timers\n# end\n";
    assert_eq!(after_the_facts, expected);
    assert_eq!(updated(Some(&new), &runs, false).unwrap(), new);
    let kept = updated(Some(old), &runs, true).unwrap();
    assert!(kept.contains("syscall pause") && kept.contains("guest setup,workload syscall read"));
}

#[test]
fn an_update_refuses_a_lossy_recording_and_a_foreign_file() {
    let failed = [Sketch::new().gap(GapKind::Failed, None)];
    assert!(updated(None, &failed, false).unwrap_err().to_string().contains("incomplete"));
    assert!(updated(Some("Dear diary"), &[Sketch::new()], false).is_err());
}
