//! Ordered access to a word that the kernel programs share between CPUs, or with the host.
//!
//! BPF has no fence, and no ordered load or store on the kernels that we support. The build refuses
//! those. Its read-modify-write instructions are full barriers, so the two accesses here use them.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

pub trait Ordered<T> {
    /// Stores a value. No other access of this thread moves across the store.
    fn publish(&self, value: T);
    /// Loads the value. No other access of this thread moves across the load.
    fn acquire(&self) -> T;
}

macro_rules! ordered {
    ($atomic:ty, $value:ty) => {
        impl Ordered<$value> for $atomic {
            #[inline(always)]
            fn publish(&self, value: $value) {
                self.swap(value, SeqCst);
            }

            /// It writes back only what it found. The compiler could turn an addition of 0 into a load.
            #[inline(always)]
            fn acquire(&self) -> $value {
                let (Ok(value) | Err(value)) = self.compare_exchange(0, 0, SeqCst, SeqCst);
                value
            }
        }
    };
}

ordered!(AtomicU32, u32);
ordered!(AtomicU64, u64);
