//! A call of a kernel function, as an fexit program sees it.

use aya_ebpf::{EbpfContext, helpers::generated as helpers, programs::FExitContext};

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
