//! Reports how Landlock's rulesets are made and applied.

use observatory_common::kernel::{AbiCode, LandlockCall, LandlockReport, ReportKind};

use crate::{
    kernel::{Place, Task, UserAddress},
    member::Member,
    report, shared,
};

const RULE_FOR_A_PORT: u32 = 2;

#[inline(always)]
pub fn is_its_call(number: u32) -> bool {
    (LandlockCall::CREATE_RULESET.0..=LandlockCall::RESTRICT_SELF.0).contains(&number)
}

/// Without a ruleset, `landlock_restrict_self` only changes what Landlock logs.
#[inline(always)]
pub fn restricts(task: Task, member: &Member, abi: AbiCode) -> bool {
    let has_ruleset = task.registers().arg::<0>(abi) as i32 >= 0;
    if has_ruleset {
        member.has_landlock.set(true);
        member.has_new_landlock.set(true);
    }
    has_ruleset
}

/// One of its calls has returned `value`, which is no error, to the current task.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_landlock(abi: u8, number: u32, value: u32) -> u32 {
    let (task, abi, call) = (Task::current(), AbiCode(abi), LandlockCall(number));
    let Some(shared) = shared::running() else { return 0 };
    let Some(member) = Member::of(task) else { return 0 };
    let registers = task.registers();
    let (first, second, third) =
        (registers.arg::<0>(abi), registers.arg::<1>(abi), registers.arg::<2>(abi));
    let (creates, is_port) =
        (call == LandlockCall::CREATE_RULESET, second as u32 == RULE_FOR_A_PORT);
    // With no attributes, it only asks for Landlock's version.
    if creates && first == 0 || call == LandlockCall::RESTRICT_SELF && !restricts(task, member, abi)
    {
        return 0;
    }
    let sandbox = member.slot();
    report::send(shared, sandbox, false, |report: &mut LandlockReport| {
        (report.kind, report.call, report.sandbox) = (ReportKind::LANDLOCK, call, sandbox);
        (report.serial, report.words, report.is_port) =
            (member.serial.get(), [0; 2], is_port.into());
        report.ruleset = task.file(if creates { value } else { first as u32 }).0;
        let (from, bytes) =
            if creates { (first, second) } else { (third, if is_port { 16 } else { 12 }) };
        let words: &mut [u8; 16] = bytemuck::must_cast_mut(&mut report.words);
        let from = UserAddress(from);
        report.is_read = match bytes {
            16.. => from.copy_to(words),
            12.. => from.copy_to(&mut words[..12]),
            _ => from.copy_to(&mut words[..8]),
        }
        .into();
        Place::of_file(task.file(report.words[1] as u32)).copy_to(&mut report.folder);
    })
    .into()
}
