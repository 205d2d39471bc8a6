//! Reports a call that something refused, with its object and the checks that the kernel made.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::PerCpuArray};
use observatory_common::kernel::{
    Context, DenialReport, DenialTable, Event, Key, Loss, ReportKind, Resource,
};

use crate::{
    call::opens_a_file,
    kernel::{Place, Task, UserAddress},
    member::Member,
    report,
    shared::{self, below, config, lose},
};

const AT_FDCWD: i32 = -100;
/// The size of `struct sockaddr_storage`.
const MAX_ADDRESS_BYTES: u64 = 128;
const OBJECT_WORDS: usize = DenialReport::OBJECT_BYTES / 8;

/// Too large for the stack. Only the program at `sys_exit` uses it.
#[repr(C)]
struct Scratch {
    /// From position 1. The first and the last stay 0.
    arguments: [u64; 8],
    object: [u64; OBJECT_WORDS],
}

#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

/// `EPERM`, `EACCES`, `ENOSPC` (at a limit on namespaces), `EROFS` and `ENETUNREACH`.
#[inline(always)]
pub fn may_be_one(value: i64) -> bool {
    value < 0 && matches!(value, -1 | -13 | -28 | -30 | -101)
}

/// Call it only at `sys_exit`.
#[inline(always)]
pub fn notice(key: &Key) {
    report_denial(key.context.0, key.event.untimed().0, key.detail);
}

/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_denial(context: u64, event: u64, detail: u64) -> u32 {
    send(&Key { context: Context(context), event: Event(event), detail }).is_some().into()
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn send(key: &Key) -> Option<()> {
    let shared = shared::running().filter(|it| it.ignores_denials.load(Relaxed) == 0)?;
    let task = Task::current();
    let member = Member::of(task)?;
    // SAFETY: this program has the entry to itself. It stays on its CPU, and is not started there
    // again until it has returned.
    let Scratch { arguments, object } = unsafe { &mut *SCRATCH.get_ptr_mut(0)? };
    let [_, registers @ .., _] = arguments;
    task.registers().args(key.event.abi(), registers);
    let argument = |position: u8| arguments[usize::from(position) % 8];

    let spec = &shared.denials.objects[key.event.abi().table_index(key.event.number())];
    let bytes: &mut [u8; DenialReport::OBJECT_BYTES] = bytemuck::must_cast_mut(object);
    // A read that faults fills its buffer with zeros.
    UserAddress(0).copy_to(bytes);
    if spec.address == 0 {
        UserAddress(argument(spec.string)).copy_string_to(bytes);
    } else {
        let length = argument(spec.address.wrapping_add(1)).min(MAX_ADDRESS_BYTES) as usize;
        UserAddress(argument(spec.address))
            .copy_to(&mut bytes[..below::<{ DenialReport::OBJECT_BYTES }>(length)]);
    }
    let base = if spec.descriptor != 0 && argument(spec.descriptor) as i32 != AT_FDCWD {
        Place::of_file(task.file(argument(spec.descriptor) as u32))
    } else if spec.is_path != 0 {
        Place { dentry: task.working_folder(), mount: task.working_mount() }
    } else {
        Place::NONE
    };
    let flags =
        if opens_a_file(key.event) { argument(spec.string.wrapping_add(1)) as u32 } else { 0 };

    let (name, checks, sandbox) = (task.name(), member.checks.get(), key.context.sandbox());
    let mut hash = mix(
        key.hash(),
        u64::from(flags) << 32 | u64::from(member.sandbox(shared).id.load(Relaxed)),
    );
    hash = mix(mix(mix(mix(hash, name.0[0]), name.0[1]), checks.0), base.dentry.0);
    hash = object.iter().fold(hash, |hash, &word| mix(hash, word));
    let counter = below::<{ DenialTable::COUNTERS }>(DenialTable::counter(sandbox, hash));
    let repeats = &shared.denials.repeats[counter];
    if repeats.count(hash) {
        return None;
    }
    // Most of the sandbox's share of the ring is kept for its tasks and filters.
    if shared.budget(sandbox, Resource::REPORTS).held() > config!(report_bytes) / 4 {
        lose(shared, sandbox, Loss::Denial);
        return None;
    }
    report::send(shared, sandbox, false, |report: &mut DenialReport| {
        (report.kind, report.serial, report.key) = (ReportKind::DENIAL, member.serial.get(), *key);
        report.counter = if repeats.claim(hash) { counter as u32 } else { u32::MAX };
        (report.name, report.checks, report.flags) = (name, checks, flags);
        task.credentials(&mut report.credentials);
        report.credentials.has_landlock = member.has_landlock.get().into();
        report.object = *object;
        base.copy_to(&mut report.base);
    })
    .then_some(())
}
