//! The `io_uring` surface. A request is counted once, for the task that submits it: with SQPOLL
//! that is the ring's kernel thread, which has its creator's role.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Event, Field, SurfaceCode};

use crate::{classic::classic_tracepoint, kernel::Address, surface::observe};

#[inline(always)]
fn request(opcode: Address, result: i32) {
    observe(SurfaceCode::IO_URING, || {
        Event::new(SurfaceCode::IO_URING, opcode.read::<u8>().into()).returned(result.into())
    });
}

#[btf_tracepoint]
pub fn io_uring_submit(context: BtfTracePointContext) -> i32 {
    request(Address(context.arg(0)).field(Field::RequestOpcode), 0);
    0
}

classic_tracepoint! {
    fn classic_io_uring_submit(record) {
        request(record.fields().field(Field::SubmittedOpcode), 0);
    }
}

/// The kernel would not take the request, so it never reaches the tracepoint above.
#[btf_tracepoint]
pub fn io_uring_req_failed(context: BtfTracePointContext) -> i32 {
    // The request's own opcode is zeroed if it is unknown; the entry starts with the real one.
    request(Address(context.arg(0)), context.arg(2));
    0
}

classic_tracepoint! {
    fn classic_io_uring_req_failed(record) {
        let fields = record.fields();
        request(fields.field(Field::FailedOpcode), fields.get(Field::FailedError));
    }
}
