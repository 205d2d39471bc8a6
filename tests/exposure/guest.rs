//! Runs inside a sandbox: makes the agent's probes as they are, and again after each step by which a
//! sandbox could widen its reach. What works in any of them is the truth that `exposure` is held to.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::stat::{Mode, SFlag, makedev, mknod},
};

use crate::support::raw;

pub const WAYS: [&str; 5] = ["plain", "other-sockets", "user-namespace", "mount", "mknod"];
/// The folder that the sandbox shares with the test. It holds the agent, and takes the results.
pub const SHARED: &str = "/shared";
const NONE: Option<&str> = None;

/// Says that it is ready, and does nothing more until it is told to.
pub fn every_way(flags: &[String]) {
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
    for way in WAYS {
        let mut command = Command::new(format!("{SHARED}/e2e"));
        command.args(["subject", "one-way", way]).args(flags);
        // A filter may kill it, which is a result too.
        command.stdout(File::create(format!("{SHARED}/out/{way}")).unwrap()).status().unwrap();
    }
}

/// Takes one step, and becomes the agent. For a probe of its own, it prints `works NAME`.
pub fn one_way(args: &[String]) {
    let has = |flag: &str| args.iter().any(|it| it == flag);
    match args[0].as_str() {
        "other-sockets" => return other_sockets(has("--allow-module-load")),
        "user-namespace" => {
            let all =
                CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS;
            if unshare(all).is_err() {
                return;
            }
            keep_capabilities();
            reopen_a_folder();
        }
        "mount" => {
            let private = unshare(CloneFlags::CLONE_NEWNS)
                .and_then(|()| mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE));
            if private
                .and_then(|()| mount(Some("proc"), "/proc", Some("proc"), MsFlags::empty(), NONE))
                .is_err()
            {
                return;
            }
            reopen_a_folder();
        }
        "mknod" => {
            let _ = fs::create_dir("/dev/net");
            let mode = Mode::from_bits_truncate(0o600);
            let kvm = has("--kvm").then_some(("/dev/kvm", 232));
            for (path, minor) in [("/dev/fuse", 229), ("/dev/net/tun", 200)].into_iter().chain(kvm)
            {
                let _ = mknod(path, SFlag::S_IFCHR, mode, makedev(10, minor));
            }
            let _ = mknod("/dev/loop0", SFlag::S_IFBLK, mode, makedev(7, 0));
        }
        _ => reopen_a_pidfd(),
    }
    let flag = has("--allow-module-load").then_some("--allow-module-load");
    panic!("{}", Command::new(format!("{SHARED}/agent")).args(flag).exec());
}

/// Makes them ambient, so that they outlast the exec.
fn keep_capabilities() {
    const VERSION_3: u32 = 0x2008_0522;
    let (mut header, mut sets) = ([VERSION_3, 0], [[0_u32; 3]; 2]);
    // SAFETY: the header and the two halves of the sets are as large as version 3 says.
    unsafe {
        libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr());
        sets = sets.map(|[_, permitted, _]| [permitted; 3]);
        libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr());
        for capability in 0..64_u64 {
            libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE, capability, 0_u64, 0_u64);
        }
    }
}

/// Recent kernels allow this in a user namespace. The agent's probe does not ask for a folder.
fn reopen_a_folder() {
    let (folder, mut handle, mut mount_id) = (File::open("/tmp").unwrap(), [0_u32; 34], 0);
    handle[0] = 128;
    // SAFETY: the handle has the room that it states, and the name ends in NUL.
    let reopened = unsafe {
        let (folder, handle) = (folder.as_raw_fd(), handle.as_mut_ptr());
        libc::syscall(
            libc::SYS_name_to_handle_at,
            folder,
            c".".as_ptr(),
            handle,
            &raw mut mount_id,
            0,
        );
        libc::syscall(libc::SYS_open_by_handle_at, folder, handle, libc::O_DIRECTORY)
    };
    // ESTALE comes after the check of capabilities, where the folder's owner has no id in the namespace.
    if reopened >= 0 || io::Error::last_os_error().raw_os_error() == Some(libc::ESTALE) {
        println!("works open_by_handle");
    }
}

/// Recent kernels ask for no capability here.
fn reopen_a_pidfd() {
    let (pidfd, mut handle) =
        (raw::call(libc::SYS_pidfd_open, &[std::process::id().into(), 0]), [0_u32; 34]);
    handle[0] = 128;
    let mut mount_id = 0;
    // SAFETY: the handle has the room that it states, and the name ends in NUL.
    let reopened = unsafe {
        let (name, handle) = (c"".as_ptr(), handle.as_mut_ptr());
        libc::syscall(
            libc::SYS_name_to_handle_at,
            pidfd,
            name,
            handle,
            &raw mut mount_id,
            libc::AT_EMPTY_PATH,
        );
        libc::syscall(libc::SYS_open_by_handle_at, pidfd, handle, 0)
    };
    if reopened >= 0 {
        println!("works open_by_handle");
    }
}

/// By `socketpair` and by `socketcall`, in place of `socket`.
fn other_sockets(may_load_modules: bool) {
    #[cfg(target_arch = "x86_64")]
    const SOCKETCALL: i64 = 102;
    #[cfg(target_arch = "x86_64")]
    const SYS_SOCKET: i64 = 1;
    let sockets = [
        ("rtnetlink", [libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_ROUTE]),
        ("xfrm", [libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_XFRM]),
        ("af_packet", [libc::AF_PACKET, libc::SOCK_RAW, 0]),
        ("af_alg", [libc::AF_ALG, libc::SOCK_SEQPACKET, 0]),
        ("af_vsock", [libc::AF_VSOCK, libc::SOCK_STREAM, 0]),
    ];
    let sockets = &sockets[..if may_load_modules { 5 } else { 1 }];
    for &(name, arguments) in sockets {
        let ([family, kind, protocol], mut pair) = (arguments.map(i64::from), [0_i32; 2]);
        let paired =
            raw::call(libc::SYS_socketpair, &[family, kind, protocol, raw::address(&raw mut pair)]);
        // This error comes only after the family's code has made both sockets.
        if paired == raw::fails(libc::EOPNOTSUPP) {
            println!("works {name}");
        }
    }
    // These come last, since a filter may kill whoever makes a 32-bit call. Arm has no `socketcall`.
    #[cfg(target_arch = "x86_64")]
    for &(name, arguments) in sockets {
        // SAFETY: the new page has room for the three arguments. A 32-bit call can take its address.
        let page = unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
            let page = libc::mmap(
                std::ptr::null_mut(),
                4096,
                libc::PROT_READ | libc::PROT_WRITE,
                flags,
                -1,
                0,
            );
            page.cast::<[i32; 3]>().write(arguments);
            page
        };
        if raw::call_32_bit(SOCKETCALL, [SYS_SOCKET, raw::address(page), 0]) >= 0 {
            println!("works {name}");
        }
    }
}
