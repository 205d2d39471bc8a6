//! The built-in kinds of work. Each checks its own result, and keeps its files in the current folder.

use std::{
    env,
    fs::{self, File},
    hint::black_box,
    io::{self, Read, Seek, Write},
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    num::NonZeroUsize,
    os::{
        fd::{AsFd, FromRawFd},
        unix::{fs::symlink, net::UnixStream},
    },
    process::Command,
    ptr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        mman::{MapFlags, MsFlags, ProtFlags, mmap, mprotect, msync, munmap},
        signal::{SigHandler, Signal, raise, signal},
    },
};
use observatory_common::protocol::Work;

/// The argument with which the agent exits at once.
pub const DO_NOTHING: &str = "nothing";

const MESSAGE: &[u8] = b"observatory";
const MIB: usize = 1 << 20;

pub fn run(work: Work, rounds: u32) -> io::Result<()> {
    let round = match work {
        Work::Wait => wait,
        Work::Files => files,
        Work::Memory => memory,
        Work::Processes => processes,
        Work::Threads => threads,
        Work::Signals => signals,
        Work::Pipes => pipes,
        Work::Sockets => sockets,
        Work::Mapping => mapping,
        Work::Disk => disk,
        Work::Timers => timers,
    };
    (0..rounds).try_for_each(|_| round())
}

fn check(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

fn pass_message(mut from: impl Write, mut to: impl Read) -> io::Result<()> {
    from.write_all(MESSAGE)?;
    let mut received = [0; MESSAGE.len()];
    to.read_exact(&mut received)?;
    check(received == MESSAGE, "the bytes that arrived are not those that were sent")
}

/// A file that has no name, so that nothing is left if the work fails.
fn nameless_file() -> io::Result<File> {
    let file = File::create_new("nameless")?;
    fs::remove_file("nameless")?;
    Ok(file)
}

fn wait() -> io::Result<()> {
    thread::sleep(Duration::from_millis(100));
    Ok(())
}

fn files() -> io::Result<()> {
    fs::create_dir("folder")?;
    fs::write("folder/draft", MESSAGE)?;
    fs::rename("folder/draft", "folder/file")?;
    symlink("file", "folder/link")?;
    check(fs::read("folder/link")? == MESSAGE, "a file does not hold what was written")?;
    check(fs::read_dir("folder")?.count() == 2, "a folder does not list its two entries")?;
    fs::remove_file("folder/link")?;
    fs::remove_file("folder/file")?;
    fs::remove_dir("folder")
}

fn memory() -> io::Result<()> {
    let block = black_box(vec![1_u8; 4 * MIB]);
    check(block.iter().step_by(4096).all(|&byte| byte == 1), "memory lost what was written")
}

fn processes() -> io::Result<()> {
    let status = Command::new(env::current_exe()?).arg(DO_NOTHING).status()?;
    check(status.success(), "a child process failed")
}

fn threads() -> io::Result<()> {
    const THREADS: u32 = 4;
    let arrived = Mutex::new(0);
    thread::scope(|scope| {
        (0..THREADS).try_for_each(|_| {
            let arrive = || {
                thread::yield_now();
                arrived.lock().map(|mut count| *count += 1).is_ok()
            };
            thread::Builder::new().spawn_scoped(scope, arrive).map(drop)
        })
    })?;
    check(arrived.into_inner().is_ok_and(|count| count == THREADS), "a thread did not run")
}

fn signals() -> io::Result<()> {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    extern "C" fn catch(_: i32) {
        CAUGHT.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { signal(Signal::SIGUSR1, SigHandler::Handler(catch)) }?;
    raise(Signal::SIGUSR1)?;
    check(CAUGHT.swap(false, Ordering::Relaxed), "a signal was not delivered")
}

fn pipes() -> io::Result<()> {
    let (reader, mut writer) = io::pipe()?;
    pass_message(&writer, &reader)?;
    writer.write_all(MESSAGE)?;
    let ready = poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)?;
    check(ready == 1, "a pipe with bytes in it is not readable")
}

fn sockets() -> io::Result<()> {
    let (near, far) = UnixStream::pair()?;
    pass_message(near, far)?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    pass_message(client, listener.accept()?.0)?;

    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    socket.send_to(MESSAGE, socket.local_addr()?)?;
    check(socket.recv(&mut [0; 64])? == MESSAGE.len(), "a datagram arrived cut")
}

fn mapping() -> io::Result<()> {
    const LENGTH: NonZeroUsize = NonZeroUsize::new(MIB).unwrap();
    // It keeps its name while it is mapped, which a shared folder may need to write it back.
    let mut file = File::create_new("mapped")?;
    file.set_len(MIB as u64)?;
    let writable = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping is new and as long as the file, and is not used after it is unmapped.
    unsafe {
        let start = mmap(None, LENGTH, writable, MapFlags::MAP_SHARED, &file, 0)?;
        start.cast::<u8>().write_bytes(7, MIB);
        msync(start, MIB, MsFlags::MS_SYNC)?;
        mprotect(start, MIB, ProtFlags::PROT_READ)?;
        munmap(start, MIB)?;
    }
    let mut first = [0];
    file.read_exact(&mut first)?;
    fs::remove_file("mapped")?;
    check(first == [7], "a file does not hold what was written to its mapping")
}

fn disk() -> io::Result<()> {
    const BLOCKS: usize = 8;
    let mut file = nameless_file()?;
    let mut block = vec![7; MIB];
    (0..BLOCKS).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    file.rewind()?;
    (0..BLOCKS).try_for_each(|_| file.read_exact(&mut block))?;
    file.set_len(0)?;
    file.sync_data()?;
    check(block[MIB - 1] == 7, "a large file does not hold what was written")
}

fn timers() -> io::Result<()> {
    thread::sleep(Duration::from_millis(1));
    let once = libc::itimerspec {
        it_interval: libc::timespec { tv_sec: 0, tv_nsec: 0 },
        it_value: libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 },
    };
    // SAFETY: the descriptor is new and goes to one owner; `once` outlives the call.
    let mut timer = unsafe {
        let fd = Errno::result(libc::timerfd_create(libc::CLOCK_MONOTONIC, 0))?;
        let timer = File::from_raw_fd(fd);
        Errno::result(libc::timerfd_settime(fd, 0, &once, ptr::null_mut()))?;
        timer
    };
    let mut expiries = [0; 8];
    timer.read_exact(&mut expiries)?;
    check(u64::from_ne_bytes(expiries) == 1, "a timer did not fire once")
}
