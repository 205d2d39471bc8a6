//! Writes a syscall as a person would: `ioctl(7, KVM_RUN, 0)`.

use std::{collections::HashMap, sync::LazyLock};

use super::detail;
use crate::model::{Abi, text::Text};

const AT_FDCWD: u64 = 0xffff_ff9c;

/// Calls by their number of arguments. Any other is shown with all six registers.
const ARITY: [&str; 6] = [
    "fork vfork getpid getppid gettid getuid geteuid getgid getegid getpgrp setsid sync pause \
     sched_yield rt_sigreturn munlockall vhangup inotify_init restart_syscall",
    "close brk dup exit exit_group chdir fchdir chroot rmdir unlink umask uname fsync fdatasync \
     syncfs pipe alarm getpgid getsid setuid setgid setfsuid setfsgid sysinfo times time unshare \
     personality userfaultfd epoll_create epoll_create1 inotify_init1 set_tid_address eventfd acct \
     swapoff mlockall io_destroy timer_delete iopl shmdt",
    "stat fstat lstat munmap access dup2 nanosleep shutdown listen kill tkill flock truncate \
     ftruncate getcwd rename mkdir creat link symlink chmod fchmod gettimeofday getrlimit \
     setrlimit getrusage setpgid setreuid setregid getgroups setgroups capget capset sigaltstack \
     statfs fstatfs mlock munlock pivot_root arch_prctl umount2 sethostname setdomainname \
     clock_gettime clock_getres clock_settime set_robust_list eventfd2 pipe2 setns memfd_create \
     timerfd_create timerfd_gettime io_uring_setup io_setup fsopen pidfd_open clone3 msgget \
     delete_module rt_sigsuspend swapon socketcall",
    "read write open poll lseek mprotect ioctl readv writev msync mincore madvise socket connect \
     accept sendmsg recvmsg bind getsockname getpeername execve fcntl getdents getdents64 readlink \
     chown fchown lchown syslog setresuid getresuid setresgid getresgid mknod modify_ldt \
     sched_setaffinity sched_getaffinity tgkill mkdirat unlinkat symlinkat fchmodat faccessat dup3 \
     open_by_handle_at finit_module init_module seccomp getrandom bpf membarrier close_range \
     open_tree fsmount setitimer getpriority setpriority shmget shmat shmctl msgctl semget semop \
     inotify_add_watch pidfd_getfd landlock_create_ruleset",
    "rt_sigaction rt_sigprocmask pread64 pwrite64 sendfile socketpair wait4 ptrace reboot quotactl \
     quotactl_fd epoll_wait epoll_ctl openat openat2 mknodat newfstatat renameat readlinkat \
     utimensat fallocate timerfd_settime accept4 signalfd4 prlimit64 clock_nanosleep fadvise64 rseq \
     faccessat2 io_uring_register pkey_mprotect request_key tee vmsplice msgsnd sendmmsg getxattr \
     lgetxattr fgetxattr pidfd_send_signal rt_sigtimedwait timer_settime",
    "select mremap setsockopt getsockopt clone prctl mount waitid add_key keyctl fchownat linkat \
     ppoll preadv pwritev perf_event_open recvmmsg name_to_handle_at renameat2 execveat statx \
     move_mount fsconfig mount_setattr msgrcv setxattr lsetxattr fsetxattr kcmp",
];

/// Calls by the positions of their paths. The kernel programs know these five shapes.
const PATHS: [(&[usize], &str); 5] = [
    (
        &[0],
        "open creat stat lstat access execve chdir chroot mkdir rmdir unlink readlink chmod chown \
            lchown truncate mknod statfs umount2 swapon swapoff acct utime utimes setxattr lsetxattr \
            getxattr lgetxattr listxattr llistxattr removexattr lremovexattr memfd_create fsopen \
            delete_module",
    ),
    (
        &[1],
        "openat openat2 newfstatat statx faccessat faccessat2 execveat mkdirat mknodat unlinkat \
            readlinkat fchmodat fchmodat2 fchownat utimensat name_to_handle_at open_tree fspick \
            mount_setattr inotify_add_watch quotactl",
    ),
    (&[0, 1], "rename link symlink mount pivot_root add_key request_key"),
    (&[0, 2], "symlinkat"),
    (&[1, 3], "renameat renameat2 linkat move_mount"),
];

fn by_call<T: Copy>(
    lists: impl IntoIterator<Item = (T, &'static str)>,
) -> HashMap<&'static str, T> {
    lists
        .into_iter()
        .flat_map(|(value, calls)| calls.split(' ').map(move |call| (call, value)))
        .collect()
}

/// The positions of the arguments that are paths, or names like them.
pub fn path_arguments(syscall: &str) -> &'static [usize] {
    static POSITIONS: LazyLock<HashMap<&str, &[usize]>> = LazyLock::new(|| by_call(PATHS));
    POSITIONS.get(syscall).copied().unwrap_or_default()
}

/// `paths` holds the strings that were read for some of the arguments, by their position.
pub fn call(abi: Abi, syscall: &str, args: [u64; 6], paths: &[(usize, Text)]) -> Text {
    static ARITIES: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| by_call((0..).zip(ARITY)));
    let arity = ARITIES.get(syscall).copied();
    let fields = detail::on(abi, syscall)
        .filter(|detail| !detail.indirect)
        .map_or(&[][..], |detail| detail.fields);
    let first = fields.first().map_or(0, |field| args[usize::from(field.arg)] & field.mask);
    let show = |(position, &value): (usize, &u64)| {
        if let Some((_, path)) = paths.iter().find(|(at, _)| *at == position) {
            return format!("\"{}\"", path.replace('"', "\\\""));
        }
        if value & u64::from(u32::MAX) == AT_FDCWD
            && path_arguments(syscall).contains(&(position + 1))
        {
            return "AT_FDCWD".to_owned();
        }
        let Some(field) = fields.iter().find(|field| usize::from(field.arg) == position) else {
            return number(value);
        };
        let (named, rest) = (value & field.mask, value & u64::from(u32::MAX) & !field.mask);
        match field.name(named, first) {
            name if name.starts_with("0x") => number(named | rest),
            name if rest == 0 => name,
            name => format!("{name}|{rest:#x}"),
        }
    };
    let shown: Vec<String> = args[..arity.unwrap_or(6)].iter().enumerate().map(show).collect();
    format!("{syscall}({})", shown.join(", ")).into()
}

/// Small numbers, such as descriptors and -1, in decimal; addresses and flags in hex.
fn number(value: u64) -> String {
    let signed = u32::try_from(value).map_or(value.cast_signed(), |int| int.cast_signed().into());
    if (-4096..=65536).contains(&signed) { signed.to_string() } else { format!("{value:#x}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_only_real_arguments_and_names_them() {
        let show = |name, args| call(Abi::X86_64, name, args, &[]);
        assert_eq!(show("ioctl", [7, 0xae80, 0, 1, 2, 3]), "ioctl(7, KVM_RUN, 0)");
        assert_eq!(
            show("socket", [1, 0x8_0001, 0, 1, 2, 3]),
            "socket(AF_UNIX, SOCK_STREAM|0x80000, 0)"
        );
        let open = call(Abi::X86_64, "openat", [0xffff_ff9c, 1, 0, 0, 0, 0], &[(1, "/x".into())]);
        assert_eq!(open, "openat(AT_FDCWD, \"/x\", 0, 0)");
    }
}
