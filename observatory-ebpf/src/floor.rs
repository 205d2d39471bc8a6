//! Programs that do nothing: the benchmark's measure of what the hooks themselves cost.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use crate::classic::classic_tracepoint;

#[btf_tracepoint]
pub fn floor_enter(_: BtfTracePointContext) -> i32 {
    0
}

#[btf_tracepoint]
pub fn floor_exit(_: BtfTracePointContext) -> i32 {
    0
}

classic_tracepoint! {
    fn classic_floor_enter(_) {}
}

classic_tracepoint! {
    fn classic_floor_exit(_) {}
}
