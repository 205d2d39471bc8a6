//! Looks up a user in the guest's own /etc/passwd and /etc/group, as a container engine does.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result};
use observatory_common::protocol::Identity;

use super::Plan;
use crate::run::root_path::resolve;

const MAX_TABLE_BYTES: u64 = 4 << 20;

/// The user of the guest's commands, if the scenario or its image names one.
pub(crate) fn identity(plan: &Plan) -> Result<Option<Identity>> {
    let root = plan.scenario.rootfs.as_deref();
    let named = plan.scenario.process.user.as_deref();
    named.map(|name| Ok(look_up(root, name)?.0)).transpose()
}

/// The ids and the home folder of `USER` or `USER:GROUP`. A number needs no entry.
pub(crate) fn look_up(
    root: Option<&Path>,
    user_and_group: &str,
) -> Result<(Identity, Option<String>)> {
    let (users, groups) = (table(root, "/etc/passwd"), table(root, "/etc/group"));
    let (user, group) = user_and_group.split_once(':').unwrap_or((user_and_group, ""));
    let entry = find(&users, user);
    let uid = id(entry, user).with_context(|| {
        format!("the guest's /etc/passwd has no user `{user}`; name one that it has, or a number")
    })?;
    let home = entry.and_then(|fields| fields.get(5)).filter(|home| !home.is_empty()).cloned();
    if !group.is_empty() {
        let gid = id(find(&groups, group), group).with_context(|| {
            format!(
                "the guest's /etc/group has no group `{group}`; name one that it has, or a number"
            )
        })?;
        return Ok((Identity { uid, gid, groups: vec![gid] }, home));
    }
    let gid = entry.and_then(|fields| fields[3].parse().ok()).unwrap_or(0);
    let is_member = |fields: &&Vec<String>| {
        entry.is_some_and(|user| fields[3].split(',').any(|member| member == user[0]))
    };
    let others = groups.iter().filter(is_member).filter_map(|fields| fields[2].parse().ok());
    let groups = [gid].into_iter().chain(others.filter(|&other| other != gid)).collect();
    Ok((Identity { uid, gid, groups }, home))
}

/// The lines that have at least four fields. Both files have the name first, and the id third.
fn table(root: Option<&Path>, path: &str) -> Vec<Vec<String>> {
    let mut bytes = Vec::new();
    let file = root.and_then(|root| resolve(root, path.as_ref()).ok()).map(|found| found.path);
    // Opening a FIFO or a device could wait for ever.
    if let Some(file) = file.filter(|file| file.is_file()).and_then(|file| File::open(file).ok()) {
        let _ = file.take(MAX_TABLE_BYTES).read_to_end(&mut bytes);
    }
    let fields = |line: &str| Vec::from_iter(line.split(':').map(String::from));
    String::from_utf8_lossy(&bytes).lines().map(fields).filter(|it| it.len() >= 4).collect()
}

fn find<'a>(table: &'a [Vec<String>], name_or_id: &str) -> Option<&'a Vec<String>> {
    let column = if name_or_id.parse::<u32>().is_ok() { 2 } else { 0 };
    table.iter().find(|fields| fields[column] == name_or_id)
}

fn id(entry: Option<&Vec<String>>, name_or_id: &str) -> Option<u32> {
    let number = entry.map_or(name_or_id, |fields| &fields[2]).parse().ok();
    // To the kernel, the highest id means "leave it as it is".
    number.filter(|&id| id != u32::MAX).or((name_or_id == "root").then_some(0))
}
