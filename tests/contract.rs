//! The contract with programs that read our output: snapshots of what each command prints, and of its
//! exit status.
//!
//! fixtures/released has the commands, the script that ran them, and their output. A JSON object
//! may gain fields, and a CSV table columns at its end. Any other change is in [`CORRECTED`].

mod schemas;
mod stored;
mod wording;

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::support::{Subject, Trial, fixtures::with_fixtures, trial};

pub const SUBJECTS: &[Subject] = &[];

const OUTPUTS: &[u8] = include_bytes!("fixtures/released/outputs.jsonl.zst");

/// Results that are wrong in the snapshots: the command, and a JSON pointer to the part that differs.
const CORRECTED: &[(&str, &str)] = &[
    // These weighed only the native filters, and so disagreed with the `exposure` command.
    ("show format-1.obs --format json", "/exposure"),
    ("show format-1.obs --format json --role guest --phase workload --by name", "/exposure"),
    ("show three-containers.obs.zst --format json", "/exposure"),
    ("show firecracker.obs.zst --format json", "/exposure"),
    ("show cloud-hypervisor.obs.zst --format json", "/exposure"),
    (
        "merge format-1.obs firecracker.obs.zst -o both.obs && show both.obs --format json",
        "/exposure",
    ),
    // The calls of the container with no filter were dropped, since the others had one.
    ("export three-containers.obs.zst --to seccompiler", "/init/filter"),
    // These count the ioctls that a filter allows, and those with no name were counted as one.
    ("diff firecracker.obs.zst cloud-hypervisor.obs.zst --format json", "/changes/706/note"),
    ("diff firecracker.obs.zst cloud-hypervisor.obs.zst --format json", "/changes/986/note"),
];

/// Text with one of these is about a number that the release had no name for.
const NAMED_SINCE: [&str; 4] = ["fchroot", "VFIO_", "0x3b6", "0x3b7"];

#[derive(Deserialize)]
struct Snapshot {
    command: String,
    status: i32,
    /// Empty where the output is text for people.
    stdout: String,
}

pub fn tests() -> Vec<Trial> {
    let lines = zstd::decode_all(OUTPUTS).unwrap();
    let snapshots = serde_json::Deserializer::from_slice(&lines).into_iter::<Snapshot>();
    let trial = |snapshot: Snapshot| {
        trial(&format!("contract::{}", snapshot.command), move || holds(&snapshot), || Ok(()))
    };
    let others = [schemas::tests(), stored::tests(), wording::tests()].into_iter().flatten();
    snapshots.map(Result::unwrap).map(trial).chain(others).collect()
}

fn holds(snapshot: &Snapshot) {
    let scratch = with_fixtures();
    let run = |command: &str| scratch.run(&Vec::from_iter(command.split(' ')));
    let mut commands = Vec::from_iter(snapshot.command.split(" && "));
    let last = commands.pop().unwrap();
    commands.into_iter().for_each(|command| drop(run(command).exits(0)));
    let output = run(last).exits(snapshot.status);
    if snapshot.stdout.is_empty() {
        return;
    }
    let (mut then, mut now) = match last.contains("--format csv") {
        true => (table(&snapshot.stdout), table(&output.stdout)),
        false => (serde_json::from_str(&snapshot.stdout).unwrap(), output.json()),
    };
    [&mut then, &mut now].into_iter().for_each(forget_new_names);
    if let (Some(known), Some(all)) = (then["advisories"].as_array(), now.get_mut("advisories")) {
        // The catalog has since gained older advisories. None of them is open in these versions.
        let is_kept =
            |it: &Value| it["open"] == true || known.iter().any(|old| old["id"] == it["id"]);
        all.as_array_mut().unwrap().retain(is_kept);
    }
    if last.starts_with("export") && !last.contains("perfetto") {
        [&mut then, &mut now].into_iter().for_each(forget_vdso_calls);
    }
    let mut changed = Vec::new();
    find_changes(&then, Some(&now), "", &mut changed);
    for (_, part) in CORRECTED.iter().filter(|(command, _)| *command == snapshot.command) {
        let before = changed.len();
        changed.retain(|(pointer, _)| !Path::new(pointer).starts_with(part));
        assert!(changed.len() < before, "{part} is listed as corrected, but has not changed");
    }
    assert!(changed.is_empty(), "{:#?}", &changed[..changed.len().min(10)]);
}

/// The release left these out of a profile, which then broke its program on a host with no vDSO clock.
fn forget_vdso_calls(value: &mut Value) {
    const CALLS: [&str; 5] = ["clock_getres", "clock_gettime", "getcpu", "gettimeofday", "time"];
    match value {
        Value::Array(items) => {
            items.retain(|item| CALLS.iter().all(|call| item != call && item["syscall"] != *call));
            items.iter_mut().for_each(forget_vdso_calls);
        }
        Value::Object(fields) => fields.values_mut().for_each(forget_vdso_calls),
        _ => {}
    }
}

fn forget_new_names(value: &mut Value) {
    match value {
        Value::String(text) if NAMED_SINCE.iter().any(|name| text.contains(name)) => {
            *value = Value::Null;
        }
        Value::Array(items) => items.retain_mut(|item| {
            let was_null = item.is_null();
            forget_new_names(item);
            was_null || !item.is_null()
        }),
        Value::Object(fields) => fields.values_mut().for_each(forget_new_names),
        _ => {}
    }
}

/// Each line as an object whose keys are the places of its cells.
fn table(text: &str) -> Value {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
    let line = |cells: csv::StringRecord| -> Value {
        cells.iter().enumerate().map(|(place, cell)| (place.to_string(), cell)).collect()
    };
    reader.into_records().map(Result::unwrap).map(line).collect()
}

/// Adds a pointer to each part of `then` that `now` does not have, with what became of it.
fn find_changes(then: &Value, now: Option<&Value>, at: &str, found: &mut Vec<(String, String)>) {
    match (then, now) {
        _ if Some(then) == now => {}
        (Value::Object(then), Some(Value::Object(now))) => {
            for (key, value) in then {
                find_changes(value, now.get(key), &format!("{at}/{key}"), found);
            }
        }
        (Value::Array(then), Some(Value::Array(now))) if then.len() == now.len() => {
            for (index, value) in then.iter().enumerate() {
                find_changes(value, now.get(index), &format!("{at}/{index}"), found);
            }
        }
        _ => {
            let now = now.map_or("nothing".to_owned(), Value::to_string);
            found.push((at.to_owned(), format!("{:.200} became {now:.200}", then.to_string())));
        }
    }
}
