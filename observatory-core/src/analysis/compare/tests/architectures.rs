use super::{check::assert_gate, *};

fn on(abi: Abi, calls: &[&str]) -> Sketch {
    let mut sketch = Sketch::new().header(|header| header.host.arch = abi.arch());
    for record in &mut sketch.0 {
        if let Record::Row(row) = record {
            row.abi = Some(abi.arch().native_abi());
        }
    }
    calls
        .iter()
        .fold(sketch, |sketch, call| sketch.row(Row { abi: Some(abi), ..syscall("guest", call) }))
}

#[test]
fn an_older_call_is_the_one_that_replaces_it_but_only_across_architectures() {
    let x86 = || on(Abi::X86_64, &["open", "fork", "arch_prctl ARCH_SET_FS", "ioctl TCGETS"]);
    let arm = || on(Abi::Aarch64, &["openat", "clone", "ioctl TCGETS"]);
    for (before, after) in [(x86(), arm()), (arm(), x86())] {
        let before = [before];
        let result = diffed(&before, std::slice::from_ref(&after));
        assert_stable(&result, Verdict::Same, &[]);
        assert!(result.notes[0].starts_with("the architecture differs"), "{:?}", result.notes);
        assert_gate(&before, after, Verdict::Within, &[]);
    }
    assert_gate(&[x86()], on(Abi::X86_64, &["openat"]), Verdict::Grew, &["+ openat"]);
}

#[test]
fn a_new_call_or_abi_is_growth_on_any_architecture() {
    let (x86, arm) = ([on(Abi::X86_64, &["fork", "read"])], [on(Abi::Aarch64, &["read"])]);
    assert_gate(
        &x86,
        on(Abi::Aarch64, &["clone CLONE_NEWUSER"]),
        Verdict::Grew,
        &["+ clone CLONE_NEWUSER"],
    );
    assert_gate(&x86, on(Abi::Arm, &["read"]), Verdict::Grew, &["+ read [arm]"]);
    assert_gate(&arm, on(Abi::X86_64, &["iopl"]), Verdict::Grew, &["+ iopl"]);
    assert_gate(&arm, on(Abi::X32, &["read"]), Verdict::Grew, &["+ read [x32]"]);
}

#[test]
fn only_a_baseline_from_arm_names_its_architecture() {
    let runs = [on(Abi::Aarch64, &["read"])];
    let text = updated(None, &runs, false).unwrap();
    assert!(
        text.contains("recorded arch aarch64\n") && text.contains("workload syscall read\n"),
        "{text}"
    );
    assert_eq!(updated(Some(&text), &runs, true).unwrap(), text);
    assert!(!updated(None, &[on(Abi::X86_64, &["read"])], false).unwrap().contains("arch"));
    for text in [&text, "use guest workload syscall read"] {
        let result = checked_against_text(text, runs[0].clone());
        assert_stable(&result, Verdict::Within, &[]);
        assert!(
            result.notes.iter().all(|note| !note.contains("architecture")),
            "{:?}",
            result.notes
        );
    }
}
