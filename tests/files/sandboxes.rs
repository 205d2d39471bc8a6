//! Recordings of several sandboxes: choosing among them, and joining copies of one run.

use std::fs;

use observatory_core::{
    files::{Reader, Record, RowId, Tick, Trailer, Writer},
    footprint::Run,
    model::{Gap, GapKind, Millis, Row, Sandbox, SandboxId, Surface},
};
use serde_json::json;

use crate::support::{Scratch, Trial, fixtures::with_fixtures};

pub fn tests() -> Vec<Trial> {
    trials![
        one_is_chosen_by_number_name_or_container_id,
        an_unknown_one_is_refused_with_those_that_there_are,
        the_gap_of_one_does_not_spoil_another,
        merge_keeps_a_file_that_was_begun_later,
        merge_keeps_what_a_later_release_wrote,
        trace_prints_only_the_chosen_one,
    ]
}

fn row(sandbox: u32, name: &str) -> Record {
    Record::Row(Row { sandbox: SandboxId(sandbox), ..Row::new("guest", Surface::Syscall, name) })
}

fn tick(at: u64, counts: &[(u32, u64)]) -> Record {
    let counts = counts.iter().map(|&(row, count)| (RowId(row), count)).collect();
    Record::Tick(Tick { at: Millis(at), counts, ..Tick::default() })
}

/// Sandbox 1 is `db`, which may lose detail. Sandbox 2 is `web`, and is named after its first row.
pub fn records(db_loses_detail: bool) -> Vec<Record> {
    let fixture = &include_bytes!("../fixtures/format-1.obs")[..];
    let header = Reader::new(fixture, 0, "fixture".into()).unwrap().next().unwrap().unwrap();
    let sandbox = |id: u32, name: Option<&str>| {
        Record::Sandbox(Sandbox {
            name: name.map(Into::into),
            container_id: Some(id.to_string().repeat(64).into()),
            ..Sandbox::inferred(SandboxId(id), "runc".into(), None)
        })
    };
    let mut records = vec![header, sandbox(1, Some("db")), sandbox(2, None)];
    records.extend([row(1, "bpf"), row(2, "read"), tick(250, &[(0, 1), (1, 20)])]);
    records.extend([sandbox(2, Some("web")), row(1, "read"), row(2, "write")]);
    records.push(tick(500, &[(1, 2), (2, 300), (3, 4000)]));
    let gap =
        Gap { sandbox: Some(SandboxId(1)), ..Gap::new(GapKind::LostDetail, "too many ioctls") };
    records.extend(db_loses_detail.then_some(Record::Gap(gap)));
    records.push(Record::Trailer(Trailer { at: Millis(600), status: Some(0) }));
    records
}

pub fn write(scratch: &Scratch, name: &str, records: Vec<Record>) {
    let mut writer = Writer::create(&scratch.path(name)).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap();
}

fn one_is_chosen_by_number_name_or_container_id() {
    let scratch = Scratch::new();
    write(&scratch, "a.obs", records(false));
    // Another spelling takes the reader's slow path.
    let spaced =
        records(false).into_iter().map(|record| json!(record).to_string().replace("\":", "\": "));
    scratch.write("spaced.obs", Vec::from_iter(spaced).join("\n"));
    for (file, word) in
        [("a.obs", "2"), ("a.obs", "web"), ("a.obs", "222222222222"), ("spaced.obs", "web")]
    {
        let shown =
            scratch.run(&["show", file, "--format=json", "--sandbox", word]).exits(0).json();
        let rows = shown["rows"].as_array().unwrap().iter();
        let rows =
            Vec::from_iter(rows.map(|row| json!([row["sandbox"], row["name"], row["count"]])));
        assert_eq!(json!(rows), json!([[2, "read", 22], [2, "write", 4000]]), "{word}");
        let sandboxes = shown["runs"][0]["sandboxes"].as_array().unwrap();
        assert_eq!(
            (sandboxes.len(), &sandboxes[0]["name"], &shown["format"]),
            (1, &json!("web"), &json!(1))
        );
    }
    let both = scratch.run(&["show", "a.obs", "--sandbox=1", "--sandbox=web"]).exits(0);
    assert_eq!(both.answer(), scratch.run(&["show", "a.obs"]).answer());
    let primitives =
        |word| scratch.run(&["show", "a.obs", "--primitives", "--sandbox", word]).exits(0);
    assert_ne!(primitives("db").answer(), primitives("web").answer());
}

fn an_unknown_one_is_refused_with_those_that_there_are() {
    let scratch = Scratch::new();
    write(&scratch, "a.obs", records(false));
    scratch.run(&["show", "a.obs", "--sandbox=wbe"]).exits(2).complains("did you mean web?");
    let output = scratch.run(&["diff", "a.obs", "a.obs", "--sandbox=web,9"]);
    output.exits(2).complains("a.obs has no sandbox 9; it has 1 (db), 2 (web)");
}

fn the_gap_of_one_does_not_spoil_another() {
    let scratch = Scratch::new();
    write(&scratch, "a.obs", records(true));
    let export = |word| scratch.run(&["export", "a.obs", "--to=oci-seccomp", "--sandbox", word]);
    assert!(!export("web").exits(0).prints("\"write\"").stdout.contains("\"bpf\""));
    export("db").exits(2).complains("too many ioctls");
    scratch.run(&["check", "a.obs", "--sandbox=web", "--update", "--baseline=web.txt"]).exits(0);
    scratch.run(&["check", "a.obs", "--sandbox=web", "--baseline=web.txt"]).exits(0);
    scratch
        .run(&["check", "a.obs", "--sandbox=db", "--baseline=web.txt"])
        .exits(3)
        .prints("ioctls");
}

/// As when `r` is pressed in `top` for a long while, and later for a moment.
fn merge_keeps_a_file_that_was_begun_later() {
    let (scratch, mut first) = (Scratch::new(), records(false));
    first.pop();
    first.extend((3..72).map(|quarter| tick(quarter * 250, &[(1, 1)])));
    let Record::Header(header) = first[0].clone() else { panic!("no header") };
    let mut live = Run::new(header);
    let meanwhile = [row(2, "keyctl"), tick(30_000, &[(4, 5)])];
    first[1..].iter().chain(&meanwhile).for_each(|record| live.fold(record.clone()).unwrap());
    let trailer = |at| vec![Record::Trailer(Trailer { at: Millis(at), status: None })];
    write(&scratch, "first.obs", [first, trailer(18_000)].concat());
    write(&scratch, "later.obs", [live.unfold(), trailer(30_500)].concat());

    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    for [a, b] in [["first.obs", "later.obs"], ["later.obs", "first.obs"]] {
        scratch.run(&["merge", a, b, a, "-o", "both.obs"]).exits(0).complains("left out 1 run");
        assert_eq!(scratch.open("both.obs"), scratch.open("later.obs"));
        assert_eq!(read("both.obs"), read("first.obs") + &read("later.obs"));
    }
}

fn merge_keeps_what_a_later_release_wrote() {
    let scratch = with_fixtures();
    let old = fs::read_to_string(scratch.path("format-1.obs")).unwrap();
    let additions = "{\"novel\":{\"a\":1}}\n{\"unlisted\":{\"threads\":1,\"novel\":2}}\n";
    scratch.write("newer.obs", old.replace("{\"trailer\"", &format!("{additions}{{\"trailer\"")));
    let merged = scratch.run(&["merge", "newer.obs", "-o", "-"]).exits(0).prints(additions);
    scratch.write("merged.obs", merged.stdout);
    assert_eq!(scratch.open("merged.obs"), scratch.open("newer.obs"));
}

fn trace_prints_only_the_chosen_one() {
    let scratch = Scratch::new();
    fs::copy("/usr/bin/true", scratch.path("runc")).unwrap();
    let trace = ["trace", "--syscall=exit_group", "--format=json", "--sandbox=2", "--"];
    let script = ["sh", "-c", "./runc run a; ./runc run b; ./runc run c; true"];
    let output = scratch.run(&[&trace[..], &script].concat()).exits(0).complains("1 event,");
    assert_eq!(output.json()["sandbox"], 2);
}
