//! The `capability` surface: from the LSM hook, or else from the `cap_capable` tracepoint.

use aya_ebpf::{
    macros::{btf_tracepoint, fexit},
    programs::{BtfTracePointContext, FExitContext},
};
use observatory_common::kernel::{Checks, Context, Event, Field, Key, Shared, SurfaceCode};

use crate::{
    checked_call,
    classic::classic_tracepoint,
    kernel::{Call, Task},
    member::Member,
    surface::{self, observe},
};

const SURFACE: SurfaceCode = SurfaceCode::CAPABILITY;

#[inline(always)]
pub fn checked(shared: &Shared, context: Context, capability: u32, verdict: i64) {
    let event = event(capability, verdict);
    surface::record(shared, &Key { context, event, detail: 0 });
}

/// It also keeps a check that could explain a denial of the call.
#[inline(always)]
fn event(capability: u32, verdict: i64) -> Event {
    if Checks::NONE.after(capability, verdict == 0) != Checks::NONE
        && let Some(member) = Member::of(Task::current())
    {
        member.checks.set(member.checks.get().after(capability, verdict == 0));
    }
    Event::new(SURFACE, capability).returned(verdict)
}

/// Sees the verdict of every LSM.
#[fexit]
pub fn security_capable(context: FExitContext) -> i32 {
    checked_call::notice();
    let call = Call(&context);
    if let Some((shared, context)) = surface::watched_by_fexit(SURFACE) {
        checked(shared, context, call.argument(2) as u32, call.verdict());
    }
    0
}

/// Sees only what the task's capability sets say.
#[btf_tracepoint]
pub fn cap_capable(context: BtfTracePointContext) -> i32 {
    checked_call::notice();
    observe(SURFACE, || event(context.arg(3), context.arg::<i32>(4).into()));
    0
}

classic_tracepoint! {
    fn classic_cap_capable(record) {
        checked_call::notice();
        observe(SURFACE, || {
            let result: i32 = record.fields().get(Field::CheckResult);
            event(record.fields().get(Field::CheckedCapability), result.into())
        });
    }
}
