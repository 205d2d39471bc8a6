//! Safe views of the kernel's own structures.

use core::{ffi::c_void, mem::MaybeUninit};

use aya_ebpf::helpers::generated as helpers;
use observatory_common::kernel::{AbiCode, Credentials, Event, Field, Name};

use crate::shared::config;

const TS_COMPAT: u32 = 2;
const X32_BIT: u32 = 1 << 30;
const PF_EXITING: u32 = 4;
const PF_IO_OR_USER_WORKER: u32 = 0x10 | 0x4000;
const SECCOMP_MODE_DEAD: u32 = 3;
/// How many nested pid namespaces are searched for the recorder's.
const PID_LEVELS: u32 = 8;

#[unsafe(no_mangle)]
static OFFSETS: [u32; Field::COUNT] = [0; Field::COUNT];

#[inline(always)]
fn offset(field: Field) -> u64 {
    // SAFETY: the pointer is into a static. The read is volatile because the loader has changed it.
    unsafe { (&raw const OFFSETS[field as usize]).read_volatile() }.into()
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// A type for which all bit patterns are valid.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for Address {}

/// A place in kernel memory. A read that faults gives zeros, so a null pointer leads to more nulls.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn read<T: Plain>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value`, with zeros on a fault, and `T` is plain.
        unsafe {
            helpers::bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                self.0 as _,
            );
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn field(self, field: Field) -> Self {
        self.plus(offset(field))
    }

    /// The same address as a plain number to the verifier, whatever type it knew it to have.
    #[inline(always)]
    pub fn untyped(self) -> Self {
        Self(&raw const self as u64).read()
    }

    /// The structure in which this is that field.
    #[inline(always)]
    pub fn container(self, field: Field) -> Self {
        self.plus(offset(field).wrapping_neg())
    }

    #[inline(always)]
    pub fn get<T: Plain>(self, field: Field) -> T {
        self.field(field).read()
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        self.get(field)
    }

    /// Returns whether all of it could be read.
    #[inline(always)]
    pub fn copy_to(self, buffer: &mut [u8]) -> bool {
        // SAFETY: the helper writes `buffer` and nothing else.
        unsafe {
            helpers::bpf_probe_read_kernel(
                buffer.as_mut_ptr().cast(),
                buffer.len() as u32,
                self.0 as _,
            ) == 0
        }
    }

    /// Copies a C string, cut to fit. Returns its length with the NUL, or 0 on a fault.
    #[inline(always)]
    pub fn copy_string_to(self, buffer: &mut [u8]) -> usize {
        let (to, size) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the helper writes `buffer` and nothing else.
        usize::try_from(unsafe { helpers::bpf_probe_read_kernel_str(to, size, self.0 as _) })
            .unwrap_or(0)
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        let mut name = Name::default();
        // SAFETY: the helper writes at most the 16 bytes of `name`.
        unsafe { helpers::bpf_probe_read_kernel_str((&raw mut name).cast(), 16, self.0 as _) };
        name
    }
}

/// A place in the current task's memory. A read fails if the page is not resident.
#[derive(Clone, Copy)]
pub struct UserAddress(pub u64);

impl UserAddress {
    /// Copies a C string, cut to fit. Returns its length with the NUL, or 0 on a fault.
    #[inline(always)]
    pub fn copy_string_to(self, buffer: &mut [u8]) -> u32 {
        if self.0 == 0 {
            return 0;
        }
        let (to, size) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the helper writes `buffer` and nothing else.
        u32::try_from(unsafe { helpers::bpf_probe_read_user_str(to, size, self.0 as _) })
            .unwrap_or(0)
    }

    /// Returns whether all of it could be read.
    #[inline(always)]
    pub fn copy_to(self, buffer: &mut [u8]) -> bool {
        // SAFETY: the helper writes `buffer` and nothing else.
        unsafe {
            helpers::bpf_probe_read_user(
                buffer.as_mut_ptr().cast(),
                buffer.len() as u32,
                self.0 as _,
            ) == 0
        }
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        let mut name = Name::default();
        // SAFETY: the helper writes at most the 16 bytes of `name`.
        unsafe { helpers::bpf_probe_read_user_str((&raw mut name).cast(), 16, self.0 as _) };
        name
    }
}

/// A pointer whose type the verifier knows. It checks each load, which then costs one instruction.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    fn load<T: Plain>(self, field: Field) -> T {
        // SAFETY: the verifier refuses the program unless this is a field of the pointer's type.
        unsafe { self.0.wrapping_add(offset(field) as usize).cast::<T>().read_volatile() }
    }
}

/// A `struct task_struct`.
///
/// One that was reached by reading memory has no type that the verifier knows. It then refuses the
/// methods that use [`Typed::load`], and a lookup in task storage.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Task(Typed);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self::new(unsafe { helpers::bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    pub fn new(pointer: *const u8) -> Self {
        Self(Typed(pointer))
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut c_void {
        self.0.0.cast_mut().cast()
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0.0 as u64)
    }

    #[inline(always)]
    pub fn at(address: Address) -> Self {
        Self::new(address.0 as *const u8)
    }

    /// The same task as a plain number to the verifier, for a loop that goes on to other tasks.
    #[inline(always)]
    pub fn untyped(self) -> Self {
        Self::at(self.address().untyped())
    }

    /// The thread that made its process, or that has inherited it.
    #[inline(always)]
    pub fn parent(self) -> Self {
        Self::at(self.address().follow(Field::TaskLeader).follow(Field::TaskParent))
    }

    /// The thread id in the initial namespace.
    #[inline(always)]
    pub fn host_tid(self) -> u32 {
        self.address().get(Field::TaskHostId)
    }

    /// The head of the list of its process's threads.
    #[inline(always)]
    pub fn thread_list(self) -> Address {
        self.address().follow(Field::TaskSignal).field(Field::SignalThreads)
    }

    /// The thread that an entry of [`thread_list`](Self::thread_list) is part of.
    #[inline(always)]
    pub fn in_thread_list(entry: Address) -> Self {
        Self::at(entry.container(Field::TaskThreadNode))
    }

    /// The process id in the initial namespace.
    #[inline(always)]
    pub fn host_pid(self) -> u32 {
        self.address().get(Field::TaskTgid)
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        visible_id(self.address().follow(Field::TaskPid).0)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        visible_id(self.address().follow(Field::TaskLeader).follow(Field::TaskPid).0)
    }

    #[inline(always)]
    pub fn parent_pid(self) -> u32 {
        visible_id(
            self.address()
                .follow(Field::TaskParent)
                .follow(Field::TaskLeader)
                .follow(Field::TaskPid)
                .0,
        )
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        self.address().field(Field::TaskName).name()
    }

    /// Its newest seccomp filter.
    #[inline(always)]
    pub fn filter(self) -> Address {
        self.0.load(Field::TaskFilter)
    }

    #[inline(always)]
    pub fn filter_address(self) -> Address {
        self.address().follow(Field::TaskFilter)
    }

    #[inline(always)]
    pub fn is_killed_by_seccomp(self) -> bool {
        self.0.load::<u32>(Field::TaskSeccompMode) == SECCOMP_MODE_DEAD
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.0.load::<u32>(Field::TaskTracer) != 0
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.0.load::<u32>(Field::TaskFlags) & PF_EXITING != 0
    }

    /// Fills `frames`, innermost first, and returns how many there are.
    #[inline(always)]
    pub fn kernel_stack(self, frames: &mut [u64]) -> u64 {
        let (to, size) = (frames.as_mut_ptr().cast(), size_of_val(frames) as u32);
        // SAFETY: the helper writes `frames` and nothing else.
        u64::try_from(unsafe { helpers::bpf_get_task_stack(self.as_ptr().cast(), to, size, 0) })
            .unwrap_or(0)
            / 8
    }

    /// For an exiting task: whether it is the last thread of its process.
    #[inline(always)]
    pub fn ends_process(self) -> bool {
        self.address().follow(Field::TaskSignal).get::<u32>(Field::SignalLive) == 0
    }

    #[inline(always)]
    pub fn is_only_thread(self) -> bool {
        self.address().follow(Field::TaskSignal).get::<u32>(Field::SignalLive) == 1
    }

    /// The effective uid, as the host sees it.
    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.address().follow(Field::TaskCred).get(Field::CredEuid)
    }

    /// Whether another thread of its process is in `execve`, which ends the rest.
    #[inline(always)]
    pub fn is_ended_by_exec(self) -> bool {
        self.address().follow(Field::TaskSignal).follow(Field::SignalExecTask) != Address::NULL
    }

    /// The call that a syscall number means for this task, now.
    #[inline(always)]
    pub fn syscall(self, number: u32) -> Event {
        if self.0.load::<u32>(Field::TaskStatus) & TS_COMPAT != 0 {
            Event::syscall(AbiCode::I386, number)
        } else if number >> 30 == 1 {
            Event::syscall(AbiCode::X32, number & !X32_BIT)
        } else {
            Event::syscall(AbiCode::X86_64, number)
        }
    }

    #[inline(always)]
    pub fn registers(self) -> Registers {
        // SAFETY: the verifier knows that this points to a task.
        Registers(Typed(unsafe { helpers::bpf_task_pt_regs(self.as_ptr().cast()) } as *const u8))
    }

    /// The `struct file` behind one of its descriptors, or null.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Address {
        let table = self.address().follow(Field::TaskFiles).follow(Field::FilesTable);
        if descriptor >= table.get(Field::TableSize) {
            return Address::NULL;
        }
        table.follow(Field::TableFiles).plus(u64::from(descriptor) * 8).read()
    }

    #[inline(always)]
    pub fn start_of_code(self) -> u64 {
        self.address().follow(Field::TaskMemory).get(Field::MemoryCodeStart)
    }

    /// Where its command line is, and how long.
    #[inline(always)]
    pub fn command_line(self) -> (UserAddress, u64) {
        let memory = self.address().follow(Field::TaskMemory);
        let start: u64 = memory.get(Field::MemoryArgStart);
        (UserAddress(start), memory.get::<u64>(Field::MemoryArgEnd).wrapping_sub(start))
    }

    #[inline(always)]
    pub fn credentials(self, into: &mut Credentials) {
        let task = self.address();
        let (cred, proxy) = (task.follow(Field::TaskCred), task.follow(Field::TaskNamespaces));
        let pid = task.follow(Field::TaskPid);
        into.capabilities = cred.get(Field::CredPermitted);
        into.uid = cred.get(Field::CredEuid);
        into.no_new_privs = task.get::<u32>(Field::TaskAtomicFlags) & 1;
        into.is_worker = (task.get::<u32>(Field::TaskFlags) & PF_IO_OR_USER_WORKER) as u16;
        into.namespaces = [
            proxy.follow(Field::ProxyCgroup).get(Field::CgroupInode),
            proxy.follow(Field::ProxyIpc).get(Field::IpcInode),
            proxy.follow(Field::ProxyMount).get(Field::MountInode),
            proxy.follow(Field::ProxyNet).get(Field::NetInode),
            pid_namespace(upid(pid, pid.get(Field::PidLevel))),
            cred.follow(Field::CredNamespace).get(Field::UserInode),
            proxy.follow(Field::ProxyUts).get(Field::UtsInode),
        ];
    }
}

#[inline(always)]
fn upid(pid: Address, level: u32) -> Address {
    pid.plus(offset(Field::PidNumbers) + u64::from(level) * offset(Field::UpidSize))
}

#[inline(always)]
fn pid_namespace(upid: Address) -> u32 {
    upid.follow(Field::UpidNamespace).get(Field::PidInode)
}

/// The number that a `struct pid` has in the recorder's pid namespace, or 0 if it has none there.
///
/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn visible_id(pid: u64) -> u32 {
    let pid = Address(pid);
    let deepest: u32 = pid.get(Field::PidLevel);
    (0..PID_LEVELS)
        .take_while(|&level| level <= deepest)
        .map(|level| upid(pid, level))
        .find(|&upid| pid_namespace(upid) == config!(pid_namespace))
        .map_or(0, |upid| upid.get(Field::UpidNumber))
}

/// A `struct pt_regs`: the registers with which a task entered the kernel.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Registers(Typed);

impl Registers {
    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0.load::<u64>(Field::RegsNumber) as u32
    }

    #[inline(always)]
    pub fn instruction_pointer(self) -> u64 {
        self.0.load(Field::RegsIp)
    }

    #[inline(always)]
    pub fn stack_and_frame_pointer(self) -> (u64, u64) {
        (self.0.load(Field::RegsSp), self.0.load(Field::RegsBp))
    }

    /// The argument at a position, as the call's ABI passes it.
    #[inline(always)]
    pub fn arg<const POSITION: usize>(self, abi: AbiCode) -> u64 {
        use Field::{RegsBp, RegsBx, RegsCx, RegsDi, RegsDx, RegsR8, RegsR9, RegsR10, RegsSi};
        // Both are loaded: the verifier wants a constant offset in each load.
        let i386: u64 = self.0.load([RegsBx, RegsCx, RegsDx, RegsSi, RegsDi, RegsBp][POSITION]);
        let native = self.0.load([RegsDi, RegsSi, RegsDx, RegsR10, RegsR8, RegsR9][POSITION]);
        if abi == AbiCode::I386 { i386 & u64::from(u32::MAX) } else { native }
    }

    #[inline(always)]
    pub fn args(self, abi: AbiCode, into: &mut [u64; 6]) {
        into[0] = self.arg::<0>(abi);
        into[1] = self.arg::<1>(abi);
        into[2] = self.arg::<2>(abi);
        into[3] = self.arg::<3>(abi);
        into[4] = self.arg::<4>(abi);
        into[5] = self.arg::<5>(abi);
    }
}

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
pub struct TaskIteration {
    /// Starts with the file that the host reads.
    meta: &'static *mut c_void,
    task: *const u8,
}

impl TaskIteration {
    #[inline(always)]
    pub fn write<T>(&self, value: &T) {
        // SAFETY: the helper reads `value`, and writes only to the iterator's own file.
        unsafe {
            helpers::bpf_seq_write(
                self.meta.cast(),
                (&raw const *value).cast(),
                size_of::<T>() as u32,
            )
        };
    }

    /// `None` on the call that follows the last task.
    #[inline(always)]
    pub fn task(&self) -> Option<Task> {
        (!self.task.is_null()).then(|| Task::new(self.task))
    }
}
