//! Holds the catalog's data to edges and figures that were worked out apart from it.

use serde_json::{Value, json};

use crate::*;

fn catalog() -> Catalog {
    Catalog::load(None).unwrap()
}

fn assess(catalog: &Catalog, engine: &str, version: &str, as_of: &str) -> Assessment {
    let engine = catalog.engine(engine).unwrap();
    let subject = Subject::parse(version, Origin::Given, engine).unwrap();
    Assessment::new(engine, Some(&subject), as_of.parse().unwrap())
}

fn product(name: &str, as_of: &str) -> Assessment {
    let (catalog, product) = (catalog(), Product::load(name).unwrap());
    let engine = catalog.engine(&product.engine).unwrap();
    Assessment::of_product(&product, engine, as_of.parse().unwrap()).unwrap()
}

fn status<'a>(assessment: &'a Assessment, id: &str) -> &'a AdvisoryStatus {
    assessment.advisories.iter().find(|status| status.advisory.is_called(id)).unwrap()
}

/// Each advisory, then versions on both sides of every edge: `+` is affected, `-` is not.
const EDGES: &str = "
CVE-2019-18960 -0.17.0 +0.18.0 -0.18.1 +0.19.0 -0.19.1
CVE-2020-16843 -0.19.1 +0.20.0 -0.20.1 +0.21.1 -0.21.2
CVE-2020-27174 +0.19.0 +0.21.2 -0.21.3 +0.22.0 -0.22.1
CVE-2023-30612 -29.0 +30.0 -30.1 +31.0 -31.1
CVE-2016-3697 +0.0.9 -0.1.0
CVE-2016-9962 +1.0.0-rc2 -1.0.0-rc3
CVE-2019-16884 +1.0.0-rc8 -1.0.0-rc9
CVE-2019-19921 +1.0.0-rc9 -1.0.0-rc10
GHSA-g54h-m393-cpwq +1.0.0-rc90 -1.0.0-rc91
CVE-2021-30465 +1.0.0-rc93 +1.0.0-rc94 -1.0.0-rc95
CVE-2021-43784 +1.0.2 -1.0.3 -1.1.0
CVE-2022-29162 +1.1.1 -1.1.2
CVE-2026-1386 +0.1.0 +1.13.1 -1.13.2 +1.14.0 -1.14.1
CVE-2026-5747 -1.12.1 +1.13.0 +1.13.2 +1.14.3 -1.14.4 +1.15.0 -1.15.1
CVE-2026-122192 -0.22.9 +0.23.0 +1.16.1 -1.16.2 -1.17.0
CVE-2026-27211 -33.0 +34.0 +50.0 -50.1 -51.0
CVE-2026-45782 -20.2 +21.0 +50.2 +51.1 -51.2 -52.0
GHSA-3r3x-6hgg-2m38 +44.0 +52.0 +53.0 -53.1 +54.0 -54.1 -55.0
CVE-2023-7258 -20221017.0 +20221026.0 +20231120.0 -20231204.0
CVE-2024-10026 +20221219.0 +20231120.0 -20231204.0
CVE-2024-10603 +20221219.0 +20231106.0 -20231113.0
CVE-2025-2713 +20221219.0 +20240311.0 -20240325.0
CVE-2026-96812 +20221219.0 +20260817.0 -20260824.0
CVE-2026-95702 +20221219.0 +20260824.0 -20260831.0
CVE-2019-5736 +0.1.1 +1.0.0-rc6 -1.0.0-rc7 -1.0.0-rc10
CVE-2023-27561 -1.0.0-rc94 +1.0.0-rc95 +1.1.4 -1.1.5
CVE-2023-25809 +0.1.1 +1.1.4 -1.1.5
CVE-2023-28642 +0.1.1 +1.1.4 -1.1.5
CVE-2024-21626 -1.0.0-rc92 +1.0.0-rc93 +1.1.11 -1.1.12 -1.2.0-rc.1
CVE-2024-45310 +0.1.1 +1.1.13 -1.1.14 -1.1.15 +1.2.0-rc.1 +1.2.0-rc.2 -1.2.0-rc.3
CVE-2025-31133 +0.1.1 +1.2.7 -1.2.8 -1.2.9 +1.3.0-rc.1 +1.3.2 -1.3.3 -1.3.7 +1.4.0-rc.1 +1.4.0-rc.2 -1.4.0-rc.3
CVE-2025-52565 -1.0.0-rc2 +1.0.0-rc3 +1.2.7 -1.2.8 -1.2.9 +1.3.0-rc.1 +1.3.2 -1.3.3 -1.3.7 +1.4.0-rc.1 +1.4.0-rc.2 -1.4.0-rc.3
CVE-2025-52881 +0.1.1 +1.2.7 -1.2.8 -1.2.9 +1.3.0-rc.1 +1.3.2 -1.3.3 -1.3.7 +1.4.0-rc.1 +1.4.0-rc.2 -1.4.0-rc.3
CVE-2026-41579 +1.2.9 +1.3.5 -1.3.6 -1.3.7 +1.4.0-rc.1 +1.4.2 -1.4.3 -1.4.4 +1.5.0-rc.1 +1.5.0-rc.2 -1.5.0-rc.3
CVE-2026-119101 -1.0.3 +1.1.0 +1.3.6 -1.3.7 +1.4.0-rc.1 +1.4.3 -1.4.4 +1.5.0-rc.1 +1.5.2 -1.5.3 +1.6.0-rc.1 -1.6.0-rc.2
";

#[test]
fn every_range_holds_at_its_edges() {
    for engine in &catalog().engines {
        for advisory in &engine.advisories {
            let line =
                EDGES.lines().find_map(|line| line.strip_prefix(&format!("{} ", advisory.id)));
            for edge in line.unwrap_or_else(|| panic!("{} has no edges", advisory.id)).split(' ') {
                let version = Version::parse(&edge[1..], engine.versions).unwrap();
                assert_eq!(
                    advisory.affects(&version),
                    edge.starts_with('+'),
                    "{} {edge}",
                    advisory.id
                );
            }
        }
    }
}

#[test]
fn every_advisory_has_a_source_and_fixes_that_were_released() {
    for engine in &catalog().engines {
        for advisory in &engine.advisories {
            assert!(
                advisory.published.is_some() && !advisory.sources.is_empty(),
                "{}",
                advisory.id
            );
            for fix in &advisory.fixed {
                assert!(!advisory.affects(fix), "{} {fix}", advisory.id);
                assert!(
                    engine.releases.list.iter().any(|release| release.version == *fix),
                    "{fix}"
                );
            }
        }
    }
}

#[test]
fn arrakis_on_the_day_of_the_paper() {
    let arrakis = product("arrakis", "2026-05-21");
    let downstream = arrakis.downstream.unwrap();
    assert_eq!(arrakis.pin.unwrap().age_days, 471);
    assert_eq!((downstream.age_days, downstream.releases_behind), (Some(472), 12));
    assert_eq!((downstream.open, downstream.longest_open_days), (2, Some(90)));
    assert!(!downstream.behind_at_least);
}

#[test]
fn a_pin_is_that_of_its_day() {
    let version = |name, day| product(name, day).version.map(|version| version.to_string());
    assert_eq!(version("e2b", "2026-04-21").unwrap(), "v1.14.1");
    assert_eq!(version("e2b", "2026-05-21").unwrap(), "v1.12.1_210cbac");
    assert_eq!(version("daytona", "2026-05-25").unwrap(), "1.3.3");
    assert_eq!(version("gvisor", "2026-05-21").unwrap(), "release-20260520.0");
    assert_eq!(version("microsandbox", "2026-05-21"), None);
    assert_eq!(version("arrakis", "2025-02-03"), None);
}

#[test]
fn gvisor_fixes_first_and_libkrun_is_unmeasured() {
    let gvisor = product("gvisor", "2026-05-21");
    assert_eq!(status(&gvisor, "CVE-2025-2713").lag_days, Some(-365));
    assert_eq!((gvisor.upstream.median_lag_days, gvisor.history.total), (Some(-421), 3));
    assert!(!gvisor.unmeasured && product("microsandbox", "2026-05-21").unmeasured);
}

#[test]
fn the_fix_is_the_nearest_on_any_branch() {
    let fix = |engine, version, id| {
        let assessment = assess(&catalog(), engine, version, "2026-12-01");
        status(&assessment, id).fix.as_ref().unwrap().to_string()
    };
    assert_eq!(fix("runc", "1.3.1", "CVE-2025-31133"), "1.3.3");
    assert_eq!(fix("firecracker", "1.13.2", "CVE-2026-5747"), "1.14.4");
}

#[test]
fn debians_backport_is_affected_upstream_but_not_open() {
    let build = "runc version 1.1.5+ds1\ncommit: 1.1.5+ds1-1+deb12u1";
    let debian = assess(&catalog(), "runc", build, "2026-05-21");
    let leak = status(&debian, "CVE-2024-21626");
    assert_eq!((leak.affected, leak.backported, leak.open), (Some(true), true, false));
    assert!(status(&assess(&catalog(), "runc", "1.1.5", "2026-05-21"), "CVE-2024-21626").open);
}

fn record(id: &str, aliases: &[&str], events: Value) -> Value {
    json!({"id": id, "aliases": aliases, "modified": "2027-01-10T00:00:00Z",
           "published": "2027-01-05T00:00:00Z", "affected": [{
               "package": {"ecosystem": "Go", "name": "github.com/opencontainers/runc"},
               "ranges": [{"type": "SEMVER", "events": events}]}]})
}

fn imported(records: &[Value]) -> (Catalog, osv::Import) {
    let mut catalog = catalog();
    let import = osv::import_bytes(&mut catalog, "test", &serde_json::to_vec(records).unwrap());
    (catalog, import.unwrap())
}

fn open_ids(catalog: &Catalog, version: &str) -> Vec<String> {
    let assessment = assess(catalog, "runc", version, "2027-02-01");
    assessment.open().map(|status| status.advisory.id.to_string()).collect()
}

#[test]
fn osv_events_are_read_in_version_order() {
    let events = json!([{"introduced": "1.7.0-rc.1"}, {"last_affected": "1.7.2"},
                        {"fixed": "1.6.4"}, {"introduced": "1.6.1"}, {"introduced": "2.0.0"}]);
    let (catalog, _) = imported(&[record("TEST-1", &[], events)]);
    let versions = ["1.6.0", "1.6.1", "1.6.4", "1.7.0", "1.7.2", "1.7.3", "9.0.0"];
    assert_eq!(versions.map(|version| open_ids(&catalog, version).len()), [0, 1, 0, 1, 1, 0, 1]);
}

#[test]
fn a_chain_of_aliases_is_one_advisory() {
    let named = |id, aliases| record(id, aliases, json!([{"introduced": "1.6.0"}]));
    let (catalog, _) = imported(&[named("A", &["X"]), named("B", &["Y"]), named("C", &["x", "Y"])]);
    assert_eq!(open_ids(&catalog, "1.6.0").len(), 1);
}

#[test]
fn only_a_record_newer_than_the_catalog_widens_its_range() {
    let mut wider = record("TEST-1", &["CVE-2024-21626"], json!([{"introduced": "0"}]));
    assert_eq!(open_ids(&imported(&[wider.clone()]).0, "1.5.3"), ["CVE-2024-21626"]);
    wider["modified"] = json!("2024-01-31T00:00:00Z");
    let (catalog, import) = imported(&[wider]);
    assert_eq!((open_ids(&catalog, "1.5.3").len(), import.disagreements.len()), (0, 1));
}

#[test]
fn a_withdrawn_duplicate_takes_only_itself_away() {
    let live = record("TEST-1", &["CVE-2026-119101"], json!([{"introduced": "0"}]));
    let mut withdrawn = live.clone();
    withdrawn["withdrawn"] = json!("2027-01-11T00:00:00Z");
    let (catalog, _) = imported(&[live, withdrawn]);
    assert_eq!(open_ids(&catalog, "1.5.2"), ["CVE-2026-119101"]);
    assert!(open_ids(&catalog, "1.5.3").is_empty());
}

#[test]
fn a_distributions_record_does_not_speak_for_upstream() {
    let mut debian = record("TEST-1", &[], json!([{"introduced": "0"}]));
    debian["affected"][0]["package"] = json!({"ecosystem": "Debian:12", "name": "runc"});
    let (_, import) = imported(&[debian]);
    assert_eq!((import.added, import.unrelated), (0, 1));
}

#[test]
fn an_unreadable_path_is_escaped_in_the_error() {
    let mut catalog = Catalog::load(None).unwrap();
    let error = osv::import(&mut catalog, &["/no\x1bsuch"]).unwrap_err().to_string();
    assert!(error.contains(r"/no\x1bsuch"), "{error:?}");
}
