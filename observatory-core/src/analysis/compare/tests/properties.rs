//! Laws that hold for any footprint, tried on seeded random ones.

use std::{
    fs,
    path::{Path, PathBuf},
};

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use strum::VariantArray;

use super::*;
use crate::{
    analysis::compare::Sign,
    files::recording::{LatencyCount, Reader, Writer},
    footprint::Merged,
    model::Text,
};

fn any_of<T: VariantArray + Clone + std::fmt::Debug>() -> impl Strategy<Value = T> {
    select(T::VARIANTS)
}

/// Mostly a few names, so that runs overlap, and sometimes whatever a sandbox might send.
fn text(common: &'static [&'static str]) -> impl Strategy<Value = Text> {
    let awkward = select(b" \"#*,\\|\x1b\xff\xc2\xa0aA".as_slice());
    prop_oneof![
        4 => select(common).prop_map(Text::from),
        1 => vec(awkward, 0..6).prop_map(|bytes| Text::from_bytes(&bytes)),
    ]
}

prop_compose! {
    fn row()(
        role in text(&["guest", "init"]),
        phase in any_of::<Phase>(),
        step in option::of(text(&["files"])),
        call in select(["read", "ioctl KVM_RUN", "ioctl 0x7", "bpf", "syscall_999"].as_slice()),
        path in option::weighted(0.3, text(&["/dev/kvm"])),
        abi in proptest::sample::select(Arch::X86_64.abis()),
        outcome in any_of::<Outcome>(),
        errno in option::of(text(&["EPERM", "EINTR"])),
        action in option::of(any_of::<Action>()),
        filtered: bool,
    ) -> Row {
        let base = match path {
            Some(path) => Row::new(&role, Surface::Path, &path),
            None => Row { abi: Some(abi), ..syscall(&role, call) },
        };
        Row { phase, step, outcome, errno, action, filtered, ..base }
    }
}

prop_compose! {
    fn whole_run()(
        id: u64,
        rows in vec((row(), 1..=u64::MAX), 0..12),
        allowed in option::of(vec(0..4_u32, 0..3)),
        capabilities: u64,
        leak in any_of::<LeakVerdict>(),
        nanos: u64,
    ) -> Sketch {
        let sketch = Sketch::new().header(|header| {
            header.run = RunId(format!("{id:016x}").into());
            header.observed.insert(Surface::Path);
        });
        let latencies = vec![LatencyCount(RowId(0), nanos, 1)];
        let tick = Tick { latencies, in_flight: Some(vec![(RowId(0), 2)]), ..Tick::default() };
        rows.into_iter()
            .fold(sketch, |sketch, (row, count)| sketch.counted(row, count))
            .confined(allowed.as_deref(), capabilities)
            .leak("hostname", leak)
            .with(Record::Tick(tick))
    }
}

prop_compose! {
    fn any_run()(
        run in whole_run(),
        gap in option::weighted(0.3, (any_of::<GapKind>(), option::of(any_of::<Phase>()))),
        mode in any_of::<Mode>(),
        phases in any_of::<PhaseSource>(),
    ) -> Sketch {
        let run = run.header(|header| header.mode = mode).sandbox("runc", phases);
        gap.into_iter().fold(run, |run, (kind, phase)| run.gap(kind, phase))
    }
}

fn write(path: &Path, records: impl IntoIterator<Item = Record>) -> PathBuf {
    let mut writer = Writer::create(path).unwrap();
    records.into_iter().for_each(|record| writer.write(&record).unwrap());
    writer.finish().unwrap();
    path.to_owned()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_footprint_differs_from_itself_in_nothing(runs in vec(any_run(), 1..4)) {
        let footprint = footprint(&runs);
        let options = Options { count_factor: Some(1.01), ..Options::default() };
        let own = Baseline::from(footprint.clone());
        for result in [footprint.diff(&footprint, &options), footprint.check(&own, &options.scope)] {
            prop_assert_eq!(&result.changes, &[]);
            prop_assert_eq!(result.verdict == Verdict::Inconclusive, !result.blind_spots.is_empty());
            let lost_nothing = footprint.gaps().all(Gap::leaves_events_whole);
            prop_assert!(lost_nothing || result.verdict == Verdict::Inconclusive);
        }
    }

    #[test]
    fn swapping_the_sides_swaps_the_signs(a in vec(any_run(), 1..3), b in vec(any_run(), 1..3)) {
        let with = |result: &Comparison, sign| -> Vec<_> {
            let changes = result.changes.iter().filter(|change| change.change == sign);
            changes.map(|change| (change.item.clone(), change.certainty)).collect()
        };
        let (there, back) = (diffed(&a, &b), diffed(&b, &a));
        prop_assert_eq!(with(&there, Sign::Added), with(&back, Sign::Removed));
        prop_assert_eq!(with(&there, Sign::Changed), with(&back, Sign::Changed));
    }

    #[test]
    fn merge_commutes_and_associates(runs in vec(any_run(), 3), cut in 1..5_usize) {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let a = write(&path("a"), runs[0].records());
        let b = write(&path("b.zst"), runs[1].records());
        // With a cut copy of the first run, which must give way to the whole one.
        let c = write(&path("c"), runs[2].records().chain(runs[0].records().take(cut)));
        let merged = |inputs: [&PathBuf; 2], output| {
            Merged::write(&inputs.map(PathBuf::clone), &path(output)).unwrap();
            path(output)
        };
        let left = merged([&merged([&a, &b], "left"), &c], "left");
        let right = merged([&merged([&c, &b], "right"), &a], "right");
        prop_assert_eq!(fs::read(&left).unwrap(), fs::read(right).unwrap());

        let [a, b, c] = [a, b, c].map(|file| Footprint::open(&file).unwrap());
        prop_assert_eq!(&Footprint::open(&left).unwrap(), &footprint(&runs));
        prop_assert_eq!(&a.clone().merge(b.clone()).merge(c.clone()), &footprint(&runs));
        prop_assert_eq!(&c.merge(b.merge(a)), &footprint(&runs));
    }

    #[test]
    fn what_is_written_reads_back_equal(runs in vec(any_run(), 1..3), name in select(["r.obs", "r.obs.zst"].as_slice())) {
        let folder = tempfile::tempdir().unwrap();
        let records: Vec<_> = runs.iter().flat_map(Sketch::records).collect();
        let path = write(&folder.path().join(name), records.clone());
        let read: Vec<_> = Reader::open(&path).unwrap().map(Result::unwrap).collect();
        prop_assert_eq!(read, records);
    }

    #[test]
    fn a_text_baseline_gates_as_its_recording_does(runs in vec(whole_run(), 1..3), run in whole_run()) {
        let text = updated(None, &runs, false).unwrap();
        prop_assert_eq!(&updated(Some(&text), &runs, false).unwrap(), &text);
        prop_assert_eq!(checked_against_text(&text, runs[0].clone()).changes, []);
        let grown = |result: Comparison| -> Vec<_> {
            let mut items: Vec<_> = result.changes.into_iter().map(|c| (c.item, c.certainty)).collect();
            items.sort();
            items
        };
        let by_recording = Footprint::from(run.run()).check(&footprint(&runs).into(), &Scope::default());
        prop_assert_eq!(grown(checked_against_text(&text, run)), grown(by_recording));
    }
}
