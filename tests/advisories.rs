//! `advisories`, on the installed engines and on OSV records of our own making.

use serde_json::{Value, json};

use crate::support::{
    Output, Scratch, Subject, Trial,
    archive::{declaring, zipped},
    needs_runc,
};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    trials![
        finds_the_installed_version if needs_runc,
        gives_the_figures_of_a_products_pin,
        bad_input_names_its_fix,
        a_stale_catalog_warns,
        a_file_a_folder_and_a_zip_import_alike,
        a_broken_record_is_named_and_the_rest_go_on,
        a_zip_bomb_is_refused,
        the_version_of_something_else_is_refused,
        a_build_from_before_a_release_is_not_judged_as_that_release,
        a_range_may_end_at_a_commit,
        an_undated_record_is_as_old_as_its_id,
        only_upstreams_ecosystems_count,
        a_range_of_commits_with_no_fix_is_unknown_past_its_tags,
        records_of_which_none_can_be_read_are_an_error,
        old_versions_get_no_all_clear,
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
    scratch.write("all.zip", zipped(&[("one.json", record.as_bytes()), ("README", b"no record")]));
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
    let zip = zipped(&[("a.json", &[b' '; 100_000])]);
    let import = |size| {
        scratch.write("bomb.zip", declaring(&zip, size));
        with_osv(&scratch, "bomb.zip")
    };
    import(1 << 30).exits(2).complains("limit of 256 MiB");
    import(10).exits(2).complains("more than it declares");
}

fn judge(engine: &str, version: &str) -> Output {
    Scratch::new().run(&["advisories", engine, "--version", version, "--format", "json"])
}

/// What `advisories` prints for runc, with one record of ours that `edit` has changed.
fn with_record(version: &str, format: &str, edit: impl FnOnce(&mut Value)) -> Output {
    let (scratch, mut record) = (Scratch::new(), osv_record("TEST-1", "").parse().unwrap());
    edit(&mut record);
    scratch.write("one.json", record.to_string());
    let args =
        ["advisories", "runc", "--version", version, "--osv", "one.json", "--format", format];
    scratch.run(&args).exits(0)
}

fn imported(output: &Output) -> Value {
    let answer = output.json();
    let found = answer["advisories"].as_array().unwrap().iter().find(|it| it["id"] == "TEST-1");
    found.cloned().unwrap_or_default()
}

fn the_version_of_something_else_is_refused() {
    judge("runc", "runc version spec: 1.0.1").exits(2).complains("is not a version");
    judge("runc", "crun version 1.8.1").exits(2).complains("`crun` is not runc");
}

fn a_build_from_before_a_release_is_not_judged_as_that_release() {
    for (version, id) in [
        ("1.0.0-56.rc5.dev.git2abd837.el8", "CVE-2019-5736"),
        ("v1.1.12-0.20240101000000-0123456789ab", "CVE-2024-21626"),
    ] {
        assert!(affected(&judge("runc", version).exits(0).json()).contains(&id), "{version}");
    }
    judge("runc", "1.1.12-beta.1").exits(2);
}

fn a_range_may_end_at_a_commit() {
    for (version, is_affected) in [("1.2.0-rc.1", true), ("1.2.0-rc.2", false)] {
        let output = with_record(version, "json", |record| {
            record["affected"][0]["ranges"][0]["events"][1]["fixed"] =
                "1.2.0-rc.1.0.20240517111452-0123456789ab".into();
        });
        assert_eq!(imported(&output)["affected"], is_affected);
    }
}

fn an_undated_record_is_as_old_as_its_id() {
    for (alias, is_recent) in [("CVE-2016-0001", false), ("CVE-2099-0001", true)] {
        let output = with_record("1.5.3", "json", |record| {
            (record["published"], record["aliases"]) =
                (json!("0001-01-01T00:00:00Z"), json!([alias]));
        });
        assert_eq!(
            [&imported(&output)["in_history"], &imported(&output)["open"]],
            [is_recent, true]
        );
    }
}

fn only_upstreams_ecosystems_count() {
    let output = with_record("1.5.3", "json", |record| {
        record["affected"][0]["package"] = json!({"ecosystem": "MinimOS", "name": "runc"});
    });
    assert_eq!((imported(&output), &output.json()["osv"]["unrelated"]), (Value::Null, &json!(1)));
}

fn a_range_of_commits_with_no_fix_is_unknown_past_its_tags() {
    let by_commits = |record: &mut Value| {
        let repo = "https://github.com/opencontainers/runc";
        let range = json!({"type": "GIT", "repo": repo, "events": [{"introduced": "0123abcd"}]});
        record["affected"] = json!([{"ranges": [range], "versions": ["v1.5.0", "v1.5.1"]}]);
    };
    for (version, verdict) in
        [("1.4.4", json!(false)), ("1.5.1", json!(true)), ("1.5.3", Value::Null)]
    {
        assert_eq!(
            imported(&with_record(version, "json", by_commits)).get("affected"),
            Some(&verdict)
        );
    }
    with_record("1.5.3", "text", by_commits).prints("none known; unknown for 1 advisory");
}

fn records_of_which_none_can_be_read_are_an_error() {
    let scratch = Scratch::new();
    for text in ["", "[]", "{\"id\": ", "<html>"] {
        scratch.write("only.json", text);
        with_osv(&scratch, "only.json").exits(2).complains("no OSV record could be read");
    }
}

fn old_versions_get_no_all_clear() {
    for (engine, version, ids) in [
        ("runc", "1.0.0-rc93", &["CVE-2021-30465", "CVE-2021-43784", "CVE-2022-29162"][..]),
        ("runc", "1.0.0-rc9", &["CVE-2019-19921"]),
        ("cloud-hypervisor", "31.0", &["CVE-2023-30612"]),
        ("firecracker", "0.19.0", &["CVE-2019-18960"]),
    ] {
        let answer = judge(engine, version).exits(0).json();
        assert!(ids.iter().all(|id| affected(&answer).contains(id)), "{engine} {version}");
    }
    let args = ["advisories", "cloud-hypervisor", "--version", "20.0", "--as-of", "2024-01-01"];
    Scratch::new()
        .run(&args)
        .exits(0)
        .prints("none known; there may be more: the catalog starts at 2023");
}
