//! The kernel programs.
#![no_std]
#![cfg(feature = "program")]

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

#[aya_ebpf::macros::btf_tracepoint]
pub fn floor_enter(_: aya_ebpf::programs::BtfTracePointContext) -> i32 {
    0
}
