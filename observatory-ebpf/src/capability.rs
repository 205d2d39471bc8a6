//! The `capability` surface: from the LSM hook, or else from the `cap_capable` tracepoint.

use aya_ebpf::{
    macros::{btf_tracepoint, fexit},
    programs::{BtfTracePointContext, FExitContext},
};
use observatory_common::kernel::{Context, Event, Field, Key, Shared, SurfaceCode};

use crate::{
    classic::classic_tracepoint,
    lsm::Call,
    surface::{self, observe},
};

const SURFACE: SurfaceCode = SurfaceCode::CAPABILITY;

#[inline(always)]
pub fn checked(shared: &Shared, context: Context, capability: u32, verdict: i64) {
    let event = Event::new(SURFACE, capability).returned(verdict);
    surface::record(shared, &Key { context, event, detail: 0 });
}

/// Sees the verdict of every LSM.
#[fexit]
pub fn security_capable(context: FExitContext) -> i32 {
    let call = Call(&context);
    if let Some((shared, context)) = surface::watched_by_fexit(SURFACE) {
        checked(shared, context, call.argument(2) as u32, call.verdict());
    }
    0
}

/// Sees only what the task's capability sets say.
#[btf_tracepoint]
pub fn cap_capable(context: BtfTracePointContext) -> i32 {
    observe(SURFACE, || Event::new(SURFACE, context.arg(3)).returned(context.arg::<i32>(4).into()));
    0
}

classic_tracepoint! {
    fn classic_cap_capable(record) {
        observe(SURFACE, || {
            let result: i32 = record.fields().get(Field::CheckResult);
            Event::new(SURFACE, record.fields().get(Field::CheckedCapability)).returned(result.into())
        });
    }
}
