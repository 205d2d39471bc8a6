//! Reads what a call's arguments point or refer to: strings, socket addresses and open files.

use core::sync::atomic::Ordering::Relaxed;

use observatory_common::kernel::{AbiCode, Event, Field, PointeeReport, ReadPlan, TraceKind};

use super::ring;
use crate::{
    kernel::{Address, Place, Task, UserAddress},
    shared::{self, Step, repeat},
};

const BYTES: usize = PointeeReport::BYTES;
/// The size of `struct sockaddr_storage`.
const MAX_ADDRESS_BYTES: usize = 128;
const MAX_PIECES: u32 = 64;

/// `result` is negative unless the call has returned, and with success.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_pointees(time: u64, call: u64, result: i64) -> u32 {
    let Some(shared) = shared::always() else { return 0 };
    let (call, task) = (Event(call), Task::current());
    let (plan, abi) = (ReadPlan(shared.trace.plan(call).load(Relaxed)), call.abi());
    macro_rules! argument {
        ($position:literal, $next:literal) => {
            if plan.kind($position) != TraceKind::NONE {
                let registers = task.registers();
                let (value, next) = (registers.arg::<$position>(abi), registers.arg::<$next>(abi));
                let extra =
                    if plan.kind($position) == TraceKind::STRINGS { abi.0.into() } else { next };
                send_pointee(time, plan.kind($position).0, $position, value, extra);
            }
        };
    }
    argument!(0, 1);
    argument!(1, 2);
    argument!(2, 3);
    argument!(3, 4);
    argument!(4, 5);
    if plan.kind(ReadPlan::RESULT) != TraceKind::NONE && result >= 0 {
        send_pointee(time, TraceKind::FILE.0, ReadPlan::RESULT, result.cast_unsigned(), 0);
    }
    0
}

/// `extra` is the length of a socket address, or the ABI of a list of strings. For a file at the
/// position [`PointeeReport::MAPPED`], `value` is a `struct vm_area_struct`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn send_pointee(time: u64, kind: u8, position: u8, value: u64, extra: u64) -> u32 {
    ring::send(time, TraceKind(kind), position, |report: &mut PointeeReport| {
        (report.is_cut, report.magic) = (0, 0);
        match TraceKind(kind) {
            TraceKind::STRING => {
                report.header.length =
                    UserAddress(value).copy_string_to(&mut report.bytes[..BYTES]);
                report.is_cut = (report.header.length as usize == BYTES).into();
            }
            TraceKind::SOCKET_ADDRESS => {
                let length = extra.min(MAX_ADDRESS_BYTES as u64) as usize;
                if UserAddress(value).copy_to(&mut report.bytes[..length]) {
                    report.header.length = length as u32;
                }
            }
            TraceKind::STRINGS => {
                report.is_cut = 1;
                let width = if AbiCode(extra as u8) == AbiCode::NATIVE { 8 } else { 4 };
                repeat(MAX_PIECES, &mut StringList { report, next: value, width });
            }
            _ => file(report, position, value),
        }
    })
    .into()
}

/// Where the next piece goes, unless the report is full.
#[inline(always)]
fn room(report: &mut PointeeReport) -> Option<&mut [u8]> {
    let used = report.header.length as usize;
    (used < BYTES).then(|| &mut report.bytes[used % BYTES..][..BYTES])
}

struct StringList<'a> {
    report: &'a mut PointeeReport,
    next: u64,
    /// Of a pointer, in bytes.
    width: u64,
}

impl Step for StringList<'_> {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let mut pointer = [0; 8];
        if !UserAddress(self.next).copy_to(&mut pointer[..self.width.min(8) as usize]) {
            return false;
        }
        let string = UserAddress(u64::from_le_bytes(pointer));
        if string.0 == 0 {
            self.report.is_cut = 0;
            return false;
        }
        let length = room(self.report).map_or(0, |room| string.copy_string_to(room));
        self.report.header.length += length;
        self.next += self.width;
        length != 0 && (length as usize) < BYTES
    }
}

#[inline(always)]
fn file(report: &mut PointeeReport, position: u8, value: u64) {
    let file = if position == PointeeReport::MAPPED {
        let area = Address(value);
        report.start = area.get(Field::AreaStart);
        report.end = area.get(Field::AreaEnd);
        report.page = area.get(Field::AreaPage);
        area.follow(Field::AreaFile)
    } else {
        Task::current().file(value as u32)
    };
    if file == Address::NULL {
        return;
    }
    let inode = file.follow(Field::FileInode);
    report.inode = inode.get(Field::InodeNumber);
    report.magic = inode.follow(Field::InodeSuperblock).get(Field::SuperblockMagic);
    report.is_cut = 1;
    Place::of_file(file).copy_to_parts(
        &mut report.bytes,
        &mut report.header.length,
        &mut report.is_cut,
    );
}
