use observatory_core::model::{Header, Host, Mode, Outcome, Phase, RunId, SandboxId, Surface};

use super::*;

fn baselines() -> Baselines {
    let header = Header {
        format: Header::FORMAT,
        run: RunId::random(),
        tool: "0.1.0".into(),
        started: jiff::Timestamp::UNIX_EPOCH,
        host: Host::default(),
        attach_mode: None,
        mode: Mode::Default,
        target: "test".into(),
        scenario: None,
        observed: [Surface::Syscall, Surface::Path].into(),
        unobserved: Vec::new(),
        hooks: Default::default(),
    };
    Baselines::new(header, ReviewedFiles::default(), None, Duration::from_secs(3600)).unwrap()
}

fn kind(number: usize) -> Kind {
    Kind::plain(Some(format!("program-{number}").into()))
}

/// A sandbox of this kind opens a file with a long name.
fn open(baselines: &mut Baselines, of: usize, path: usize, learnt_bytes: &mut usize) -> Verdict {
    let row = Row {
        sandbox: SandboxId::OUTSIDE,
        role: "guest".into(),
        phase: Phase::Workload,
        step: None,
        surface: Surface::Path,
        name: format!("/dev/file{path}{}", "x".repeat(200)).into(),
        abi: None,
        detail: None,
        outcome: Outcome::Ok,
        errno: None,
        action: None,
        filtered: false,
    };
    baselines.judge(Some(&kind(of).file_name()), &kind(of), &row, None, learnt_bytes)
}

#[test]
fn a_flood_leaves_room_in_the_baseline_for_the_others_of_its_kind() {
    let (mut baselines, mut flood) = (baselines(), 0);
    let verdicts =
        Vec::from_iter((0..20_000).map(|path| open(&mut baselines, 0, path, &mut flood)));
    assert_eq!([&verdicts[0], &verdicts[19_999]], [&Verdict::Accepted, &Verdict::NoRoom]);
    for path in 20_000..20_100 {
        assert_eq!(open(&mut baselines, 0, path, &mut 0), Verdict::Accepted);
    }
}

#[test]
fn past_the_last_kind_nothing_is_learnt_and_nothing_forgotten() {
    let mut baselines = baselines();
    for number in 0..MAX_KINDS {
        assert_eq!(open(&mut baselines, number, 1, &mut 0), Verdict::Accepted);
    }
    let late = kind(MAX_KINDS);
    assert_eq!(baselines.stage(Some(&late.file_name()), &late, None), Stage::NoRoom);
    assert_eq!(open(&mut baselines, MAX_KINDS, 1, &mut 0), Verdict::New);

    baselines.maintained -= SAVE_INTERVAL;
    baselines.maintain([].into_iter());
    assert!(baselines.learnt.values().all(|learnt| !learnt.is_loaded()));
    // A sandbox that may add nothing shows what the baseline holds.
    let verdicts = [1, 2].map(|path| open(&mut baselines, 0, path, &mut { BYTES_PER_SANDBOX }));
    assert_eq!(verdicts, [Verdict::Accepted, Verdict::NoRoom]);
}
