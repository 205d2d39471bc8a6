//! Whatever we write, we read, however well it compresses. A decompression bomb is still refused.

use std::fs;

use observatory_core::{
    files::{Record, RowId, Tick, Writer},
    model::{FilterStack, Instruction, Sandbox, SandboxId, StackId},
};

use super::{
    piped,
    sandboxes::{records, write},
};
use crate::support::{Scratch, Trial};

pub fn tests() -> Vec<Trial> {
    trials![
        a_repetitive_recording_opens_when_appended_to_merged_or_piped,
        repetitive_filters_open_without_padding,
        a_tick_of_any_size_opens,
        a_bomb_is_refused,
    ]
}

/// A whole run, with `more` before its trailer.
fn run_with(more: impl IntoIterator<Item = Record>) -> Vec<Record> {
    let mut run = records(false);
    let trailer = run.pop();
    run.into_iter().chain(more).chain(trailer).collect()
}

/// 384 kB in a file.
fn stack(id: u32) -> Record {
    let filter = vec![Instruction::from_bytes([0; 8]); 4000];
    Record::Stack { id: StackId(id), filters: FilterStack::from_iter(vec![filter; 6]) }
}

fn line_of(record: &Record) -> String {
    serde_json::to_string(record).unwrap() + "\n"
}

fn a_repetitive_recording_opens_when_appended_to_merged_or_piped() {
    let scratch = Scratch::new();
    // Each run is 30 MB of one record, which alone the reader would take from any file.
    let sandbox = Sandbox {
        settings: vec!["x".repeat(4000).into(); 250],
        ..Sandbox::inferred(SandboxId(3), "runc".into(), None)
    };
    for number in 0..3 {
        let mut writer = Writer::append(&scratch.path("a.obs.zst")).unwrap();
        for mut record in run_with(vec![Record::Sandbox(sandbox.clone()); 30]) {
            if let Record::Header(header) = &mut record {
                header.run = serde_json::from_value(format!("{number:016}").into()).unwrap();
            }
            writer.write(&record).unwrap();
        }
        writer.finish().unwrap();
    }
    scratch.run(&["merge", "a.obs.zst", "-o", "merged.obs.zst"]).exits(0);
    let merged = fs::read(scratch.path("merged.obs.zst")).unwrap();
    assert!(merged.len() < 1 << 20 && zstd::decode_all(&*merged).unwrap().len() > 90_000_000);
    piped(&scratch, &merged, &["show", "-", "--summary"]).exits(0).prints("no event was lost");
}

/// As `zstd` compresses a plain recording.
fn repetitive_filters_open_without_padding() {
    let scratch = Scratch::new();
    let sandbox = |id| Record::Sandbox(Sandbox::inferred(SandboxId(id), "bwrap".into(), None));
    let mut lines = Vec::from_iter(records(false).iter().map(line_of));
    let (trailer, filters) = (lines.pop(), line_of(&stack(0)));
    for id in 3..13 {
        lines.push(line_of(&sandbox(id)));
        lines.extend((0..21).map(|n| filters.replacen(":0,", &format!(":{},", id * 21 + n), 1)));
    }
    let plain = String::from_iter(lines.into_iter().chain(trailer));
    let packed = zstd::encode_all(plain.as_bytes(), 3).unwrap();
    assert!(plain.len() > (64 << 20) + 200 * packed.len());
    scratch.write("a.obs.zst", packed);
    scratch.run(&["show", "a.obs.zst", "--sandbox=web", "--summary"]).exits(0);
}

fn a_tick_of_any_size_opens() {
    let scratch = Scratch::new();
    // On one line, these would take 18 MB.
    let (entries, delta) = (1_000_000, 1_000_000_000_000);
    let tick = Tick { counts: vec![(RowId(0), delta); entries], ..Tick::default() };
    write(&scratch, "a.obs", run_with([Record::Tick(tick)]));
    let run = scratch.open("a.obs");
    assert_eq!(run.rows().next().unwrap().1, 1 + delta * entries as u64);
}

fn a_bomb_is_refused() {
    let scratch = Scratch::new();
    let start = String::from_iter(records(false)[..3].iter().map(line_of));
    let pack = |text: &str| zstd::encode_all(text.as_bytes(), 3).unwrap();
    let described_again = line_of(&records(false)[1]) + &line_of(&stack(1));
    for filler in [" ".repeat(400_000) + "\n", described_again] {
        // 8 GB in all.
        scratch
            .write("bomb.obs.zst", [pack(&start), pack(&filler.repeat(20)).repeat(1000)].concat());
        let output = scratch.run(&["show", "bomb.obs.zst"]);
        output.exits(2).complains("expands to over 200 times").complains("zstd -d");
    }
}
