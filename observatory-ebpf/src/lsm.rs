//! The `lsm` surface, taken from the `security_*` functions. There, the verdict is that of all LSMs
//! together, and it does not matter whether `bpf` is one of them.

use aya_ebpf::{EbpfContext, helpers::generated as helpers, macros::fexit, programs::FExitContext};
use observatory_common::kernel::{
    Checks, Context, Event, Field, Key, Shared, SurfaceCode,
    surface::{Argument, HookCookie},
};

use crate::{
    checked_call, intern,
    kernel::{Address, Call, Task},
    member::Member,
    surface,
};

const PROT_EXEC: u64 = 4;
const EACCES: i64 = 13;

/// Loaded once for each function.
#[fexit]
pub fn lsm_hook(context: FExitContext) -> i32 {
    checked_call::notice_with_vms();
    let call = Call(&context);
    if let Some((shared, context)) = surface::watched_by_fexit(SurfaceCode::LSM) {
        // SAFETY: the helper only reads the program's context.
        let cookie = HookCookie(unsafe { helpers::bpf_get_attach_cookie(call.0.as_ptr()) });
        returned(shared, context, cookie, call.argument(cookie.position()), call.verdict());
    }
    0
}

/// Counts a hook. `argument` is the one that the cookie names.
#[inline(always)]
pub fn returned(shared: &Shared, context: Context, cookie: HookCookie, argument: u64, result: i64) {
    let verdict = if cookie.has_verdict() { result } else { 0 };
    if verdict == -EACCES
        && let Some(member) = Member::of(Task::current())
    {
        member.checks.set(Checks(member.checks.get().0 | Checks::LSM_REFUSED));
    }
    let event = Event::new(SurfaceCode::LSM, cookie.index().into()).returned(verdict);
    let mut key = Key { context, event, detail: 0 };
    let mut string = Address::NULL;
    match cookie.argument() {
        Argument::INT => key.detail = argument & u64::from(u32::MAX),
        Argument::EXECUTABLE => key.detail = argument & PROT_EXEC,
        Argument::STRING => string = Address(argument),
        Argument::SUPERBLOCK => {
            string = Address(argument).follow(Field::SuperblockType).follow(Field::TypeName)
        }
        _ => {}
    }
    if string != Address::NULL {
        key = key.with_detail(
            intern::kernel_string(shared, context.sandbox(), string, u64::MAX).map(u64::from),
        );
    }
    surface::record(shared, &key);
}
