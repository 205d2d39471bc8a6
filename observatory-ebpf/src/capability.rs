//! The `capability` surface. One of these two programs is attached.

use aya_ebpf::{
    macros::{btf_tracepoint, fexit},
    programs::{BtfTracePointContext, FExitContext},
};
use observatory_common::kernel::{Event, SurfaceCode};

use crate::{lsm::Call, surface::observe};

const SURFACE: SurfaceCode = SurfaceCode::CAPABILITY;

/// Sees the verdict of every LSM.
#[fexit]
pub fn security_capable(context: FExitContext) -> i32 {
    let call = Call(&context);
    observe(SURFACE, || Event::new(SURFACE, call.argument(2) as u32).returned(call.verdict()));
    0
}

/// Sees only what the task's capability sets say.
#[btf_tracepoint]
pub fn cap_capable(context: BtfTracePointContext) -> i32 {
    observe(SURFACE, || Event::new(SURFACE, context.arg(3)).returned(context.arg::<i32>(4).into()));
    0
}
