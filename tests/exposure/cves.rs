//! `cves`, on records of our own making and a real recording.

use std::fs;

use serde_json::{Value, json};

use super::commands::recorded;
use crate::support::{
    Output, Scratch, Trial,
    archive::{declaring, zipped},
    fixtures::with_fixtures,
};

pub fn tests() -> Vec<Trial> {
    trials![
        each_cve_gets_its_tier_in_every_format,
        every_packing_of_a_feed_reads_alike,
        bad_records_are_named_and_the_rest_go_on,
        a_stale_feed_is_the_first_thing_said,
        an_old_feed_is_stale_even_for_an_older_kernel,
        a_distributions_fixes_count_up_to_the_package_that_runs,
        a_fix_that_was_reverted_does_not_count,
        a_feed_that_is_cut_between_two_records_is_refused,
        openvex_is_never_empty_and_names_the_build_that_has_a_fix,
        kvms_features_are_gated_for_a_vm_that_lacks_them,
        known_exploited_cves_come_first_and_a_page_has_all_with_links,
        diff_names_the_cves_that_went_out_of_reach,
        bad_input_names_its_fix,
    ]
}

/// A fault in `file` from 5.10, fixed in 6.1.180 and in 6.9.
pub fn record(number: u32, file: &str) -> Value {
    let block = |default: &str, versions: Value| json!({"product": "Linux", "vendor": "Linux", "defaultStatus": default, "programFiles": [file], "versions": versions});
    let commits = json!([{"version": "a".repeat(40), "lessThan": "b".repeat(40), "status": "affected", "versionType": "git"}]);
    let versions = json!([
        {"version": "5.10", "status": "affected"},
        {"version": "0", "lessThan": "5.10", "status": "unaffected", "versionType": "semver"},
        {"version": "6.1.180", "lessThanOrEqual": "6.1.*", "status": "unaffected", "versionType": "semver"},
        {"version": "6.9", "lessThanOrEqual": "*", "status": "unaffected", "versionType": "original_commit_for_fix"},
    ]);
    json!({
        "cveMetadata": {"cveId": format!("CVE-2099-{number}"), "state": "PUBLISHED", "assignerOrgId": "f4215fc3-5b6b-47ff-a258-f7189bd81038"},
        "containers": {"cna": {"title": format!("A made-up fault in {file}"), "affected": [block("unaffected", commits), block("affected", versions)]}},
    })
}

/// Writes one record for each file, numbered from 1000.
pub fn feed(scratch: &Scratch, files: &[&str]) {
    for (number, file) in (1000..).zip(files) {
        scratch.write(
            &format!("feed/published/2099/CVE-2099-{number}.json"),
            record(number, file).to_string(),
        );
    }
}

pub fn cves(scratch: &Scratch, recording: &str, flags: &[&str]) -> Output {
    let has = |flag| flags.contains(&flag);
    let feed = ["--feed", "feed"].into_iter().filter(|_| !has("--feed"));
    let version = ["--kernel-version", "6.1.176"].into_iter().filter(|_| !has("--kernel-version"));
    scratch.run(&Vec::from_iter(
        ["cves", recording].into_iter().chain(feed).chain(version).chain(flags.iter().copied()),
    ))
}

pub fn column(output: &Output, key: &str) -> Vec<String> {
    output.json()["cves"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[key].as_str().unwrap_or("-").to_owned())
        .collect()
}

fn each_cve_gets_its_tier_in_every_format() {
    let scratch = recorded("splice");
    feed(
        &scratch,
        &["io_uring/rsrc.c", "net/packet/af_packet.c", "mm/vma.c", "virt/kvm/kvm_main.c"],
    );
    let json = cves(&scratch, "runc.obs", &["--format", "json"]).exits(0);
    assert_eq!(column(&json, "gate"), ["io_uring", "af_packet", "-", "kvm"]);
    assert_eq!([0, 2].map(|at| column(&json, "tier")[at].clone()), ["gated", "open"]);
    assert_eq!(column(&json, "fixed_in"), ["6.1.180"; 4]);
    assert_eq!(
        [&json.json()["kernel"]["version"], &json.json()["feed"]["stale"]],
        [&json!("6.1.176"), &json!(false)]
    );
    cves(&scratch, "runc.obs", &[])
        .exits(0)
        .prints("at most 4 open CVEs")
        .prints("1  drop CAP_NET_RAW");

    let vex = cves(&scratch, "runc.obs", &["--format", "openvex"]).exits(0).json();
    let statuses = vex["statements"].as_array().unwrap().iter().map(|it| &it["status"]);
    assert_eq!(Vec::from_iter(statuses), ["affected"; 4], "a gate never makes a CVE not affected");

    let one = |id| cves(&scratch, "runc.obs", &["--id", id]);
    one("cve-2099-1000").exits(0).prints("seccomp refuses io_uring_setup");
    one("CVE-2099-1001").exits(1).prints("drop CAP_NET_RAW");
    one("CVE-2099-7777").exits(3).prints("nothing is known of it");
    cves(&scratch, "runc.obs", &["--id", "CVE-2099-1001", "--kernel-version", "6.1.180"])
        .exits(0)
        .prints("is not open");
}

fn every_packing_of_a_feed_reads_alike() {
    let scratch = with_fixtures();
    let text = format!("\u{feff}{:#}", record(1000, "mm/gup.c")).replace('\n', "\r\n");
    scratch.write("feed/published/CVE-2099-1000.JSON", &text);
    for (flags, name) in [("-cf", "feed.tar"), ("-czf", "feed.tgz")] {
        Output::of(scratch.program("tar").args([flags, name, "feed"])).exits(0);
    }
    let tar = fs::read(scratch.path("feed.tar")).unwrap();
    scratch.write("feed.tar.zst", zstd::encode_all(&tar[..], 1).unwrap());
    let zip = zipped(&[
        ("cves/2099/1xxx/CVE-2099-1000.json", text.as_bytes()),
        ("cves/deltaLog.json", b"[]"),
    ]);
    scratch.write("daily.zip", zipped(&[("cves.zip", &zip)]));
    for path in [
        "feed",
        "feed.tar",
        "feed.tgz",
        "feed.tar.zst",
        "daily.zip",
        "feed/published/CVE-2099-1000.JSON",
    ] {
        let output = cves(&scratch, "format-1.obs", &["--feed", path, "--format", "json"]).exits(0);
        assert_eq!(
            (column(&output, "id"), &*output.stderr),
            (vec!["CVE-2099-1000".to_owned()], ""),
            "{path}"
        );
    }

    let packed = fs::read(scratch.path("feed.tgz")).unwrap();
    scratch.write("cut.tgz", &packed[..packed.len() - 6]);
    cves(&scratch, "format-1.obs", &["--feed", "cut.tgz"]).exits(2).complains("cut.tgz");
    scratch.write("bomb.zip", declaring(&zip, 1 << 30));
    cves(&scratch, "format-1.obs", &["--feed", "bomb.zip"])
        .exits(2)
        .complains("200 times its size");
}

fn bad_records_are_named_and_the_rest_go_on() {
    let scratch = with_fixtures();
    let edited =
        |number, from: &str, to: &str| record(number, "mm/gup.c").to_string().replace(from, to);
    scratch.write("feed/a.json", edited(1000, "A made-up", "\\u001b[2J <b>|@all"));
    scratch.write("feed/of-2024.json", edited(1001, "cveId", "cveID").replace("semver", "custom"));
    scratch.write("feed/rejected/2099/b.json", edited(1002, "", ""));
    scratch.write("feed/c.json", edited(1003, "PUBLISHED", "REJECTED"));
    scratch.write("feed/testing/d.json", edited(1004, "", ""));
    scratch
        .write("feed/foreign.json", edited(1005, "f4215fc3", "00000000").replace("Linux", "Other"));
    scratch.write("feed/odd.json", edited(1006, "6.1.180", "soon"));
    scratch.write("feed/cut.json", &edited(1007, "", "")[..99]);
    scratch.write("feed/four.json", r#"{"CVE_data_meta": {"ID": "CVE-2099-1008"}}"#);
    scratch.write("feed/deep.json", "[".repeat(100_000));
    let output = cves(&scratch, "format-1.obs", &["--format", "json"]).exits(0);
    assert_eq!(column(&output, "id"), ["CVE-2099-1000", "CVE-2099-1001"]);
    let names = [
        "odd.json",
        "cut.json",
        "four.json: it is in the old format",
        "deep.json",
        "CVE-2099-1002, CVE-2099-1003",
    ];
    names.into_iter().fold(output, Output::complains);
    cves(&scratch, "format-1.obs", &[])
        .prints(r"\x1b[2J <b>|@all")
        .prints("4 files of the feed could not be read");
    cves(&scratch, "format-1.obs", &["--format", "markdown"]).prints(r"`<b>\|@all`");
}

fn an_old_feed_is_stale_even_for_an_older_kernel() {
    let scratch = with_fixtures();
    let old = record(1000, "mm/mmap.c").to_string().replace("2099", "2024");
    scratch.write("feed/CVE-2024-1000.json", old);
    let words = "cves format-1.obs --feed feed --kernel-version 6.8.12 --fail-if-stale";
    scratch.run(&Vec::from_iter(words.split(' '))).exits(3).prints("from about May 2024");
}

fn a_stale_feed_is_the_first_thing_said() {
    let scratch = with_fixtures();
    feed(&scratch, &["mm/gup.c"]);
    for version in ["6.1.181", "6.10"] {
        let with = |flags: &[&str]| {
            cves(&scratch, "format-1.obs", &[&["--kernel-version", version], flags].concat())
        };
        assert!(with(&[]).exits(0).stdout.starts_with("The feed is stale"));
        assert_eq!(
            with(&["--format", "json", "--fail-if-stale"]).exits(3).json()["feed"]["stale"],
            true
        );
    }
    cves(&scratch, "format-1.obs", &["--fail-if-stale"]).exits(0);
}

/// A copy of the old fixture, as if it had been made on this kernel today.
pub fn on_kernel(scratch: &Scratch, release: &str, kernel: Value) {
    let old = fs::read_to_string(scratch.path("format-1.obs")).unwrap();
    let (header, rest) = old.split_once('\n').unwrap();
    let mut header: Value = header.parse().unwrap();
    header["header"]["host"]["kernel"] = release.into();
    scratch.write("new.obs", format!("{header}\n{}\n{rest}", json!({"kernel": kernel})));
}

fn a_distributions_fixes_count_up_to_the_package_that_runs() {
    let scratch = with_fixtures();
    feed(&scratch, &["mm/a.c", "mm/b.c", "mm/c.c"]);
    on_kernel(
        &scratch,
        "6.1.0-999-amd64",
        json!({"version": "#1 SMP Debian 6.1.176-2 (2099-01-01)"}),
    );
    let entry =
        |version, id| format!("linux ({version}) stable; urgency=high\n\n  * A fix ({id})\n\n");
    scratch.write(
        "changelog",
        entry("6.1.176-3", "CVE-2099-1000") + &entry("6.1.176+2", "CVE-2099-1001"),
    );
    Output::of(scratch.program("gzip").arg("changelog")).exits(0);
    scratch.write("list.txt", "# CVE-2099-1000 is next\r\n\r\ncve-2099-1002\r\n");
    scratch.write("other", entry("6.1.177-1", "CVE-2099-1000"));
    let with = |flags: &[&str]| {
        scratch.run(&[&["cves", "new.obs", "--feed", "feed", "--format", "json"], flags].concat())
    };
    assert_eq!(
        (column(&with(&[]), "id").len(), &with(&[]).json()["upper_bound"]),
        (3, &json!(true))
    );
    assert_eq!(
        column(&with(&["--fixes", "changelog.gz"]), "id"),
        ["CVE-2099-1000", "CVE-2099-1002"]
    );
    assert_eq!(column(&with(&["--fixes", "list.txt"]), "id"), ["CVE-2099-1000", "CVE-2099-1001"]);
    with(&["--fixes", "other"]).exits(2).complains("no entry for 6.1.176-2");
}

fn a_fix_that_was_reverted_does_not_count() {
    let scratch = with_fixtures();
    feed(&scratch, &["mm/a.c", "mm/b.c", "mm/c.c"]);
    let changelog = "* Mon Aug 17 2099 6.1.176-4\n- Fix CVE-2099-1002 again\n\
                     * Sun Aug 16 2099 6.1.176-3\n- Revert the fix for CVE-2099-1002\n\
                     - Revert \"mm: a made-up fix\"\n  (CVE-2099-1000)\n- Fix CVE-2099-1001\n\
                     * Sat Aug 15 2099 6.1.176-2\n- Fix CVE-2099-1000 and CVE-2099-1002\n";
    scratch.write("changelog", changelog);
    let output = cves(&scratch, "format-1.obs", &["--fixes", "changelog", "--format", "json"]);
    assert_eq!(column(&output, "id"), ["CVE-2099-1000"]);
}

fn a_feed_that_is_cut_between_two_records_is_refused() {
    let scratch = with_fixtures();
    feed(&scratch, &["mm/a.c", "mm/b.c"]);
    Output::of(scratch.program("tar").args(["-b1", "-cf", "whole.tar", "feed"])).exits(0);
    let whole = fs::read(scratch.path("whole.tar")).unwrap();
    cves(&scratch, "format-1.obs", &["--feed", "whole.tar"]).exits(0).prints("2 open CVEs");
    // The last two blocks are empty, and one of them is enough to mark the end.
    for length in (512..whole.len() - 512).step_by(512) {
        scratch.write("cut.tar", &whole[..length]);
        cves(&scratch, "format-1.obs", &["--feed", "cut.tar"]).exits(2);
    }
}

fn openvex_is_never_empty_and_names_the_build_that_has_a_fix() {
    let scratch = with_fixtures();
    feed(&scratch, &["mm/a.c"]);
    let none =
        cves(&scratch, "format-1.obs", &["--format", "openvex", "--kernel-version", "6.1.180"]);
    assert_eq!(none.exits(0).complains("no CVE is open").stdout, "");
    scratch.write("fixes", "CVE-2099-1000");
    let fixed = cves(&scratch, "format-1.obs", &["--format", "openvex", "--fixes", "fixes"]).json();
    let release = scratch.open("format-1.obs").header.host.kernel.replace('+', "%2B");
    assert_eq!(
        fixed["statements"][0]["products"][0]["@id"],
        format!("pkg:generic/linux@6.1.176?release={release}")
    );
}

fn bad_input_names_its_fix() {
    let scratch = with_fixtures();
    scratch.run(&["cves", "format-1.obs"]).exits(2).complains("git clone");
    scratch.write("feed/README", "");
    cves(&scratch, "format-1.obs", &[]).exits(2).complains("no usable record");
    feed(&scratch, &["mm/gup.c"]);
    on_kernel(&scratch, "6.1.0-999-amd64", json!({"version": "#1 SMP"}));
    scratch.run(&["cves", "new.obs", "--feed", "feed"]).exits(2).complains("--kernel-version");
    cves(&scratch, "new.obs", &["--kernel-version", "six"]).exits(2).complains("as in 6.1.176");
    cves(&scratch, "new.obs", &["--id", "2099-1000"]).exits(2).complains("write it as CVE-");
    cves(&scratch, "new.obs", &["--map", "new.obs"]).exits(2).complains("is not a map");
    let two = ["cves", "new.obs", "firecracker.obs.zst", "--feed", "feed"];
    scratch.run(&two).exits(2).complains("different kernels");
}

fn kvms_features_are_gated_for_a_vm_that_lacks_them() {
    let scratch = Scratch::new();
    feed(
        &scratch,
        &[
            "arch/x86/kvm/x86.c",
            "arch/x86/kvm/vmx/nested.c",
            "arch/x86/kvm/svm/sev.c",
            "arch/x86/kvm/vmx/tdx.c",
        ],
    );
    let text =
        zstd::decode_all(&include_bytes!("../fixtures/vms/firecracker.obs.zst")[..]).unwrap();
    for (setting, nested) in [
        ("nested_kvm=false", "gated"),
        ("nested_kvm=true ", "unknown"),
        ("nested_kvm=true", "open"),
    ] {
        scratch
            .write("vm.obs", String::from_utf8_lossy(&text).replace("nested_kvm=false", setting));
        let json = cves(&scratch, "vm.obs", &["--format", "json"]).exits(0);
        assert_eq!(column(&json, "tier"), ["open", nested, "gated", "gated"], "{setting}");
        assert_eq!(json.stdout.contains("turn nesting off"), nested != "gated");
    }
    feed(&scratch, &["arch/x86/kvm/x86.c", "mm/vma.c"]);
    cves(&scratch, "vm.obs", &[]).prints("Within reach: 1 of").prints("(1 more after a takeover)");
}

fn known_exploited_cves_come_first_and_a_page_has_all_with_links() {
    let scratch = recorded("splice");
    feed(&scratch, &[&["mm/vma.c"; 30][..], &["io_uring/rsrc.c"]].concat());
    let mut marked = record(1020, "mm/vma.c");
    marked["containers"]["adp"] = json!([{"metrics": [{"other": {"type": "kev", "content": {}}}]}]);
    scratch.write("feed/published/2099/CVE-2099-1020.json", marked.to_string());
    scratch.write(
        "kev.json",
        json!({"vulnerabilities": [{"cveID": "CVE-2099-1025", "notes": "CVE-2099-1001"}]})
            .to_string(),
    );
    scratch.write("kev.csv", "\u{feff}cveID,notes\r\n\"CVE-2099-1025\",\"like CVE-2099-1001\"\r\n");
    for list in ["kev.json", "kev.csv"] {
        cves(&scratch, "runc.obs", &["--kev", list])
            .prints("within reach: CVE-2099-1020, CVE-2099-1025.");
    }
    cves(&scratch, "runc.obs", &["--kev", "feed/published/2099/CVE-2099-1000.json"])
        .exits(2)
        .complains("lists no CVE");
    for format in ["markdown", "html"] {
        let page = cves(&scratch, "runc.obs", &["--format", format]).exits(0).stdout;
        assert!((1000..1031).all(|it| page.contains(&format!("https://www.cve.org/CVERecord?id=CVE-2099-{it}"))));
    }
}

fn diff_names_the_cves_that_went_out_of_reach() {
    let scratch = Scratch::new();
    feed(&scratch, &["ipc/msg.c", "mm/vma.c", "io_uring/rsrc.c"]);
    scratch.run(&["run", "idle", "--runtime=runc", "-o", "before"]).exits(0);
    scratch.run(&["export", "before/runc.obs", "--close=unused", "-o", "closed.json"]).exits(0);
    scratch
        .run(&["run", "idle", "--runtime=runc", "--profile=closed.json", "-o", "after"])
        .exits(0);
    let diff =
        ["diff", "before/runc.obs", "after/runc.obs", "--feed=feed", "--kernel-version=6.1.176"];
    let json = scratch.run(&[&diff[..], &["--format=json"]].concat()).exits(1).json();
    assert_eq!(json["cves"], json!({"out_of_reach": ["CVE-2099-1000"], "within_reach": []}));
    scratch.run(&diff).prints("CVE-2099-1000").prints("1 went out of reach");
    cves(&scratch, "before/runc.obs", &["after/runc.obs"])
        .prints("2 of sandbox before/runc.obs")
        .prints("after/runc.obs  before/runc.obs");
}
