//! The agent as the first process of a microVM.

use std::{
    convert::Infallible,
    env,
    fmt::Display,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{chroot, symlink},
            process::CommandExt,
        },
    },
    path::Path,
    process::Command,
    ptr, thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
    sys::{
        socket::{AddressFamily, SockFlag, SockType, socket},
        termios::{ControlFlags, SetArg, cfmakeraw, tcdrain, tcgetattr, tcsetattr},
    },
    unistd::{dup2_stderr, dup2_stdin, dup2_stdout, getpid, sethostname},
};
use observatory_common::protocol::STORED_TASKS_PATH;

use crate::serve;

const NONE: Option<&str> = None;
const DISK: &str = "/dev/vda";
const TIME_FOR_DISK: Duration = Duration::from_secs(10);

/// `boot PROGRAM ARGS…`, from an initramfs: moves onto the disk, and runs the program there.
///
/// An error ends process 1, so the kernel panics, and the host sees both on the console.
pub fn boot(command: &[String]) -> io::Result<Infallible> {
    let (program, args) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    only_as_first_process()?;
    mount_new("devtmpfs", "/dev")?;
    take_console()?;
    mount_disk(&load_modules()?)?;
    for (kind, target) in [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("devtmpfs", "/dev"),
        ("devpts", "/dev/pts"),
        ("tmpfs", "/dev/shm"),
    ] {
        mount_new(kind, target)?;
    }
    raise_loopback().map_err(failed("raise the loopback interface"))?;
    sethostname("localhost")?;
    Err(failed(program)(Command::new(program).args(args).exec()))
}

/// `vm reboot|power-off FOLDER`, in a root that is ready: serves the host, and ends the machine.
pub fn serve(args: &[String]) -> io::Result<Infallible> {
    // On Arm, cloud-hypervisor adds a kernel parameter after ours, so it arrives here.
    let (ending, folder) = match args {
        [ending, folder, ..] if ending == "reboot" => (libc::RB_AUTOBOOT, folder),
        [ending, folder, ..] if ending == "power-off" => (libc::RB_POWER_OFF, folder),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    only_as_first_process()?;
    env::set_current_dir(folder).map_err(failed(folder))?;
    link_standard_streams();
    silence_kernel();
    // Read before any command runs, since a command could change the file.
    let stored = fs::read(STORED_TASKS_PATH).map_err(failed(STORED_TASKS_PATH))?;
    serve::serve(&serde_json::from_slice::<Vec<_>>(&stored)?)?;
    // It fails where the output is no terminal, and has no queue.
    let _ = tcdrain(io::stdout());
    // SAFETY: it takes no pointer.
    unsafe { libc::reboot(ending) };
    Err(io::Error::last_os_error())
}

/// A panic follows the end of process 1 at once, and would cut off what the console still holds.
pub fn flush_console() {
    if getpid().as_raw() == 1 {
        let _ = tcdrain(io::stderr());
    }
}

/// On a host, these commands would unmount its root or switch it off.
fn only_as_first_process() -> io::Result<()> {
    match getpid().as_raw() {
        1 => Ok(()),
        _ => Err(io::Error::other("this command is only for the first process of a microVM")),
    }
}

fn failed<E: Display>(what: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}

fn mount_new(kind: &str, target: &str) -> io::Result<()> {
    fs::create_dir_all(target).map_err(failed(target))?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), NONE)
        .map_err(failed(format!("cannot mount {kind} on {target}")))
}

/// Makes the console our three streams, passing every byte as it is.
fn take_console() -> io::Result<()> {
    let console = File::options().read(true).write(true).open("/dev/console")?;
    let mut modes = tcgetattr(&console)?;
    cfmakeraw(&mut modes);
    modes.control_flags |= ControlFlags::CLOCAL;
    tcsetattr(&console, SetArg::TCSANOW, &modes)?;
    Ok(dup2_stdin(&console).and(dup2_stdout(&console)).and(dup2_stderr(&console))?)
}

/// Scripts expect these of a container. One that is already there stays.
fn link_standard_streams() {
    let _ = symlink("/proc/self/fd", "/dev/fd");
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        let _ = symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"));
    }
}

/// Leaves the console to our frames, but for a panic.
fn silence_kernel() {
    const SET_CONSOLE_LEVEL: i32 = 8;
    // SAFETY: this action takes no buffer. If it fails, the console is only noisier.
    unsafe { libc::klogctl(SET_CONSOLE_LEVEL, ptr::null_mut(), 1) };
}

/// Returns the failures. Some are expected, as KVM's in a guest that is not offered it.
fn load_modules() -> io::Result<Vec<String>> {
    let mut files: Vec<_> = fs::read_dir("/modules")?.flatten().map(|file| file.path()).collect();
    files.sort();
    let mut failures = Vec::new();
    for file in files {
        let module = File::open(&file)?;
        // SAFETY: the descriptor is open, and the parameters are an empty C string.
        let result =
            unsafe { libc::syscall(libc::SYS_finit_module, module.as_raw_fd(), c"".as_ptr(), 0) };
        if let Err(errno) = Errno::result(result) {
            failures.push(format!("{}: {errno}", file.display()));
        }
    }
    Ok(failures)
}

fn mount_disk(module_failures: &[String]) -> io::Result<()> {
    let start = Instant::now();
    while !Path::new(DISK).exists() && start.elapsed() < TIME_FOR_DISK {
        thread::sleep(Duration::from_millis(10));
    }
    fs::create_dir("/disk")?;
    // Synchronous, so that the monitor serves a write during the step that makes it.
    let flags = MsFlags::MS_SYNCHRONOUS | MsFlags::MS_DIRSYNC | MsFlags::MS_NOATIME;
    mount(Some(DISK), "/disk", Some("ext4"), flags, Some("noinit_itable")).map_err(|errno| {
        module_failures.iter().for_each(|failure| eprintln!("{failure}"));
        let driver = missing_driver();
        io::Error::other(format!(
            "cannot mount {DISK} ({errno}); the kernel needs {driver}, built in or in /lib/modules"
        ))
    })?;
    env::set_current_dir("/disk")?;
    mount(Some("."), "/", NONE, MsFlags::MS_MOVE, NONE)?;
    chroot(".")?;
    env::set_current_dir("/")
}

/// The first of the drivers between us and the disk's files that is not there.
fn missing_driver() -> &'static str {
    let _ = mount_new("sysfs", "/sys");
    let has_any = |folder| fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    if Path::new(DISK).exists() {
        "ext4"
    } else if has_any("/sys/bus/virtio/devices") {
        "virtio_blk"
    } else if has_any("/sys/bus/pci/devices") {
        "virtio_pci"
    } else {
        "virtio_mmio (CONFIG_VIRTIO_MMIO), through which this monitor offers its disk"
    }
}

fn raise_loopback() -> nix::Result<()> {
    const UP: libc::c_short = 1;
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|byte| libc::c_char::from_ne_bytes([byte])));
    let request =
        libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: UP } };
    // SAFETY: this command reads one `ifreq`, of which only the name and the flags.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) })
        .map(drop)
}
