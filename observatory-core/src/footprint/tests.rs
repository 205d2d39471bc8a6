//! A recording made by a release must open, whole, in every later one. Never renew these files.

use super::*;

#[test]
fn format_1_opens_whole() {
    let file = include_bytes!("../../../tests/fixtures/format-1.obs");
    let footprint =
        Footprint::read(Reader::new(&file[..], 0, "format-1.obs".into()).unwrap()).unwrap();
    let run = footprint.runs().next().unwrap();
    assert!(footprint.is_complete() && run.sandbox().unwrap().runtime == "runc");
    // Every line but the header was understood: none was skipped as an unknown kind.
    assert_eq!(run.records(), str::from_utf8(file).unwrap().lines().count() as u64 - 1);
    assert_eq!(run.rows().map(|(_, count)| count).sum::<u64>(), 3481);
    let guest = run.confinement().find(|group| group.role.is_guest()).unwrap();
    assert!(run.stacks.contains_key(&guest.stack.unwrap()));
}
