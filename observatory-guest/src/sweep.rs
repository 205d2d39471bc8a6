//! Makes the calls of the sweep in child processes, so that a kill or a hang costs only one try.

#[cfg_attr(target_arch = "aarch64", path = "sweep/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "sweep/x86_64.rs")]
mod arch;

use std::{
    io,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::{
        mman::{MapFlags, ProtFlags, mmap_anonymous},
        resource::{Resource, setrlimit},
        signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, Pid, alarm, close, fork},
};
use observatory_common::protocol::sweep::{Argument, Loss, MAX_CALLS, MAX_TOGETHER, Try, Width};

/// The room for one argument. The kernel's own pages may be larger.
const PAGE: usize = 4096;
const PAGES: usize = 16 * MAX_TOGETHER;
/// Free in the agent, and in a new 32-bit process.
const LOW_ADDRESS: usize = 0x7000_0000;

/// The tries of each group share a process. Returns those that did not come back, by their index among all.
pub fn run(groups: Vec<Vec<Try>>, patience: Duration) -> io::Result<Vec<(usize, Loss)>> {
    extern "C" fn interrupt(_: i32) {}
    let action = SigAction::new(SigHandler::Handler(interrupt), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(Signal::SIGALRM, &action) }?;
    // SAFETY: the page is zeroed, is never unmapped, and is used only through this atomic.
    let current = unsafe { map(None, 1, MapFlags::MAP_SHARED)?.cast::<AtomicUsize>().as_ref() };
    // Only children write to these, so each child finds them zeroed.
    let pages = map(NonZeroUsize::new(LOW_ADDRESS), PAGES, MapFlags::MAP_PRIVATE)?;

    let (mut lost, mut done) = (Vec::new(), 0);
    for group in set_aside(groups)?.split_inclusive(|&byte| byte == b'\n') {
        let group: Vec<Try> = serde_json::from_slice(group)?;
        let mut tries = &group[..];
        while !tries.is_empty() {
            current.store(0, SeqCst);
            // SAFETY: the agent has one thread here, so the child may do anything.
            let ForkResult::Parent { child } = (unsafe { fork() })? else {
                make_all(tries, current, pages)
            };
            let loss = wait(child, current, patience)?;
            let last = current.load(SeqCst);
            lost.extend(loss.map(|loss| (done + last, loss)));
            (tries, done) = (&tries[last + 1..], done + last + 1);
        }
    }
    alarm::cancel();
    Ok(lost)
}

/// Moves the groups into shared memory, a line for each. A fork copies the page tables of the heap but not
/// of that, and copying them was most of the sweep's work in the kernel.
fn set_aside(groups: Vec<Vec<Try>>) -> io::Result<&'static [u8]> {
    let mut lines = Vec::new();
    for group in groups {
        serde_json::to_writer(&mut lines, &group)?;
        lines.push(b'\n');
    }
    let start = map(None, lines.len() / PAGE + 1, MapFlags::MAP_SHARED)?;
    // SAFETY: the mapping is new, is long enough, and is never unmapped.
    let kept = unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), lines.len()) };
    kept.copy_from_slice(&lines);
    drop(lines);
    // SAFETY: it only gives free memory back.
    unsafe { libc::malloc_trim(0) };
    Ok(kept)
}

fn map(hint: Option<NonZeroUsize>, pages: usize, flags: MapFlags) -> io::Result<NonNull<u8>> {
    let length = NonZeroUsize::new(pages * PAGE).ok_or(Errno::EINVAL)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
    Ok(unsafe { mmap_anonymous(hint, length, access, flags) }?.cast())
}

fn wait(child: Pid, current: &AtomicUsize, patience: Duration) -> io::Result<Option<Loss>> {
    let seconds = u32::try_from(patience.as_secs()).unwrap_or(u32::MAX).max(1);
    let mut before = 0;
    loop {
        alarm::set(seconds);
        match waitpid(child, None) {
            Ok(WaitStatus::Exited(..)) => return Ok(None),
            Ok(WaitStatus::Signaled(_, signal, _)) => return Ok(Some(Loss::Killed(signal as i32))),
            Err(Errno::EINTR) if current.load(SeqCst) != before => before = current.load(SeqCst),
            Ok(_) | Err(Errno::EINTR) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    // It is not waited for, since it may be in a sleep that no signal ends.
    let _ = kill(child, Signal::SIGKILL);
    Ok(Some(Loss::Hung))
}

/// A call may take away the C library's thread pointer, so from the first try on this uses neither that
/// library nor the heap.
fn make_all(tries: &[Try], current: &AtomicUsize, pages: NonNull<u8>) -> ! {
    // A limit of one byte also keeps a killed try from the host's core dump handler.
    let _ = setrlimit(Resource::RLIMIT_CORE, 1, 1);
    // A zeroed field names descriptor 0, and that must not be the channel to the host.
    (0..=2).for_each(|fd| _ = close(fd));
    let mut memory = Memory { pages, used: 1, earlier: [(0, pages); MAX_CALLS] };
    for (index, one) in tries.iter().enumerate() {
        current.store(index, SeqCst);
        for (index, call) in one.calls.iter().enumerate() {
            let mut registers = [0; 6];
            for (register, argument) in registers.iter_mut().zip(&call.arguments) {
                *register = memory.value(argument);
            }
            // SAFETY: the arguments point only into this process's spare pages and new mappings.
            let result = unsafe { arch::make(call, registers, &memory) };
            memory.earlier[index] = (result, memory.page(memory.used - 1));
        }
    }
    arch::exit()
}

/// Where arguments are laid out. It lies below 4 GiB, so that every ABI can point into it. Its first page is
/// kept for a program that makes the call.
struct Memory {
    pages: NonNull<u8>,
    used: usize,
    /// The result and the last page of each call of the current try.
    earlier: [(i64, NonNull<u8>); MAX_CALLS],
}

impl Memory {
    fn page(&self, index: usize) -> NonNull<u8> {
        assert!(index < PAGES);
        // SAFETY: the page lies within the mapping.
        unsafe { self.pages.add(index * PAGE) }
    }

    fn new_page(&mut self) -> NonNull<u8> {
        let page = self.page(self.used);
        self.used += 1;
        // The recorder cannot read an argument from a page that was never touched.
        // SAFETY: there is no reference to the page.
        unsafe { page.write_volatile(0) };
        page
    }

    fn value(&mut self, argument: &Argument) -> i64 {
        let write = |page: NonNull<u8>, at: usize, bytes: &[u8]| {
            assert!(at + bytes.len() < PAGE);
            // SAFETY: the bytes fit into the page, to which there is no reference.
            unsafe { page.add(at).copy_from(NonNull::from(bytes).cast(), bytes.len()) }
        };
        let size = |width| if width == Width::Bits32 { 4 } else { 8 };
        let page = match *argument {
            Argument::Number(number) => return number,
            Argument::Result(call) => return self.earlier[call].0,
            Argument::Output { call, width, field } => {
                let mut bytes = [0; 8];
                assert!((field + 1) * size(width) <= PAGE);
                // SAFETY: the field lies within the page, and fits into `bytes`.
                unsafe {
                    let from = self.earlier[call].1.add(field * size(width));
                    from.as_ptr().copy_to(bytes.as_mut_ptr(), size(width));
                }
                return i64::from_le_bytes(bytes);
            }
            Argument::Text(ref text) => {
                let page = self.new_page();
                write(page, 0, text.as_bytes());
                page
            }
            Argument::Fields(width, ref fields) => {
                let page = self.new_page();
                for (index, field) in fields.iter().enumerate() {
                    write(
                        page,
                        index * size(width),
                        &self.value(field).to_le_bytes()[..size(width)],
                    );
                }
                page
            }
        };
        page.as_ptr() as i64
    }
}

#[cfg(test)]
mod tests {
    use observatory_common::protocol::sweep::{Call, Entry};

    use super::*;

    #[test]
    fn a_hang_or_a_kill_costs_only_its_own_try() {
        let call = |number: i64, arguments: &[Argument]| Call {
            entry: Entry::Native,
            number: number.try_into().unwrap(),
            arguments: arguments.to_vec(),
            forks: false,
        };
        let own_pid = call(libc::SYS_getpid, &[]);
        let kill = call(libc::SYS_kill, &[Argument::Result(0), Argument::Number(15)]);
        let tries = [vec![own_pid.clone()], vec![call(libc::SYS_ppoll, &[])], vec![own_pid, kill]];
        let group = Vec::from(tries.map(|calls| Try { name: String::new(), calls }));
        // Only a process with one thread can be sure that the alarm interrupts its wait.
        // SAFETY: the C library's allocator works after a fork, and the child needs no other lock.
        let ForkResult::Parent { child } = (unsafe { fork() }).unwrap() else {
            let lost = run(vec![group[..1].to_vec(), group], Duration::from_secs(1));
            let is_right = lost.is_ok_and(|it| it == [(2, Loss::Hung), (3, Loss::Killed(15))]);
            // SAFETY: it ends the process, with none of the parent's clean-up.
            unsafe { libc::_exit(i32::from(!is_right)) }
        };
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    }
}
