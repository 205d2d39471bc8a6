//! Whether a task's cgroups let it open a device, found out without opening one.
//!
//! Cgroup v1 lists its rules. Cgroup v2 has BPF programs, which are read back and run here.

use std::{
    fs::{self, File},
    os::fd::AsFd,
    path::{Component, Path},
};

use super::devices::Device;
use crate::{
    bpf::device_programs,
    host::{cgroup, view},
};

/// `BPF_DEVCG_ACC_READ` and `BPF_DEVCG_ACC_WRITE`.
const ACCESSES: [u64; 2] = [2, 4];

pub(crate) struct DeviceCgroup {
    /// The text of v1's `devices.list`.
    list: Option<String>,
    /// The programs of v2, each of which must agree.
    programs: Vec<Vec<[u8; 8]>>,
}

impl DeviceCgroup {
    /// `None` if some of its rules cannot be read.
    pub(crate) fn of(tid: u32) -> Option<Self> {
        let (mounts, mut own) = (view::mounts()?, Self { list: None, programs: Vec::new() });
        for membership in cgroup::memberships(tid).ok()? {
            let path = Path::new("/").join(&membership.path);
            let is_outside = path.components().any(|it| it == Component::ParentDir);
            let folder = (mounts.iter().filter(|it| !is_outside && membership.is_under(it)))
                .find_map(|it| Some(view::path(&it.point).join(path.strip_prefix(&it.root).ok()?)));
            if membership.has_v1_controller("devices") {
                own.list = Some(fs::read_to_string(folder?.join("devices.list")).ok()?);
            } else if membership.is_v2() {
                match folder {
                    Some(it) => own.programs = device_programs(File::open(it).ok()?.as_fd())?,
                    // Where v2 is not mounted, nothing was attached to it.
                    None if path == Path::new("/") => {}
                    None => return None,
                }
            }
        }
        Some(own)
    }

    /// Whether it may be opened to read, or to write. `None` if a program cannot be followed.
    pub(crate) fn allows(&self, device: Device) -> Option<bool> {
        if self.list.as_deref().is_some_and(|list| !is_listed(list, device)) {
            return Some(false);
        }
        let kind = if device.is_block { 1 } else { 2 };
        for access in ACCESSES {
            let context = [access << 16 | kind, device.major.into(), device.minor.into()];
            let verdicts = self.programs.iter().map(|program| run(program, context));
            if !verdicts.collect::<Option<Vec<bool>>>()?.contains(&false) {
                return Some(true);
            }
        }
        Some(false)
    }
}

/// A cgroup that allows all but a few devices lists only `a *:* rwm`, so those count as allowed.
fn is_listed(list: &str, device: Device) -> bool {
    let fits = |word: &str, number: u32| word == "*" || word.parse() == Ok(number);
    list.lines().any(|line| match Vec::from_iter(line.split([' ', ':']))[..] {
        [kind, major, minor, access] => {
            (kind == "a" || (kind == "b") == device.is_block)
                && fits(major, device.major)
                && fits(minor, device.minor)
                && access.contains(['r', 'w'])
        }
        _ => true,
    })
}

/// Runs the straight-line comparisons that runc, crun and systemd generate. `None` for anything else.
fn run(program: &[[u8; 8]], context: [u64; 3]) -> Option<bool> {
    const LOW: u64 = 0xffff_ffff;
    // `None` is the context's address in register 1, and nothing yet in the others.
    let mut registers = [None; 16];
    let mut at = 0;
    loop {
        let &[code, both, o0, o1, immediate @ ..] = program.get(at)?;
        let (target, source) = (usize::from(both & 0xf), usize::from(both >> 4));
        let offset = usize::try_from(i16::from_le_bytes([o0, o1])).ok()?;
        let immediate = i64::from(i32::from_le_bytes(immediate)).cast_unsigned();
        let operand = if code & 0x8 == 0 { Some(immediate) } else { registers[source] };
        let width = if matches!(code & 0x7, 4 | 6) { LOW } else { u64::MAX };
        at += 1;
        match (code & 0x7, code >> 4) {
            _ if code == 0x95 => return Some(registers[0]? & 1 == 1),
            _ if code == 0x05 => at += offset,
            _ if code == 0x61 && source == 1 && registers[1].is_none() && offset % 4 == 0 => {
                registers[target] = Some(*context.get(offset / 4)?);
            }
            (4 | 7, 0xb) if offset == 0 => registers[target] = Some(operand? & width),
            (4 | 7, 0x5) => registers[target] = Some(registers[target]? & operand? & width),
            (4 | 7, 0x7) => {
                let shift = u32::try_from(operand?).ok()?;
                registers[target] = Some((registers[target]? & width).checked_shr(shift)?);
            }
            (5 | 6, test @ (0x1 | 0x5)) => {
                let is_equal = (registers[target]? ^ operand?) & width == 0;
                at += if is_equal == (test == 0x1) { offset } else { 0 };
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TUN: Device = Device { is_block: false, major: 10, minor: 200 };
    const KVM: Device = Device { minor: 232, ..TUN };

    #[test]
    fn a_rule_that_only_allows_mknod_opens_nothing() {
        let list = "c *:* m\nb *:* m\nc 10:200 rwm\n";
        let disk = Device { is_block: true, ..TUN };
        assert_eq!([TUN, KVM, disk].map(|it| is_listed(list, it)), [true, false, false]);
        assert!(is_listed("a *:* rwm\n", disk));
    }

    #[test]
    fn a_program_is_run_or_refused() {
        let instruction = |(code, both, offset, immediate): (u8, u8, u8, u8)| {
            [code, both, offset, 0, immediate, 0, 0, 0]
        };
        // Loads the minor number, and allows only 200.
        let only_tun = [
            (0x61, 0x12, 8, 0),
            (0xb7, 0, 0, 0),
            (0x55, 2, 1, 200),
            (0xb7, 0, 0, 1),
            (0x95, 0, 0, 0),
        ];
        let cgroup = |program: Vec<_>| DeviceCgroup { list: None, programs: vec![program] };
        let known = cgroup(only_tun.map(instruction).into());
        assert_eq!([TUN, KVM].map(|it| known.allows(it)), [Some(true), Some(false)]);
        let calls_a_helper = cgroup([(0x85, 0, 0, 1), (0x95, 0, 0, 0)].map(instruction).into());
        assert_eq!(calls_a_helper.allows(TUN), None);
    }
}
