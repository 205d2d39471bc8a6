//! The fields of kernel structures that the programs read.
//!
//! Rust has no CO-RE relocations. The loader finds each offset in the running kernel's BTF and
//! writes it into a read-only global, which the verifier treats as a constant.

use super::arch::by_arch;

/// Where a [`Field`] is in the kernel's BTF.
pub struct FieldSource {
    /// A structure and the members that lead to the field. A bare structure stands for its size, and a
    /// last number picks a word of an array.
    pub path: &'static str,
    /// The one program that reads a field which a kernel may lack. The loader then refuses that program.
    pub only_for: Option<&'static str>,
}

macro_rules! fields {
    (@some) => { None };
    (@some $program:literal) => { Some($program) };
    ($($name:ident = $path:expr $(=> $program:literal)?,)*) => {
        #[derive(Clone, Copy)]
        pub enum Field { $($name),* }

        impl Field {
            /// By discriminant.
            pub const SOURCES: &[FieldSource] =
                &[$(FieldSource { path: $path, only_for: fields!(@some $($program)?) }),*];
        }
    };
}

fields! {
    TaskStatus = by_arch("task_struct.thread_info.status", "task_struct.thread_info.flags"),
    TaskFlags = "task_struct.flags",
    TaskAtomicFlags = "task_struct.atomic_flags",
    TaskTracer = "task_struct.ptrace",
    TaskHostId = "task_struct.pid",
    TaskThreadNode = "task_struct.thread_node",
    TaskTgid = "task_struct.tgid",
    TaskStartTime = "task_struct.start_time",
    TaskFileSystem = "task_struct.fs",
    WorkingFolder = "fs_struct.pwd.dentry",
    WorkingMount = "fs_struct.pwd.mnt",
    TaskName = "task_struct.comm",
    TaskParent = "task_struct.real_parent",
    TaskLeader = "task_struct.group_leader",
    TaskPid = "task_struct.thread_pid",
    TaskSignal = "task_struct.signal",
    TaskMemory = "task_struct.mm",
    TaskCred = "task_struct.real_cred",
    TaskNamespaces = "task_struct.nsproxy",
    TaskSeccompMode = "task_struct.seccomp.mode",
    TaskFilter = "task_struct.seccomp.filter",
    ListPrevious = "list_head.prev",
    SignalThreads = "signal_struct.thread_head",
    SignalLive = "signal_struct.live",
    SignalExecTask = "signal_struct.group_exec_task",
    MemoryArgStart = "mm_struct.arg_start",
    MemoryArgEnd = "mm_struct.arg_end",
    PidLevel = "pid.level",
    PidNumbers = "pid.numbers",
    UpidSize = "upid",
    UpidNumber = "upid.nr",
    UpidNamespace = "upid.ns",
    CredEuid = "cred.euid",
    CredPermitted = "cred.cap_permitted",
    CredNamespace = "cred.user_ns",
    ProxyCgroup = "nsproxy.cgroup_ns",
    ProxyIpc = "nsproxy.ipc_ns",
    ProxyMount = "nsproxy.mnt_ns",
    ProxyNet = "nsproxy.net_ns",
    ProxyUts = "nsproxy.uts_ns",
    CgroupInode = "cgroup_namespace.ns.inum",
    IpcInode = "ipc_namespace.ns.inum",
    MountInode = "mnt_namespace.ns.inum",
    NetInode = "net.ns.inum",
    PidInode = "pid_namespace.ns.inum",
    PidReaper = "pid_namespace.child_reaper",
    UserInode = "user_namespace.ns.inum",
    UtsInode = "uts_namespace.ns.inum",
    FilterOlder = "seccomp_filter.prev",
    FilterProgram = "seccomp_filter.prog",
    ProgramSource = "bpf_prog.orig_prog",
    SourceLength = "sock_fprog_kern.len",
    SourceCode = "sock_fprog_kern.filter",
    TaskFiles = "task_struct.files",
    FilesTable = "files_struct.fdt",
    TableFiles = "fdtable.fd",
    FileMode = "file.f_mode",
    TableSize = "fdtable.max_fds",
    FileMount = "file.f_path.mnt",
    MountVfs = "mount.mnt",
    MountRoot = "mount.mnt.mnt_root",
    MountPoint = "mount.mnt_mountpoint",
    MountParent = "mount.mnt_parent",
    InodeNumber = "inode.i_ino",
    MemoryCodeStart = "mm_struct.start_code",
    AreaStart = "vm_area_struct.vm_start",
    AreaEnd = "vm_area_struct.vm_end",
    AreaPage = "vm_area_struct.vm_pgoff",
    AreaFile = "vm_area_struct.vm_file",
    FileInode = "file.f_inode",
    FileDentry = "file.f_path.dentry",
    InodeMode = "inode.i_mode",
    InodeDevice = "inode.i_rdev",
    InodeSuperblock = "inode.i_sb",
    SuperblockMagic = "super_block.s_magic",
    SuperblockType = "super_block.s_type",
    TypeName = "file_system_type.name",
    DentryParent = "dentry.d_parent",
    DentryName = "dentry.d_name.name",
    SocketProtocol = "sock.sk_protocol" => "security_netlink_send",
    BufferData = "sk_buff.data" => "security_netlink_send",
    BufferLength = "sk_buff.len" => "security_netlink_send",
    RequestOpcode = "io_kiocb.opcode" => "io_uring_submit",
    SubmittedOpcode = "trace_event_raw_io_uring_submit_req.opcode" => "classic_io_uring_submit",
    FailedOpcode = "trace_event_raw_io_uring_req_failed.opcode" => "classic_io_uring_req_failed",
    FailedError = "trace_event_raw_io_uring_req_failed.error" => "classic_io_uring_req_failed",
    CheckedCapability = "trace_event_raw_cap_capable.cap" => "classic_cap_capable",
    CheckResult = "trace_event_raw_cap_capable.ret" => "classic_cap_capable",
    CloneFlags = "trace_event_raw_task_newtask.clone_flags" => "classic_task_newtask",
    RenamedTask = "trace_event_raw_task_rename.pid" => "classic_task_rename",
    NewName = "trace_event_raw_task_rename.newcomm" => "classic_task_rename",
    VsyscallIndex = "trace_event_raw_emulate_vsyscall.nr" => "classic_emulate_vsyscall",
    SyscallNumber = by_arch("pt_regs.orig_ax", "pt_regs.syscallno"),
    ProcessorState = by_arch("pt_regs.flags", "pt_regs.pstate"),
    InstructionPointer = by_arch("pt_regs.ip", "pt_regs.pc"),
    StackPointer = "pt_regs.sp",
    FramePointer = by_arch("pt_regs.bp", "pt_regs.regs.29"),
    LinkRegister = by_arch("pt_regs.ip", "pt_regs.regs.30"),
    // On Arm, a syscall's result takes the place of its first argument, so the kernel keeps a copy.
    Argument0 = by_arch("pt_regs.di", "pt_regs.orig_x0"),
    Argument1 = by_arch("pt_regs.si", "pt_regs.regs.1"),
    Argument2 = by_arch("pt_regs.dx", "pt_regs.regs.2"),
    Argument3 = by_arch("pt_regs.r10", "pt_regs.regs.3"),
    Argument4 = by_arch("pt_regs.r8", "pt_regs.regs.4"),
    Argument5 = by_arch("pt_regs.r9", "pt_regs.regs.5"),
    CompatArgument0 = by_arch("pt_regs.bx", "pt_regs.orig_x0"),
    CompatArgument1 = by_arch("pt_regs.cx", "pt_regs.regs.1"),
    CompatArgument2 = by_arch("pt_regs.dx", "pt_regs.regs.2"),
    CompatArgument3 = by_arch("pt_regs.si", "pt_regs.regs.3"),
    CompatArgument4 = by_arch("pt_regs.di", "pt_regs.regs.4"),
    CompatArgument5 = by_arch("pt_regs.bp", "pt_regs.regs.5"),
    // A kernel function has its next two arguments where a syscall does.
    FunctionArgument0 = by_arch("pt_regs.di", "pt_regs.regs.0"),
    FunctionResult = by_arch("pt_regs.ax", "pt_regs.regs.0"),
}

impl Field {
    pub const COUNT: usize = Self::SOURCES.len();
}
