//! The `lsm` surface: one program, loaded once for each `security_*` function.
//!
//! An fexit program sees the verdict of all LSMs together, and fires whether or not `bpf` is one.

use aya_ebpf::{EbpfContext, helpers::generated as helpers, macros::fexit, programs::FExitContext};
use observatory_common::kernel::{
    Event, Field, Interned, Key, SurfaceCode,
    surface::{Argument, HookCookie},
};

use crate::{intern, kernel::Address, surface};

const PROT_EXEC: u64 = 4;

/// The arguments and result of whichever function the program is attached to.
pub struct Call<'a>(pub &'a FExitContext);

impl Call<'_> {
    #[inline(always)]
    pub fn argument(&self, position: u8) -> u64 {
        let mut value = 0;
        // SAFETY: the helper checks the position, and writes only `value`.
        unsafe { helpers::bpf_get_func_arg(self.0.as_ptr(), position.into(), &raw mut value) };
        value
    }

    /// The result of a function that returns an `int`.
    #[inline(always)]
    pub fn verdict(&self) -> i64 {
        let mut value = 0;
        // SAFETY: the helper writes only `value`.
        unsafe { helpers::bpf_get_func_ret(self.0.as_ptr(), &raw mut value) };
        (value as i32).into()
    }
}

#[fexit]
pub fn lsm_hook(context: FExitContext) -> i32 {
    hook(&Call(&context));
    0
}

#[inline(always)]
fn hook(call: &Call) -> Option<()> {
    let (shared, context) = surface::watched(SurfaceCode::LSM)?;
    // SAFETY: the helper only reads the program's context.
    let cookie = HookCookie(unsafe { helpers::bpf_get_attach_cookie(call.0.as_ptr()) });
    let verdict = if cookie.has_verdict() { call.verdict() } else { 0 };
    let event = Event::new(SurfaceCode::LSM, cookie.index().into()).returned(verdict);
    let (mut key, argument) = (Key { context, event, detail: 0 }, call.argument(cookie.position()));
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
        let mut text = Interned::EMPTY;
        string.copy_string_to(&mut text.0);
        key = key.with_detail(intern::string(shared, &text).map(u64::from));
    }
    surface::record(shared, &key);
    Some(())
}
