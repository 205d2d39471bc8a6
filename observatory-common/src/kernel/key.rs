//! What an event is counted under: three words, which the host turns into a row.

// Each accessor takes its own bits out of a word.
#![allow(clippy::cast_possible_truncation)]

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{RoleId, codes};

codes! {
    /// Never 0, which marks a free [`Slot`].
    SurfaceCode(u8) {
        SYSCALL = 1,
        LSM = 2,
        CAPABILITY = 3,
        IO_URING = 4,
        KVM_EXIT = 5,
        PATH = 6,
        NETLINK = 7,
        KVM_REQUEST = 8,
        /// A kernel function that a stream names. It is never counted.
        FUNCTION = 9,
        IOCTL_TARGET = 10,
    }
}

codes! {
    AbiCode(u8) {
        NATIVE = 0,
        /// i386, or 32-bit Arm.
        COMPAT = 1,
        X32 = 2,
    }
}

impl AbiCode {
    /// Of one ABI, in a table that has an entry for each syscall.
    pub const TABLE_ENTRIES: usize = 1024;

    /// Numbers past the table share their ABI's last entry.
    #[inline(always)]
    pub fn table_index(self, number: u32) -> usize {
        let index = usize::from(self.0 & 3) * Self::TABLE_ENTRIES
            + (number as usize).min(Self::TABLE_ENTRIES - 1);
        // The verifier of Linux 6.1 can lose the bound that `min` gives. After a volatile read, the
        // compiler has to keep the remainder below, which gives it another.
        // SAFETY: it reads a local variable.
        (unsafe { (&raw const index).read_volatile() }) % (4 * Self::TABLE_ENTRIES)
    }
}

codes! {
    OutcomeCode(u8) {
        ENTERED = 0,
        OK = 1,
        ERROR = 2,
        INTERCEPTED = 3,
        UNFINISHED = 4,
        KILL_PROCESS = 8,
        KILL_THREAD = 9,
        TRAP = 10,
        ERRNO = 11,
        NOTIFY = 12,
        TRACE = 13,
    }
}

impl OutcomeCode {
    pub const fn is_refusal(self) -> bool {
        self.0 >= Self::KILL_PROCESS.0
    }
}

codes! {
    PhaseCode(u8) {
        /// Zero, so that a task outside any sandbox is in it.
        WORKLOAD = 0,
        SETUP = 1,
        TEARDOWN = 2,
    }
}

/// A sandbox's phase and step, in one word so that they change together.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Epoch(pub u32);

impl Epoch {
    /// Step 0 is no step.
    pub const fn new(phase: PhaseCode, step: u16) -> Self {
        Self((phase.0 as u32) << 16 | step as u32)
    }

    pub const fn phase(self) -> PhaseCode {
        PhaseCode((self.0 >> 16) as u8 & 3)
    }

    pub const fn step(self) -> u16 {
        self.0 as u16
    }
}

/// Who and when: the sandbox's slot, role, epoch, and whether the thread was filtered.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Context(pub u64);

impl Context {
    const FILTERED: u64 = 1 << 56;
    const COARSE: u64 = 1 << 57;

    pub const fn new(sandbox: u16, role: RoleId, epoch: Epoch, filtered: bool) -> Self {
        let flag = if filtered { Self::FILTERED } else { 0 };
        Self(sandbox as u64 | (role.0 as u64) << 16 | (epoch.0 as u64) << 32 | flag)
    }

    pub const fn sandbox(self) -> u16 {
        self.0 as u16
    }

    pub const fn role(self) -> RoleId {
        RoleId((self.0 >> 16) as u16)
    }

    pub const fn epoch(self) -> Epoch {
        Epoch((self.0 >> 32) as u32 & 0x3_ffff)
    }

    pub const fn is_filtered(self) -> bool {
        self.0 & Self::FILTERED != 0
    }
}

/// What happened. From the top: surface (4 bits), ABI (2), outcome (4), latency bucket (10),
/// errno (12), and the number of the syscall, hook or operation (32).
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Event(pub u64);

impl Event {
    pub const NONE: Self = Self(0);
    /// Stands for every number that is too large to keep apart in a flood.
    pub const OTHER_NUMBER: u32 = 0x3fff_ffff;
    const LARGEST_KEPT_NUMBER: u32 = 575;
    const ERRNO_AND_BUCKET: u64 = 0x3f_ffff << 32;
    /// A bucket spans a sixteenth of a power of two.
    const SUB_BUCKET_BITS: u64 = 4;

    /// With the outcome [`OutcomeCode::ENTERED`].
    pub const fn new(surface: SurfaceCode, number: u32) -> Self {
        Self((surface.0 as u64) << 60 | number as u64)
    }

    pub const fn syscall(abi: AbiCode, number: u32) -> Self {
        Self(Self::new(SurfaceCode::SYSCALL, number).0 | (abi.0 as u64) << 58)
    }

    pub const fn ended(self, outcome: OutcomeCode, errno: u16) -> Self {
        Self(self.0 | (outcome.0 as u64) << 54 | (errno as u64 & 0xfff) << 32)
    }

    /// Ended as the kernel's return value says.
    pub const fn returned(self, value: i64) -> Self {
        match value {
            -4095..0 => self.ended(OutcomeCode::ERROR, value.wrapping_neg() as u16),
            _ => self.ended(OutcomeCode::OK, 0),
        }
    }

    pub const fn took(self, nanos: u64) -> Self {
        let shift = (63 - (nanos | 1 << Self::SUB_BUCKET_BITS).leading_zeros() as u64)
            - Self::SUB_BUCKET_BITS;
        let bucket = (shift << Self::SUB_BUCKET_BITS) + (nanos >> shift) + 1;
        Self(self.0 | bucket << 44)
    }

    pub const fn surface(self) -> SurfaceCode {
        SurfaceCode((self.0 >> 60) as u8)
    }

    pub const fn abi(self) -> AbiCode {
        AbiCode((self.0 >> 58) as u8 & 3)
    }

    pub const fn outcome(self) -> OutcomeCode {
        OutcomeCode((self.0 >> 54) as u8 & 0xf)
    }

    /// Whether a syscall's own code ran, and came back with a result.
    pub const fn has_returned(self) -> bool {
        matches!(self.outcome(), OutcomeCode::OK | OutcomeCode::ERROR)
    }

    pub const fn errno(self) -> u16 {
        (self.0 >> 32) as u16 & 0xfff
    }

    pub const fn number(self) -> u32 {
        self.0 as u32
    }

    /// The longest duration in the event's bucket, if it was timed.
    pub fn nanos(self) -> Option<u64> {
        let bucket = (self.0 >> 44 & 0x3ff).checked_sub(1)?;
        let shift = (bucket >> Self::SUB_BUCKET_BITS).saturating_sub(1);
        let first = (bucket - (shift << Self::SUB_BUCKET_BITS)) << shift;
        Some(first | ((1 << shift) - 1))
    }

    pub const fn untimed(self) -> Self {
        Self(self.0 & !(0x3ff << 44))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Key {
    pub context: Context,
    pub event: Event,
    pub detail: u64,
}

impl Key {
    pub const NONE: Self = Self { context: Context(0), event: Event::NONE, detail: 0 };

    /// The key without anything that a sandbox could vary without end.
    pub const fn coarse(&self) -> Self {
        let mut event = self.event.0 & !Event::ERRNO_AND_BUCKET;
        if self.event.surface().0 == SurfaceCode::SYSCALL.0
            && self.event.number() > Event::LARGEST_KEPT_NUMBER
        {
            event = event >> 32 << 32 | Event::OTHER_NUMBER as u64;
        }
        Self { context: Context(self.context.0 | Context::COARSE), event: Event(event), detail: 0 }
    }

    /// The key with this detail, or marked as having lost it.
    pub const fn with_detail(self, detail: Option<u64>) -> Self {
        match detail {
            Some(detail) => {
                Self { context: Context(self.context.0 & !Context::COARSE), detail, ..self }
            }
            None => Self { context: Context(self.context.0 | Context::COARSE), detail: 0, ..self },
        }
    }

    /// Its upper bits depend on the whole key.
    #[inline(always)]
    pub const fn hash(&self) -> u64 {
        (self.context.0.rotate_left(13) ^ self.event.0 ^ self.detail << 7)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    pub const fn is_coarse(&self) -> bool {
        self.context.0 & Context::COARSE != 0
    }
}

/// A [`Key`] in shared memory. Its words change one after the other, in no stated order.
#[repr(C)]
pub struct AtomicKey {
    pub context: AtomicU64,
    pub event: AtomicU64,
    pub detail: AtomicU64,
}

impl AtomicKey {
    #[inline(always)]
    pub fn event(&self) -> Event {
        Event(self.event.load(Relaxed))
    }

    #[inline(always)]
    pub fn load(&self) -> Key {
        let (context, detail) = (Context(self.context.load(Relaxed)), self.detail.load(Relaxed));
        Key { context, event: self.event(), detail }
    }

    #[inline(always)]
    pub fn store(&self, key: &Key) {
        self.context.store(key.context.0, Relaxed);
        self.detail.store(key.detail, Relaxed);
        self.event.store(key.event.0, Relaxed);
    }

    /// Sets its event to [`Event::NONE`].
    #[inline(always)]
    pub fn clear_event(&self) {
        self.event.store(Event::NONE.0, Relaxed);
    }
}

/// An entry in a table of counts. It is free while its event is [`Event::NONE`].
#[repr(C)]
pub struct Slot {
    pub key: AtomicKey,
    pub count: AtomicU64,
}

impl Slot {
    pub const INDEX_BITS: u32 = 10;
    /// Slots in one table. Each CPU has two tables, one for each generation.
    pub const PER_TABLE: u32 = 1 << Self::INDEX_BITS;
}

/// The task that claimed a [`Slot`], and so was the first to cause its key there in this tick.
#[repr(C)]
pub struct Claimant {
    pub serial: AtomicU64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: AtomicU64,
    pub pid: AtomicU32,
    pub uid: AtomicU32,
    /// The syscall that it was in, if any.
    pub call: AtomicKey,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_never_low_and_at_most_a_sixteenth_high() {
        let call = Event::syscall(AbiCode::X32, 7).returned(-2);
        for nanos in (0..5000).chain((12..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit])) {
            let timed = call.took(nanos);
            let edge = timed.nanos().unwrap();
            assert!(edge >= nanos && edge - nanos <= nanos / 16, "{nanos} read as {edge}");
            assert_eq!(timed.untimed(), call);
        }
        assert_eq!(call.nanos(), None);
    }
}
