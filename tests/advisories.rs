//! `advisories`, on the installed engines and on OSV records of our own making.

use std::{fs::File, io::Write};

use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::support::{Output, Scratch, Subject, Trial, needs_program};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        finds_the_installed_version if || needs_program("runc"),
        gives_the_figures_of_a_products_pin,
        bad_input_names_its_fix,
        a_stale_catalog_warns,
        a_file_a_folder_and_a_zip_import_alike,
        a_broken_record_is_named_and_the_rest_go_on,
        a_zip_bomb_is_refused,
    ]
}

pub fn osv_record(id: &str, summary: &str) -> String {
    json!({"id": id, "summary": summary, "published": "2026-01-05T00:00:00Z", "affected": [{
        "package": {"ecosystem": "Go", "name": "github.com/opencontainers/runc"},
        "ranges": [{"type": "SEMVER", "events": [{"introduced": "0"}, {"fixed": "9.0.0"}]}]}]})
    .to_string()
}

fn with_osv(scratch: &Scratch, path: &str) -> Output {
    scratch.run(&["advisories", "runc", "--version", "1.5.3", "--osv", path, "--format", "json"])
}

fn affected(answer: &Value) -> Vec<&str> {
    let all = answer["advisories"].as_array().unwrap().iter();
    all.filter(|it| it["affected"] == true).map(|it| it["id"].as_str().unwrap()).collect()
}

fn zip(scratch: &Scratch, name: &str, entries: &[(&str, &[u8])]) {
    let mut zip = ZipWriter::new(File::create(scratch.path(name)).unwrap());
    for (name, bytes) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap();
}

fn finds_the_installed_version() {
    let scratch = Scratch::new();
    let answer = scratch.run(&["advisories", "RunC", "--format", "json"]).exits(0).json();
    let said = Output::of(scratch.program("runc").arg("--version")).stdout;
    assert_eq!(answer["version"].as_str(), said.split_whitespace().nth(2));
    assert_eq!(answer["version_from"], "installed");
}

fn gives_the_figures_of_a_products_pin() {
    Scratch::new()
        .run(&["advisories", "--product", "arrakis", "--as-of", "2026-05-21"])
        .exits(0)
        .prints("pinned for 471 days; released 472 days before; 12 releases behind")
        .prints("model-labelled");
}

fn bad_input_names_its_fix() {
    let scratch = Scratch::new();
    let refused = |args: &[&str]| scratch.run(&[&["advisories"], args].concat()).exits(2);
    refused(&["firecraker"]).complains("try `firecracker`");
    refused(&["runsc", "--version", "1.2.3"]).complains("release-20240729.0");
    refused(&["runc", "--as-of", "05/21/2026"]).complains("YYYY-MM-DD");
    refused(&["--product", "nobody"]).complains("choose from e2b");
    refused(&["runc", "--osv", "missing"]).complains("missing");
}

fn a_stale_catalog_warns() {
    let on =
        |day| Scratch::new().run(&["advisories", "runc", "--version", "1.5.3", "--as-of", day]);
    on("2036-01-01").exits(0).complains("stale");
    assert_eq!(on("2026-12-01").exits(0).stderr, "");
}

fn a_file_a_folder_and_a_zip_import_alike() {
    let scratch = Scratch::new();
    let record = osv_record("TEST-1", "A made-up fault");
    scratch.write("records/2026/one.JSON", format!("\u{feff}{record}\r\n"));
    zip(&scratch, "all.zip", &[("one.json", record.as_bytes()), ("README", b"no record")]);
    for path in ["records/2026/one.JSON", "records", "all.zip"] {
        let output = with_osv(&scratch, path).exits(0);
        assert_eq!((affected(&output.json()), &*output.stderr), (vec!["TEST-1"], ""));
    }
}

fn a_broken_record_is_named_and_the_rest_go_on() {
    let scratch = Scratch::new();
    scratch.write("osv/cut.json", &osv_record("TEST-1", "")[..40]);
    scratch.write("osv/deep.json", "[".repeat(100_000));
    scratch.write("osv/odd.json", osv_record("TEST-2", "").replace("9.0.0", "soon"));
    scratch.write("osv/whole.json", osv_record("TEST-3", "\x1b[2J"));
    let output = with_osv(&scratch, "osv").exits(0);
    assert_eq!(affected(&output.json()), ["TEST-3"]);
    output.complains("cut.json").complains("deep.json").complains("TEST-2 in osv/odd.json");
    scratch.run(&["advisories", "runc", "--version", "1.5.3", "--osv", "osv"]).prints(r"\x1b[2J");
}

fn a_zip_bomb_is_refused() {
    let scratch = Scratch::new();
    zip(&scratch, "small.zip", &[("a.json", &[b' '; 100_000])]);
    let whole = std::fs::read(scratch.path("small.zip")).unwrap();
    let declaring = |size: u32| {
        // The unpacked size is 24 bytes into the entry's central header.
        let at = whole.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
        scratch.write("bomb.zip", [&whole[..at], &size.to_le_bytes(), &whole[at + 4..]].concat());
        with_osv(&scratch, "bomb.zip")
    };
    declaring(1 << 30).exits(2).complains("limit of 256 MiB");
    declaring(10).exits(0).complains("more than it declares");
}
