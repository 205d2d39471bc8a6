//! Names for the flags and choices in syscall arguments. The tables have x86's values.

use crate::model::{
    Arch,
    names::{self, Table, constants::SOCKET_TYPES, lookup},
};

pub(super) struct FlagSet {
    /// The bits that hold one of `choices`, rather than flags.
    choice_mask: u64,
    choices: Table,
    /// A flag of several bits comes before those that it includes. One of no bits names 0.
    flags: Table,
    rest: Rest,
    /// Whether it has the flags of `open`, of which Arm has four in other places.
    opens: bool,
}

/// What the bits are that have no name.
#[derive(Clone, Copy)]
enum Rest {
    Unknown,
    Permissions,
    /// The top six hold the logarithm of a huge page's size. This is the name of their shift.
    PageSize(&'static str),
    /// The lowest byte is a signal, and holds no flag.
    Signal,
}

const PAGE_SIZE_SHIFT: u32 = 26;

const fn mixed(choice_mask: u64, choices: Table, flags: Table) -> FlagSet {
    FlagSet { choice_mask, choices, flags, rest: Rest::Unknown, opens: false }
}

const fn flags(flags: Table) -> FlagSet {
    mixed(0, &[], flags)
}

const fn one_of(choices: Table) -> FlagSet {
    mixed(u64::MAX, choices, &[])
}

impl FlagSet {
    /// As in `O_RDWR|O_CREAT`. Bits that have no name come last, in hex.
    pub(super) fn describe(&self, value: u32, arch: Arch) -> String {
        let value =
            if self.opens && arch == Arch::Aarch64 { open_flags_as_on_x86(value) } else { value };
        let (mut names, mut rest) = (Vec::new(), u64::from(value));
        if let Some(choice) = lookup(self.choices, rest & self.choice_mask) {
            names.push(choice.to_owned());
            rest &= !self.choice_mask;
        }
        if let (Rest::Signal, number @ 1..) = (self.rest, value.to_le_bytes()[0]) {
            names.push(signal(number.into()));
            rest -= u64::from(number);
        }
        for &(flag, name) in self.flags {
            if if flag == 0 { value == 0 } else { rest & flag == flag } {
                names.push(name.to_owned());
                rest &= !flag;
            }
        }
        if let (Rest::PageSize(shift), size @ 1..) = (self.rest, rest >> PAGE_SIZE_SHIFT) {
            names.push(format!("{size}<<{shift}"));
            rest -= size << PAGE_SIZE_SHIFT;
        }
        match rest {
            _ if matches!(self.rest, Rest::Permissions) => names.push(mode(rest)),
            0 if names.is_empty() => names.push("0".to_owned()),
            0 => {}
            _ => names.push(format!("{rest:#x}")),
        }
        names.join("|")
    }
}

/// Arm has `O_DIRECTORY` and `O_NOFOLLOW` where x86 has `O_DIRECT` and `O_LARGEFILE`, and the reverse.
fn open_flags_as_on_x86(value: u32) -> u32 {
    value & !0x3_c000 | (value & 0xc000) << 2 | (value & 0x3_0000) >> 2
}

/// As in `0640`.
pub(super) fn mode(bits: u64) -> String {
    format!("0{:02o}", bits & 0xffff)
}

pub(super) fn signal(number: i32) -> String {
    const FIRST_REAL_TIME: i32 = 32;
    const LAST: i32 = 64;
    match (number, names::signal(number)) {
        (_, Some(name)) => name.to_owned(),
        (FIRST_REAL_TIME, _) => "SIGRTMIN".to_owned(),
        (FIRST_REAL_TIME..=LAST, _) => format!("SIGRT_{}", number - FIRST_REAL_TIME),
        _ => number.to_string(),
    }
}

const CLONE: Table = table! {
    CLONE_NEWTIME=0x80 CLONE_VM=0x100 CLONE_FS=0x200 CLONE_FILES=0x400 CLONE_SIGHAND=0x800
    CLONE_PIDFD=0x1000 CLONE_PTRACE=0x2000 CLONE_VFORK=0x4000 CLONE_PARENT=0x8000 CLONE_THREAD=0x10000
    CLONE_NEWNS=0x20000 CLONE_SYSVSEM=0x40000 CLONE_SETTLS=0x80000 CLONE_PARENT_SETTID=0x100000
    CLONE_CHILD_CLEARTID=0x200000 CLONE_UNTRACED=0x800000 CLONE_CHILD_SETTID=0x1000000
    CLONE_NEWCGROUP=0x2000000 CLONE_NEWUTS=0x4000000 CLONE_NEWIPC=0x8000000 CLONE_NEWUSER=0x10000000
    CLONE_NEWPID=0x20000000 CLONE_NEWNET=0x40000000 CLONE_IO=0x80000000
};

const OPEN: Table = table! {
    O_CREAT=0x40 O_EXCL=0x80 O_NOCTTY=0x100 O_TRUNC=0x200 O_APPEND=0x400 O_NONBLOCK=0x800
    O_SYNC=0x101000 O_DSYNC=0x1000 __O_SYNC=0x100000 O_DIRECT=0x4000 O_LARGEFILE=0x8000
    O_NOFOLLOW=0x20000 O_NOATIME=0x40000 O_CLOEXEC=0x80000 O_PATH=0x200000 O_TMPFILE=0x410000
    __O_TMPFILE=0x400000 O_DIRECTORY=0x10000 FASYNC=0x2000
};

const AT: Table = table! {
    AT_SYMLINK_NOFOLLOW=0x100 AT_REMOVEDIR=0x200 AT_SYMLINK_FOLLOW=0x400 AT_NO_AUTOMOUNT=0x800
    AT_EMPTY_PATH=0x1000 AT_RECURSIVE=0x8000
};

const SOCKET_FLAGS: Table = table! { SOCK_CLOEXEC=0x80000 SOCK_NONBLOCK=0x800 };

/// Declares the sets under the names that signatures.txt has for them.
macro_rules! sets {
    ($($name:ident = $set:expr;)*) => {
        pub(super) fn named(name: &str) -> Option<&'static FlagSet> {
            match name {
                $(stringify!($name) => Some(const { &$set }),)*
                _ => None,
            }
        }
    };
}

sets! {
    OPEN = FlagSet {
        opens: true, ..mixed(3, table! { O_RDONLY=0 O_WRONLY=1 O_RDWR=2 O_ACCMODE=3 }, OPEN)
    };
    DESCRIPTOR = FlagSet { opens: true, ..flags(OPEN) };
    CLOSE_RANGE = flags(table! { CLOSE_RANGE_UNSHARE=2 CLOSE_RANGE_CLOEXEC=4 });
    AT = flags(AT);
    STATX = mixed(0x6000, table! {
        AT_STATX_SYNC_AS_STAT=0 AT_STATX_FORCE_SYNC=0x2000 AT_STATX_DONT_SYNC=0x4000
    }, AT);
    ACCESS = flags(table! { F_OK=0 R_OK=4 W_OK=2 X_OK=1 });
    ACCESS_AT = flags(table! { AT_SYMLINK_NOFOLLOW=0x100 AT_EACCESS=0x200 AT_EMPTY_PATH=0x1000 });
    FILE_MODE = FlagSet { rest: Rest::Permissions, ..mixed(0xf000, table! {
        S_IFIFO=0x1000 S_IFCHR=0x2000 S_IFDIR=0x4000 S_IFBLK=0x6000 S_IFREG=0x8000 S_IFSOCK=0xc000
    }, table! { S_ISUID=0x800 S_ISGID=0x400 S_ISVTX=0x200 }) };
    READ_WRITE = flags(table! { RWF_HIPRI=1 RWF_DSYNC=2 RWF_SYNC=4 RWF_NOWAIT=8 RWF_APPEND=16 });
    SEEK = one_of(table! { SEEK_SET=0 SEEK_CUR=1 SEEK_END=2 SEEK_DATA=3 SEEK_HOLE=4 });
    SPLICE = flags(table! { SPLICE_F_MOVE=1 SPLICE_F_NONBLOCK=2 SPLICE_F_MORE=4 SPLICE_F_GIFT=8 });
    LOCK = flags(table! {
        LOCK_SH=1 LOCK_EX=2 LOCK_NB=4 LOCK_UN=8 LOCK_MAND=32 LOCK_READ=64 LOCK_WRITE=128
    });
    ALLOCATE = flags(table! {
        FALLOC_FL_KEEP_SIZE=1 FALLOC_FL_PUNCH_HOLE=2 FALLOC_FL_NO_HIDE_STALE=4
        FALLOC_FL_COLLAPSE_RANGE=8
        FALLOC_FL_ZERO_RANGE=16 FALLOC_FL_INSERT_RANGE=32 FALLOC_FL_UNSHARE_RANGE=64
    });
    FILE_ADVICE = one_of(table! {
        POSIX_FADV_NORMAL=0 POSIX_FADV_RANDOM=1 POSIX_FADV_SEQUENTIAL=2 POSIX_FADV_WILLNEED=3
        POSIX_FADV_DONTNEED=4 POSIX_FADV_NOREUSE=5
    });
    RENAME = flags(table! { RENAME_NOREPLACE=1 RENAME_EXCHANGE=2 RENAME_WHITEOUT=4 });
    ATTRIBUTE = flags(table! { XATTR_CREATE=1 XATTR_REPLACE=2 });
    MEMFD = FlagSet { rest: Rest::PageSize("MFD_HUGE_SHIFT"), ..flags(table! {
        MFD_CLOEXEC=1 MFD_ALLOW_SEALING=2 MFD_HUGETLB=4 MFD_NOEXEC_SEAL=8 MFD_EXEC=16
    }) };
    INOTIFY = flags(table! { IN_NONBLOCK=0x800 IN_CLOEXEC=0x80000 });

    MOUNT = flags(table! {
        MS_RDONLY=1 MS_NOSUID=2 MS_NODEV=4 MS_NOEXEC=8 MS_SYNCHRONOUS=0x10 MS_REMOUNT=0x20
        MS_MANDLOCK=0x40 MS_DIRSYNC=0x80 MS_NOSYMFOLLOW=0x100 MS_NOATIME=0x400 MS_NODIRATIME=0x800
        MS_BIND=0x1000 MS_MOVE=0x2000 MS_REC=0x4000 MS_SILENT=0x8000 MS_UNBINDABLE=0x20000
        MS_PRIVATE=0x40000 MS_SLAVE=0x80000 MS_SHARED=0x100000 MS_RELATIME=0x200000
        MS_STRICTATIME=0x1000000 MS_LAZYTIME=0x2000000 MS_POSIXACL=0x10000 MS_KERNMOUNT=0x400000
        MS_I_VERSION=0x800000 MS_SUBMOUNT=0x4000000 MS_NOREMOTELOCK=0x8000000 MS_NOSEC=0x10000000
        MS_BORN=0x20000000 MS_ACTIVE=0x40000000 MS_NOUSER=0x80000000
    });
    UNMOUNT = flags(table! { MNT_FORCE=1 MNT_DETACH=2 MNT_EXPIRE=4 UMOUNT_NOFOLLOW=8 });
    FSOPEN = flags(table! { FSOPEN_CLOEXEC=1 });
    FSMOUNT = flags(table! { FSMOUNT_CLOEXEC=1 });
    FSCONFIG = one_of(table! {
        FSCONFIG_SET_FLAG=0 FSCONFIG_SET_STRING=1 FSCONFIG_SET_BINARY=2 FSCONFIG_SET_PATH=3
        FSCONFIG_SET_PATH_EMPTY=4 FSCONFIG_SET_FD=5 FSCONFIG_CMD_CREATE=6 FSCONFIG_CMD_RECONFIGURE=7
    });
    MOUNT_ATTRIBUTES = flags(table! {
        MOUNT_ATTR_RDONLY=1 MOUNT_ATTR_NOSUID=2 MOUNT_ATTR_NODEV=4 MOUNT_ATTR_NOEXEC=8
        MOUNT_ATTR_NOATIME=0x10 MOUNT_ATTR_STRICTATIME=0x20 MOUNT_ATTR_NODIRATIME=0x80
    });
    OPEN_TREE = flags(table! {
        OPEN_TREE_CLONE=1 OPEN_TREE_CLOEXEC=0x80000 AT_SYMLINK_NOFOLLOW=0x100 AT_NO_AUTOMOUNT=0x800
        AT_EMPTY_PATH=0x1000 AT_RECURSIVE=0x8000 AT_REMOVEDIR=0x200 AT_SYMLINK_FOLLOW=0x400
    });
    MOVE_MOUNT = flags(table! {
        MOVE_MOUNT_F_SYMLINKS=1 MOVE_MOUNT_F_AUTOMOUNTS=2 MOVE_MOUNT_F_EMPTY_PATH=4
        MOVE_MOUNT_T_SYMLINKS=0x10 MOVE_MOUNT_T_AUTOMOUNTS=0x20 MOVE_MOUNT_T_EMPTY_PATH=0x40
        MOVE_MOUNT_SET_GROUP=0x100
    });

    PROTECTION = flags(table! {
        PROT_NONE=0 PROT_READ=1 PROT_WRITE=2 PROT_EXEC=4 PROT_SEM=8 PROT_GROWSDOWN=0x1000000
        PROT_GROWSUP=0x2000000
    });
    MAP = FlagSet { rest: Rest::PageSize("MAP_HUGE_SHIFT"), ..mixed(0xf, table! {
        MAP_FILE=0 MAP_SHARED=1 MAP_PRIVATE=2 MAP_SHARED_VALIDATE=3
    }, table! {
        MAP_FIXED=0x10 MAP_ANONYMOUS=0x20 MAP_32BIT=0x40 MAP_NORESERVE=0x4000 MAP_POPULATE=0x8000
        MAP_NONBLOCK=0x10000 MAP_GROWSDOWN=0x100 MAP_DENYWRITE=0x800 MAP_EXECUTABLE=0x1000
        MAP_LOCKED=0x2000 MAP_STACK=0x20000 MAP_HUGETLB=0x40000 MAP_SYNC=0x80000
        MAP_FIXED_NOREPLACE=0x100000
    }) };
    REMAP = flags(table! { MREMAP_MAYMOVE=1 MREMAP_FIXED=2 MREMAP_DONTUNMAP=4 });
    SYNC = flags(table! { MS_ASYNC=1 MS_INVALIDATE=2 MS_SYNC=4 });
    LOCK_ALL = flags(table! { MCL_CURRENT=1 MCL_FUTURE=2 MCL_ONFAULT=4 });
    BARRIER = one_of(table! {
        MEMBARRIER_CMD_QUERY=0 MEMBARRIER_CMD_GLOBAL=1 MEMBARRIER_CMD_GLOBAL_EXPEDITED=2
        MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED=4 MEMBARRIER_CMD_PRIVATE_EXPEDITED=8
        MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED=16 MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE=32
        MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE=64 MEMBARRIER_CMD_PRIVATE_EXPEDITED_RSEQ=128
        MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ=256
    });
    USERFAULT = flags(table! { UFFD_USER_MODE_ONLY=1 O_NONBLOCK=0x800 O_CLOEXEC=0x80000 });

    SOCKET = mixed(0xf, SOCKET_TYPES, SOCKET_FLAGS);
    SOCKET_FLAGS = flags(SOCKET_FLAGS);
    SHUTDOWN = one_of(table! { SHUT_RD=0 SHUT_WR=1 SHUT_RDWR=2 });
    MESSAGE = flags(table! {
        MSG_OOB=1 MSG_PEEK=2 MSG_DONTROUTE=4 MSG_CTRUNC=8 MSG_TRUNC=0x20 MSG_DONTWAIT=0x40 MSG_EOR=0x80
        MSG_WAITALL=0x100 MSG_CONFIRM=0x800 MSG_ERRQUEUE=0x2000 MSG_NOSIGNAL=0x4000 MSG_MORE=0x8000
        MSG_WAITFORONE=0x10000 MSG_ZEROCOPY=0x4000000 MSG_FASTOPEN=0x20000000 MSG_CMSG_CLOEXEC=0x40000000
        MSG_PROBE=0x10 MSG_FIN=0x200 MSG_SYN=0x400 MSG_RST=0x1000 MSG_SENDPAGE_NOTLAST=0x20000
        MSG_BATCH=0x40000 MSG_NO_SHARED_FRAGS=0x80000 MSG_CMSG_COMPAT=0x80000000
    });

    EPOLL = flags(table! { EPOLL_CLOEXEC=0x80000 });
    EPOLL_CONTROL = one_of(table! { EPOLL_CTL_ADD=1 EPOLL_CTL_DEL=2 EPOLL_CTL_MOD=3 });
    EVENTFD = flags(table! { EFD_SEMAPHORE=1 EFD_CLOEXEC=0x80000 EFD_NONBLOCK=0x800 });
    RING_ENTER = flags(table! {
        IORING_ENTER_GETEVENTS=1 IORING_ENTER_SQ_WAKEUP=2 IORING_ENTER_SQ_WAIT=4 IORING_ENTER_EXT_ARG=8
        IORING_ENTER_REGISTERED_RING=16
    });
    CLOCK = one_of(table! {
        CLOCK_REALTIME=0 CLOCK_MONOTONIC=1 CLOCK_PROCESS_CPUTIME_ID=2 CLOCK_THREAD_CPUTIME_ID=3
        CLOCK_MONOTONIC_RAW=4 CLOCK_REALTIME_COARSE=5 CLOCK_MONOTONIC_COARSE=6 CLOCK_BOOTTIME=7
        CLOCK_REALTIME_ALARM=8 CLOCK_BOOTTIME_ALARM=9 CLOCK_SGI_CYCLE=10 CLOCK_TAI=11
    });
    TIMER = flags(table! { TIMER_ABSTIME=1 });
    TIMERFD = flags(table! {
        TFD_TIMER_ABSTIME=1 TFD_TIMER_CANCEL_ON_SET=2 TFD_CLOEXEC=0x80000 TFD_NONBLOCK=0x800
    });
    INTERVAL = one_of(table! { ITIMER_REAL=0 ITIMER_VIRTUAL=1 ITIMER_PROF=2 });
    SIGNAL_MASK = one_of(table! { SIG_BLOCK=0 SIG_UNBLOCK=1 SIG_SETMASK=2 });
    SIGNALFD = flags(table! { SFD_CLOEXEC=0x80000 SFD_NONBLOCK=0x800 });

    CLONE = FlagSet { rest: Rest::Signal, ..flags(CLONE) };
    UNSHARE = flags(CLONE);
    WAIT = flags(table! {
        WNOHANG=1 WSTOPPED=2 WEXITED=4 WCONTINUED=8 WNOWAIT=0x1000000 __WNOTHREAD=0x20000000
        __WALL=0x40000000 __WCLONE=0x80000000
    });
    WAIT_FOR = one_of(table! { P_ALL=0 P_PID=1 P_PGID=2 P_PIDFD=3 });
    RESOURCE = one_of(table! {
        RLIMIT_CPU=0 RLIMIT_FSIZE=1 RLIMIT_DATA=2 RLIMIT_STACK=3 RLIMIT_CORE=4 RLIMIT_RSS=5
        RLIMIT_NPROC=6 RLIMIT_NOFILE=7 RLIMIT_MEMLOCK=8 RLIMIT_AS=9 RLIMIT_LOCKS=10
        RLIMIT_SIGPENDING=11 RLIMIT_MSGQUEUE=12 RLIMIT_NICE=13 RLIMIT_RTPRIO=14 RLIMIT_RTTIME=15
    });
    USAGE = one_of(table! { RUSAGE_SELF=0 RUSAGE_THREAD=1 RUSAGE_CHILDREN=0xffffffff });
    PRIORITY = one_of(table! { PRIO_PROCESS=0 PRIO_PGRP=1 PRIO_USER=2 });
    RANDOM = flags(table! { GRND_NONBLOCK=1 GRND_RANDOM=2 GRND_INSECURE=4 });
    PERF = flags(table! {
        PERF_FLAG_FD_NO_GROUP=1 PERF_FLAG_FD_OUTPUT=2 PERF_FLAG_PID_CGROUP=4 PERF_FLAG_FD_CLOEXEC=8
    });
}
