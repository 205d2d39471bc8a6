//! The surfaces that are taken from LSM hooks, on a kernel that preempts.
//!
//! An fexit program can be preempted, and the kernel then skips it for every other task on that CPU.
//! A kprobe cannot. But it sees either the arguments or the result, so each function has two, and
//! the first leaves a note with the task for the second.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use observatory_common::kernel::{
    Event, Field, Key, Loss, SurfaceCode, arch::IS_ARM, surface::HookCookie,
};

use crate::{
    capability, checked_call, ioctl_target,
    kernel::Address,
    lsm,
    member::Member,
    netlink, path,
    shared::{self, lose},
    surface, trace,
};

/// The `struct pt_regs` at the probe.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Probe(*mut core::ffi::c_void);

impl Probe {
    #[inline(always)]
    fn cookie(self) -> HookCookie {
        // SAFETY: the helper only reads the program's context.
        HookCookie(unsafe { bpf_get_attach_cookie(self.0) })
    }

    #[inline(always)]
    fn register(self, field: Field) -> u64 {
        Address(self.0 as u64).get(field)
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
pub extern "C" fn hook_entry(probe: Probe) -> u32 {
    checked_call::notice_with_vms();
    enter(probe);
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "kretprobe")]
pub extern "C" fn hook_return(probe: Probe) -> u32 {
    leave(probe);
    0
}

/// On a kernel function that a stream names. Its cookie is the function's place in that list.
#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
pub extern "C" fn function_entry(probe: Probe) -> u32 {
    if let Some(shared) = shared::running()
        && let Some(member) = surface::counted_member(shared)
    {
        let event = Event::new(SurfaceCode::FUNCTION, probe.cookie().0 as u32).returned(0);
        // In place of a result, which it has not got yet.
        let caller = if IS_ARM { probe.register(Field::LinkRegister).cast_signed() } else { 0 };
        trace::event(shared, &Key { context: member.context(shared), event, detail: 0 }, caller);
    }
    0
}

/// On `begin_new_exec`, for a kernel that lacks the tracepoint `sched_prepare_exec`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "kprobe")]
pub extern "C" fn begin_new_exec(_: Probe) -> u32 {
    trace::exec_is_prepared();
    0
}

#[inline(always)]
fn enter(probe: Probe) -> Option<()> {
    let shared = shared::running().filter(|shared| shared.hooks_by_kprobe.load(Relaxed) != 0)?;
    let (member, cookie) = (surface::counted_member(shared)?, probe.cookie());
    let first_argument = probe.register(Field::FunctionArgument0);
    let argument = match cookie.position() {
        0 => first_argument,
        1 => probe.register(Field::Argument1),
        _ => probe.register(Field::Argument2),
    };
    if member.hook_depth.get() as usize >= Member::MAX_HOOK_DEPTH {
        member.expect_no_hook(shared);
    }
    let depth = member.hook_depth.get();
    let hook = &member.hooks[depth as usize % Member::MAX_HOOK_DEPTH];
    hook.cookie.set(cookie.0);
    hook.argument.set(argument);
    hook.first_argument.set(first_argument);
    member.hook_depth.set(depth.wrapping_add(1));
    Some(())
}

#[inline(always)]
fn leave(probe: Probe) -> Option<()> {
    let shared = shared::running()?;
    if shared.unproven.load(Relaxed) != 0 {
        shared.unproven.fetch_and(!probe.cookie().surfaces(), Relaxed);
    }
    // With no note, the task entered the hook before it was followed.
    let member = surface::counted_member(shared).filter(|member| member.hook_depth.get() != 0)?;
    let depth = member.hook_depth.get().wrapping_sub(1);
    member.hook_depth.set(depth);
    let hook = &member.hooks[depth as usize % Member::MAX_HOOK_DEPTH];
    let (cookie, argument, first_argument) =
        (hook.cookie.get(), hook.argument.get(), hook.first_argument.get());
    if cookie != probe.cookie().0 {
        // The kernel has room for only so many pending returns of each function.
        member.hook_depth.set(0);
        lose(shared, member.slot(), Loss::HookReturn);
        return None;
    }
    let (cookie, context) = (HookCookie(cookie), member.context(shared));
    let verdict = i64::from(probe.register(Field::FunctionResult) as i32);
    if cookie.serves(SurfaceCode::LSM) {
        lsm::returned(shared, context, cookie, argument, verdict);
    }
    if cookie.serves(SurfaceCode::CAPABILITY) {
        capability::checked(shared, context, argument as u32, verdict);
    } else if cookie.serves(SurfaceCode::PATH) {
        path::opened(shared, context, Address(argument), verdict);
    } else if cookie.serves(SurfaceCode::NETLINK) {
        netlink::netlink_sent(context.0, first_argument, argument, verdict);
    } else if cookie.serves(SurfaceCode::IOCTL_TARGET) {
        ioctl_target::asked(shared, context, Address(first_argument), verdict);
    }
    Some(())
}
