//! The `io_uring` surface. A request is counted once, for the task that submits it: with SQPOLL
//! that is the ring's kernel thread, which has its creator's role.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Event, Field, SurfaceCode};

use crate::{kernel::Address, surface::observe};

#[inline(always)]
fn request(request: Address, result: i32) -> i32 {
    let opcode = || request.get::<u8>(Field::RequestOpcode).into();
    observe(SurfaceCode::IO_URING, || {
        Event::new(SurfaceCode::IO_URING, opcode()).returned(result.into())
    });
    0
}

#[btf_tracepoint]
pub fn io_uring_submit(context: BtfTracePointContext) -> i32 {
    request(Address(context.arg(0)), 0)
}

/// The kernel would not take the request, so it never reaches the tracepoint above.
#[btf_tracepoint]
pub fn io_uring_req_failed(context: BtfTracePointContext) -> i32 {
    request(Address(context.arg(1)), context.arg(2))
}
