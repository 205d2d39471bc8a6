//! Takes over the terminal, and gives it back on every way out: a return, an error or a panic.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Seek, Stdout, Write},
    os::fd::{AsFd, OwnedFd},
    panic,
    sync::{
        Arc, Mutex, MutexGuard, Once, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::memfd::{MFdFlags, memfd_create},
    unistd::dup2_stderr,
};
#[cfg(feature = "capture")]
use observatory_capture::interrupt;
use ratatui::{
    TerminalOptions, Viewport,
    backend::CrosstermBackend,
    buffer::Buffer,
    crossterm::{
        event::{self, Event},
        terminal::{disable_raw_mode, enable_raw_mode, window_size},
    },
    layout::Rect,
};

/// The alternate screen, then mouse buttons. The library's own mouse mode also reports every move.
const ENTER: &str = "\x1b[?1049h\x1b[?1000h\x1b[?1006h";
/// The reverse, with plain text and a visible cursor.
const LEAVE: &str = "\x1b[?1006l\x1b[?1000l\x1b[0m\x1b[?1049l\x1b[?25h";
const CLEAR: &str = "\x1b[2J";
const USUAL_SIZE: (u16, u16) = (80, 24);
/// A terminal can claim any size, and each cell costs memory.
const MAX_SIDE: u16 = 1000;
const FRAME_BYTES: usize = 1 << 16;
const READER_PATIENCE: Duration = Duration::from_millis(100);
/// Left alone, these and the real-time signals would end us with the terminal still raw.
const ENDING_SIGNALS: [i32; 12] = [
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
];

/// What has to be undone. It is a static so that the panic hook can reach it.
static TAKEN: Mutex<Option<Taken>> = Mutex::new(None);

struct Taken {
    stderr: Option<HeldStderr>,
}

/// Warnings would land in the middle of the screen, so they wait in a file until it closes.
struct HeldStderr {
    real: OwnedFd,
    held: File,
}

impl HeldStderr {
    fn begin() -> io::Result<Self> {
        let held = memfd_create("stderr", MFdFlags::MFD_CLOEXEC)?;
        let real = io::stderr().as_fd().try_clone_to_owned()?;
        dup2_stderr(&held)?;
        Ok(Self { real, held: held.into() })
    }

    fn release(mut self) -> io::Result<()> {
        dup2_stderr(&self.real)?;
        self.held.rewind()?;
        io::copy(&mut self.held, &mut io::stderr()).map(drop)
    }
}

/// Fails unless a screen can be drawn. Call it before starting anything that is costly to undo.
pub(crate) fn ensure_terminal() -> Result<()> {
    let fix = "run it in one, or print the same data with `observatory show`, `record` or `diff`";
    ensure!(io::stdout().is_terminal(), "standard output is not a terminal; {fix}");
    ensure!(
        io::stdin().is_terminal() || File::open("/dev/tty").is_ok(),
        "standard input is not a terminal; {fix}"
    );
    ensure!(
        std::env::var_os("TERM").is_none_or(|name| name != "dumb"),
        "TERM=dumb is not a terminal that can draw a screen; {fix}"
    );
    Ok(())
}

type Canvas = ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub(crate) struct Terminal {
    /// What is on the screen, and its size. Without it, the next frame paints every cell.
    canvas: Option<(Canvas, Rect)>,
    events: Receiver<Event>,
    /// Set by a signal to end, and on the way out.
    leaving: Arc<AtomicBool>,
}

impl Terminal {
    pub(crate) fn open() -> Result<Self> {
        ensure_terminal()?;
        restore_before_panic_messages();
        let leaving = Arc::<AtomicBool>::default();
        #[cfg(feature = "capture")]
        interrupt::catch()?;
        #[cfg(not(feature = "capture"))]
        signal_hook::flag::register(libc::SIGHUP, leaving.clone())?;
        for signal in ENDING_SIGNALS.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
            signal_hook::flag::register(signal, leaving.clone())?;
        }

        let (sender, events) = mpsc::channel();
        // From here on, an early return drops this and so restores the terminal.
        let terminal = Self { canvas: None, events, leaving: leaving.clone() };
        let stderr = io::stderr().is_terminal().then(HeldStderr::begin).transpose()?;
        *taken() = Some(Taken { stderr });
        enable_raw_mode().and_then(|()| send(ENTER)).context("cannot take over the terminal")?;
        thread::Builder::new().name("keys".into()).spawn(move || read_keys(&sender, &leaving))?;
        Ok(terminal)
    }

    /// False after a signal to end, a hang-up, or a panic on any thread.
    pub(crate) fn is_wanted(&self) -> bool {
        #[cfg(feature = "capture")]
        if interrupt::received().is_some() {
            return false;
        }
        !self.leaving.load(Ordering::Relaxed) && taken().is_some() && io::stdout().is_terminal()
    }

    /// Waits for an event, then yields it and all that are queued behind it.
    pub(crate) fn events(&self, patience: Duration) -> Vec<Event> {
        self.events.recv_timeout(patience).into_iter().chain(self.events.try_iter()).collect()
    }

    pub(crate) fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        // A serial console, or a pty that nobody has sized, says 0 by 0.
        let size = window_size().ok().map(|size| (size.columns, size.rows));
        let (width, height) = size.filter(|&size| size != (0, 0)).unwrap_or(USUAL_SIZE);
        let area = Rect::new(0, 0, width.min(MAX_SIDE), height.min(MAX_SIDE));
        let (canvas, _) = match &mut self.canvas {
            Some(kept) if kept.1 == area => kept,
            stale => {
                send(CLEAR)?;
                let backend =
                    CrosstermBackend::new(BufWriter::with_capacity(FRAME_BYTES, io::stdout()));
                let options = TerminalOptions { viewport: Viewport::Fixed(area) };
                stale.insert((Canvas::with_options(backend, options)?, area))
            }
        };
        canvas.draw(|frame| draw(frame.buffer_mut())).map(drop)
    }

    /// Makes the next frame paint every cell, in case something else wrote to the screen.
    pub(crate) fn forget_screen(&mut self) {
        self.canvas = None;
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leaving.store(true, Ordering::Relaxed);
        // Otherwise the library does it when dropped, and panics if the terminal has hung up.
        if let Some((mut canvas, _)) = self.canvas.take()
            && canvas.show_cursor().is_err()
        {
            std::mem::forget(canvas);
        }
        restore();
    }
}

/// Runs on a thread that nobody joins: the library's reader blocks on half an escape sequence, and
/// never returns once the terminal has hung up.
fn read_keys(sender: &Sender<Event>, leaving: &AtomicBool) {
    while !leaving.load(Ordering::Relaxed) {
        match event::poll(READER_PATIENCE).and_then(|ready| ready.then(event::read).transpose()) {
            Ok(event) => drop(event.map(|event| sender.send(event))),
            Err(_) => leaving.store(true, Ordering::Relaxed),
        }
    }
}

fn taken() -> MutexGuard<'static, Option<Taken>> {
    TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn send(codes: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(codes.as_bytes()).and_then(|()| out.flush())
}

/// Each step is tried even if another fails: the terminal may be gone.
fn restore() {
    let Some(Taken { stderr }) = taken().take() else { return };
    let _ = send(LEAVE);
    let _ = disable_raw_mode();
    let _ = stderr.map(HeldStderr::release);
}

fn restore_before_panic_messages() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let print_message = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            restore();
            print_message(info);
        }));
    });
}

#[cfg(test)]
mod tests {
    use std::{env, io::Read, process::Command};

    use nix::{pty::openpty, sys::termios::tcgetattr};

    use super::*;

    /// The test runs itself again on a pseudo-terminal, and that copy panics.
    #[test]
    fn a_panic_is_printed_on_a_restored_terminal() {
        const IS_COPY: &str = "OBSERVATORY_TEST_PANIC";
        if env::var_os(IS_COPY).is_some() {
            let _terminal = Terminal::open().unwrap();
            eprintln!("an earlier warning");
            panic!("a planted fault");
        }
        let pty = openpty(None, None).unwrap();
        let (mut screen, modes) = (File::from(pty.master), tcgetattr(&pty.slave).unwrap());
        let mut copy = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "a_panic_is_printed_on_a_restored_terminal"])
            .envs([(IS_COPY, "1"), ("TERM", "xterm")])
            .stdin(pty.slave.try_clone().unwrap())
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave)
            .spawn()
            .unwrap();
        // The read ends with EIO, once the copy has closed the terminal.
        let mut bytes = Vec::new();
        let _ = screen.read_to_end(&mut bytes);
        assert_eq!(copy.wait().unwrap().code(), Some(101));
        let shown = String::from_utf8_lossy(&bytes);
        let order =
            [ENTER, LEAVE, "an earlier warning", "a planted fault"].map(|it| shown.find(it));
        assert!(order[0].is_some() && order.is_sorted(), "{shown:?}");
        assert_eq!(tcgetattr(&screen).unwrap().local_flags, modes.local_flags);
    }
}
