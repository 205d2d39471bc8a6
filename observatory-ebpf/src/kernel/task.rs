//! What the kernel knows of a task.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as helpers;
use bytemuck::Pod;
use observatory_common::kernel::{AbiCode, Credentials, Event, Field, Name, arch::IS_ARM};

use super::{
    address::{Address, Typed, UserAddress, offset},
    registers::Registers,
};
use crate::shared::config;

const TS_COMPAT: u32 = 2;
const X32_BIT: u32 = 1 << 30;
const PF_EXITING: u32 = 4;
const PF_IO_OR_USER_WORKER: u32 = 0x10 | 0x4000;
const SECCOMP_MODE_DEAD: u32 = 3;
/// How many nested pid namespaces are searched for the recorder's.
const PID_LEVELS: u32 = 8;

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

    /// As [`host_pid`](Self::host_pid) in one instruction, for a task whose type the verifier knows.
    #[inline(always)]
    pub fn load_host_pid(self) -> u32 {
        self.0.load(Field::TaskTgid)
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

    /// When it was made, in nanoseconds.
    #[inline(always)]
    pub fn start_time(self) -> u64 {
        self.0.load(Field::TaskStartTime)
    }

    /// As [`start_time`](Self::start_time), for a task whose type the verifier does not know.
    #[inline(always)]
    pub fn read_start_time(self) -> u64 {
        self.address().get(Field::TaskStartTime)
    }

    /// The `struct dentry` of its working folder.
    #[inline(always)]
    pub fn working_folder(self) -> Address {
        self.address().follow(Field::TaskFileSystem).follow(Field::WorkingFolder)
    }

    /// The `struct vfsmount` of its working folder.
    #[inline(always)]
    pub fn working_mount(self) -> Address {
        self.address().follow(Field::TaskFileSystem).follow(Field::WorkingMount)
    }

    #[inline(always)]
    fn own_pid_namespace(self) -> Address {
        let pid = self.address().follow(Field::TaskPid);
        upid(pid, pid.get(Field::PidLevel)).follow(Field::UpidNamespace)
    }

    /// The inodes of its mount and pid namespaces, as the halves of one word.
    #[inline(always)]
    pub fn namespaces(self) -> u64 {
        let mount: u32 = self
            .address()
            .follow(Field::TaskNamespaces)
            .follow(Field::ProxyMount)
            .get(Field::MountInode);
        u64::from(mount) << 32 | u64::from(self.own_pid_namespace().get::<u32>(Field::PidInode))
    }

    /// When the init of its pid namespace was made. Unlike an inode's number, that is never used again.
    #[inline(always)]
    pub fn start_of_pid_namespace(self) -> u64 {
        Self::at(self.own_pid_namespace().follow(Field::PidReaper)).read_start_time()
    }

    /// When its process was made, in nanoseconds.
    #[inline(always)]
    pub fn start_of_process(self) -> u64 {
        Self::at(self.address().follow(Field::TaskLeader)).read_start_time()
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
        let is_compat = match IS_ARM {
            true => self.registers().is_in_32_bit_mode(),
            false => self.0.load::<u32>(Field::TaskStatus) & TS_COMPAT != 0,
        };
        if is_compat {
            Event::syscall(AbiCode::COMPAT, number)
        } else if !IS_ARM && number >> 30 == 1 {
            Event::syscall(AbiCode::X32, number & !X32_BIT)
        } else {
            Event::syscall(AbiCode::NATIVE, number)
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

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
pub struct TaskIteration {
    /// Starts with the file that the host reads.
    meta: &'static *mut c_void,
    task: *const u8,
}

impl TaskIteration {
    #[inline(always)]
    pub fn write<T: Pod>(&self, value: &T) {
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
