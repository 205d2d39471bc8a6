//! The rules of versions and tiers, on made-up records and sandboxes.

use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::{
    analysis::exposure::tests::{Made, NO_USERNS},
    files::recording::{Record, Trailer},
    model::{Presence, Row},
};

static NO_FILES: std::collections::BTreeMap<crate::model::RunId, crate::model::Text> =
    std::collections::BTreeMap::new();

fn version(text: &str) -> KernelVersion {
    text.parse().unwrap()
}

/// `FROM<TO` is affected, `FROM..` is a fix on that branch, and `FROM...` is the fix in mainline.
fn block(default: &str, ranges: &[&str], files: &[&str]) -> Value {
    let entry = |range: &&str| match (range.split_once('<'), range.trim_end_matches('.')) {
        (Some(("0", to)), _) if default == "affected" => {
            json!({"version": "0", "lessThan": to, "status": "unaffected"})
        }
        (Some((from, to)), _) => json!({"version": from, "lessThan": to, "status": "affected"}),
        (None, from) if range.ends_with("...") => {
            json!({"version": from, "lessThanOrEqual": "*", "status": "unaffected"})
        }
        (None, from) => {
            let end = format!("{}.*", from.rsplit_once('.').unwrap().0);
            json!({"version": from, "lessThanOrEqual": end, "status": "unaffected"})
        }
    };
    let commits = json!({"version": "123456789012", "lessThan": "abcdef012345", "status": "affected", "versionType": "git"});
    let versions = Vec::from_iter([commits].into_iter().chain(ranges.iter().map(entry)));
    json!({"product": "Linux", "defaultStatus": default, "programFiles": files, "versions": versions})
}

fn feed(records: impl IntoIterator<Item = [Value; 2]>) -> Feed {
    let mut feed = Feed::default();
    for (number, blocks) in (1000..).zip(records) {
        let record = json!({"cveMetadata": {"cveId": format!("CVE-2099-{number}")}, "containers": {"cna": {"affected": blocks}}});
        feed.add(Path::new("record.json"), Ok(record.to_string().as_bytes()));
    }
    feed.finish();
    assert_eq!(feed.broken, Vec::<Text>::new());
    feed
}

#[test]
fn each_shape_of_record_is_open_in_just_its_versions() {
    let cases: [(&[&str], &str, &[&str], &str); 5] = [
        (
            &[],
            "affected",
            &["0<5.10", "6.1.78..", "6.8..."],
            "-5.9.16 +5.10 +6.1.77 -6.1.78 +6.2 +6.8-rc4 -6.8",
        ),
        // The fault was backported, which only the first block says.
        (
            &["6.1.43<6.1.78"],
            "affected",
            &["0<6.5", "6.1.78..", "6.8..."],
            "-6.1.42 +6.1.50 -6.1.78 -6.4 +6.5",
        ),
        // The first block has a range from 0 for every branch, and the fix on one's own must win.
        (
            &["0<6.1.93", "0<6.6.33"],
            "affected",
            &["6.1.93..", "6.6.33..", "6.10..."],
            "+6.1.92 -6.1.93 +6.6.32 -6.10",
        ),
        (&["6.6.5<6.6.9"], "unaffected", &[], "-6.1.9 +6.6.5 -6.6.9 -6.12"),
        (&[], "affected", &["0<6.2", "6.6.9.."], "-6.1.200 +6.2 -6.6.10 +7.2"),
    ];
    for (first, default, second, edges) in cases {
        let feed = feed([[block("unaffected", first, &[]), block(default, second, &[])]]);
        for edge in edges.split(' ') {
            assert_eq!(
                feed.cves[0].is_open_in(version(&edge[1..])),
                edge.starts_with('+'),
                "{edge} of {edges}"
            );
        }
    }
}

fn about(files: &[&str]) -> Feed {
    feed(files.iter().map(|files| {
        let files = Vec::from_iter(files.split_whitespace());
        [block("unaffected", &[], &files), block("affected", &["6.1.180..", "6.9..."], &files)]
    }))
}

fn footprint(made: &Made) -> Footprint {
    let mut run = made.run();
    run.fold(Record::Trailer(Trailer::default())).unwrap();
    run.into()
}

fn tiers(made: &Made, map: Option<&KernelMap>, files: &[&str]) -> Vec<Tier> {
    let (footprint, feed, ids) = (&footprint(made), &about(files), &BTreeSet::new());
    let inputs = Inputs {
        footprint,
        version: version("6.1.100"),
        feed,
        fixes: None,
        map,
        ids,
        files: &NO_FILES,
    };
    Triage::new(inputs).unwrap().sandboxes[0].findings.iter().map(|it| it.tier).collect()
}

#[test]
fn every_rule_names_real_interfaces_and_no_path_twice() {
    let mut seen = BTreeSet::new();
    for rule in paths::rules() {
        assert!(
            rule.interfaces.iter().all(|name| Interface::all().iter().any(|it| it.name == *name))
        );
        assert!(rule.paths.iter().all(|path| seen.insert(path)), "{:?}", rule.paths);
    }
}

#[test]
fn the_closest_file_decides_and_an_unknown_one_is_open() {
    let made = Made::new(&["io_uring_setup", "bpf"], &[]);
    let files = [
        "io_uring/rsrc.c",
        "io_uring/rsrc.c include/linux/sched.h",
        "io_uring/rsrc.c mm/gup.c",
        "kernel/bpf/core.c",
        "newfolder/thing.c",
        "io_uring/../mm/gup.c",
        "",
    ];
    let [gated, open] = [Tier::Gated, Tier::Open];
    assert_eq!(tiers(&made, None, &files), [gated, gated, open, open, open, open, open]);
}

#[test]
fn what_needs_cap_net_admin_is_gated_only_without_it_and_without_user_namespaces() {
    let files = [
        "net/netfilter/nft_set_rbtree.c",
        "net/sched/sch_qfq.c",
        "net/xfrm/xfrm_state.c",
        "drivers/net/bonding/bond_main.c",
    ];
    assert_eq!(tiers(&Made::new(&NO_USERNS, &[]), None, &files), [Tier::Gated; 4]);
    assert_eq!(tiers(&Made::new(&NO_USERNS, &["CAP_NET_ADMIN"]), None, &files), [Tier::Open; 4]);
    assert_eq!(tiers(&Made::new(&[], &[]), None, &files), [Tier::Open; 4]);
}

#[test]
fn the_hosts_own_file_systems_and_drivers_are_not_assumed_closed() {
    let made =
        Made::new(&NO_USERNS, &[]).with_kernel(|it| it.file_systems = ["ext4".into()].into());
    let files =
        ["fs/ext4/inode.c", "fs/xfs/xfs_inode.c", "drivers/nvme/host/pci.c", "sound/core/pcm.c"];
    assert_eq!(tiers(&made, None, &files), [Tier::Open, Tier::Gated, Tier::Unknown, Tier::Gated]);
    let old = Made { kernel: None, gates: None, ..made };
    assert_eq!(tiers(&old, None, &files), [Tier::Unknown; 4]);
}

fn map(is_whole: bool) -> KernelMap {
    let files = json!({
        "drivers/iommu/amd/iommu_v2.c": [], "kernel/events/core.c": [], "kernel/fork.c": [], "mm/memory.c": [],
        "mm/mmap.c": [], "net/tls/tls_sw.c": ["tls"],
    });
    let summary = json!({"kernel_map": 1, "build_id": "aa", "is_whole": is_whole, "modules": 1, "files": files, "not_built": ["mm/nommu.c"]});
    let functions = "do_fault  0\nperf_event_fork  1\ndo_fault  3\nhandle_mm_fault  3\n";
    KernelMap::parse(format!("{summary}\n{functions}")).unwrap()
}

fn mapped() -> Made {
    Made::new(&["perf_event_open"], &[]).with_kernel(|kernel| kernel.build_id = Some("aa".into()))
}

#[test]
fn a_file_that_the_map_lacks_is_not_built_only_with_proof() {
    let files =
        ["mm/vma.c", "mm/nommu.c", "fs/ntfs3/inode.c", "net/tls/tls_new.c", "net/tls/tls_sw.c"];
    let expected = [Tier::Open, Tier::NotBuilt, Tier::NotBuilt, Tier::Open, Tier::Loadable];
    assert_eq!(tiers(&mapped(), Some(&map(true)), &files), expected);
    assert!(!tiers(&mapped(), Some(&map(false)), &files).contains(&Tier::NotBuilt));
    let locked = mapped().with_kernel(|kernel| kernel.modules.disabled = true);
    assert_eq!(tiers(&locked, Some(&map(true)), &files[4..]), [Tier::Gated]);
    let loadable = mapped().with_kernel(|it| _ = it.code.insert("tls".into(), Presence::Loadable));
    assert_eq!(tiers(&loadable, None, &files[4..]), [Tier::Loadable]);
}

#[test]
fn entry_overrides_a_gate_and_a_shared_name_does_not_spread_it() {
    let entering = |names: &[&str]| {
        let rows = names.iter().map(|name| Row::new("guest", Surface::Kfunc, name)).collect();
        let files =
            ["kernel/events/core.c", "mm/memory.c", "drivers/iommu/amd/iommu_v2.c", "mm/mmap.c"];
        let tiers = tiers(&Made { rows, ..mapped() }, Some(&map(true)), &files);
        Vec::from_iter(tiers.into_iter().map(|tier| tier == Tier::Entered))
    };
    assert_eq!(
        entering(&["perf_event_fork", "do_fault", "handle_mm_fault"]),
        [true, true, false, false]
    );
    assert_eq!(entering(&["do_fault"]), [false, true, true, false]);
}

#[test]
fn a_change_is_credited_with_what_it_closes() {
    let feed =
        &about(&["net/netfilter/nft_ct.c", "net/sched/sch_qfq.c", "net/sched/sch_api.c mm/gup.c"]);
    let (footprint, ids) = (&footprint(&Made::new(&[], &[])), &BTreeSet::new());
    let inputs = Inputs {
        footprint,
        version: version("6.1.100"),
        feed,
        fixes: None,
        map: None,
        ids,
        files: &NO_FILES,
    };
    let triage = Triage::new(inputs).unwrap();
    let (fix, closed) = &triage.sandboxes[0].closings[0];
    assert!(fix.words().contains("CLONE_NEWUSER") && *closed == 2, "{fix} {closed}");
}
