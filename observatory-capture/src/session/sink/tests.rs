use std::fs::File;

use nix::{sys::stat::Mode, unistd::mkfifo};
use observatory_core::{
    files::{Reader, RowId, Tick},
    footprint::Footprint,
    model::{Row, Sandbox, SandboxId, Surface},
};

use super::*;

fn start() -> (Sink, Live) {
    let file = include_bytes!("../../../../tests/fixtures/format-1.obs");
    let first = Reader::new(&file[..], 0, "fixture".into()).unwrap().next_record().unwrap();
    let Some(Record::Header(header)) = first else { panic!("no header") };
    let live = Live::new(Run::new(header));
    (Sink::start(live.clone()).unwrap(), live)
}

/// The whole life of the run's `number`th sandbox, which makes `number` calls.
fn life(number: u32) -> Vec<Record> {
    let (sandbox, at) = (SandboxId(number), Millis(number.into()));
    let counts = vec![(RowId(number - 1), number.into())];
    vec![
        Record::Sandbox(Sandbox::inferred(sandbox, "runc".into(), None)),
        Record::Row(Row { sandbox, ..Row::new("guest", Surface::Syscall, "read") }),
        Record::Tick(Tick { at, counts, ..Tick::default() }),
        Record::SandboxEnd { at, sandbox },
    ]
}

fn calls(run: &Run) -> u64 {
    run.rows().map(|(_, count)| count).sum()
}

fn open(path: &Path) -> Run {
    Footprint::open(path).unwrap().runs().next().unwrap().clone()
}

#[test]
fn the_live_run_lets_go_of_ended_sandboxes_and_the_file_does_not() {
    let ((sink, _), folder) = (start(), tempfile::tempdir().unwrap());
    let path = folder.path().join("whole.obs");
    sink.open(&path, false).unwrap();
    (1..=1000).for_each(|number| sink.take(life(number)));
    let (live, file) = (sink.finish(Trailer::default()).unwrap(), open(&path));
    assert!(live.sightings().len() < 70 && live.sandboxes.len() < 70 && live.is_complete());
    assert_eq!((calls(&live), live.sandbox_count()), (500_500, 1000));
    assert!(file.is_complete() && file.rows().count() == 1000);
    assert!(file.rows().all(|(row, count)| count == u64::from(row.sandbox.0)));
}

#[test]
fn a_file_begun_late_has_every_count_and_says_what_is_pooled() {
    let ((sink, _), folder) = (start(), tempfile::tempdir().unwrap());
    let path = folder.path().join("late.obs");
    (1..=200).for_each(|number| sink.take(life(number)));
    sink.open(&path, false).unwrap();
    (201..=400).for_each(|number| sink.take(life(number)));
    sink.finish(Trailer::default()).unwrap();
    let file = open(&path);
    assert_eq!(calls(&file), 80_200);
    let [gap] = Vec::from_iter(file.gaps())[..] else { panic!("not one gap") };
    assert_eq!(gap.kind, GapKind::LostAttribution);
    let whole = Vec::from_iter(file.rows().filter(|(row, _)| Some(row.sandbox) != gap.sandbox));
    assert!(whole.iter().all(|(row, count)| *count == u64::from(row.sandbox.0)));
    assert!(whole.len() > 200 && gap.why.starts_with(&format!("{} sandboxes", 400 - whole.len())));
}

#[test]
fn a_view_that_keeps_looking_holds_nothing_up() {
    let (sink, live) = start();
    live.read(|before| {
        sink.take(life(1));
        sink.settle();
        assert_eq!((calls(before), live.read(calls)), (0, 1));
    });
}

#[test]
fn a_subscriber_gets_the_run_so_far_and_then_each_record() {
    let (sink, _) = start();
    sink.take(life(1));
    let subscription = sink.subscribe().unwrap();
    sink.take(life(2));
    sink.finish(Trailer::default()).unwrap();
    let batches = Vec::from_iter(subscription.map(Result::unwrap));
    assert!(matches!(batches[0][0], Record::Header(_)) && batches[0].contains(&life(1)[1]));
    assert_eq!(batches[1..], [life(2), vec![Record::Trailer(Trailer::default())]]);
}

#[test]
fn a_stalled_output_holds_nothing_up_and_ends_with_a_gap() {
    let ((sink, live), folder) = (start(), tempfile::tempdir().unwrap());
    let path = folder.path().join("pipe");
    mkfifo(&path, Mode::S_IRWXU).unwrap();
    let pipe = thread::scope(|scope| {
        scope.spawn(|| sink.open(&path, false).unwrap());
        File::open(&path).unwrap()
    });
    sink.take(life(1)[..2].to_vec());
    let tick = Tick { counts: vec![(RowId(0), 1); 100_000], ..Tick::default() };
    (0..30).for_each(|_| sink.take(vec![Record::Tick(tick.clone())]));
    sink.settle();
    assert_eq!(live.read(calls), 3_000_000);

    let reader = thread::spawn(|| io::read_to_string(pipe).unwrap());
    assert!(sink.finish(Trailer::default()).unwrap_err().to_string().contains("too slow"));
    let last = reader.join().unwrap().lines().next_back().unwrap().to_owned();
    assert!(last.contains("cut_file") && last.contains("too slow"), "{last}");
}
