//! The `io_uring` surface. A request is counted once, for the task that submits it: with SQPOLL
//! that is the ring's kernel thread, which has its creator's role.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Event, Field, SurfaceCode};

use crate::{kernel::Address, surface::observe};

#[inline(always)]
fn request(opcode: impl FnOnce() -> u8, result: i32) -> i32 {
    observe(SurfaceCode::IO_URING, || {
        Event::new(SurfaceCode::IO_URING, opcode().into()).returned(result.into())
    });
    0
}

#[btf_tracepoint]
pub fn io_uring_submit(context: BtfTracePointContext) -> i32 {
    request(|| Address(context.arg(0)).get(Field::RequestOpcode), 0)
}

/// The kernel would not take the request, so it never reaches the tracepoint above.
#[btf_tracepoint]
pub fn io_uring_req_failed(context: BtfTracePointContext) -> i32 {
    // The request's own opcode is zeroed if it is unknown; the entry starts with the real one.
    request(|| Address(context.arg(0)).read(), context.arg(2))
}
