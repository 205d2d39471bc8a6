//! Programs that do nothing: the benchmark's measure of what the hooks themselves cost.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

#[btf_tracepoint]
pub fn floor_enter(_: BtfTracePointContext) -> i32 {
    0
}

#[btf_tracepoint]
pub fn floor_exit(_: BtfTracePointContext) -> i32 {
    0
}
