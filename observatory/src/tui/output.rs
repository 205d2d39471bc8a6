//! Keeps what a watched command prints, which would otherwise land in the middle of the screen.

use std::{
    collections::VecDeque,
    io::{self, PipeReader, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
};

use observatory_core::model::Text;

/// How much of the end of the output is kept.
const KEPT_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(crate) struct Output(Arc<Mutex<Tail>>);

#[derive(Default)]
struct Tail {
    kept: VecDeque<u8>,
    total: usize,
}

impl Output {
    /// Cuts `command` off from the terminal, and collects its standard output and error.
    pub(crate) fn capture(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        // In a session of its own, it cannot reach the screen through /dev/tty either.
        // SAFETY: `setsid` is async-signal-safe, and the closure touches no memory.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        let output = Self::default();
        let collector = output.clone();
        thread::Builder::new().name("output".into()).spawn(move || collector.drain(reader))?;
        Ok(output)
    }

    /// How many bytes the command has printed.
    pub(crate) fn printed(&self) -> usize {
        self.tail().total
    }

    /// The lines that are kept, escaped, after one that says how much came before them.
    pub(crate) fn lines(&self) -> Vec<Text> {
        let mut tail = self.tail();
        let dropped = tail.total - tail.kept.len();
        let notice =
            (dropped > 0).then(|| format!("[{dropped} earlier bytes were not kept]").into());
        let lines = tail.kept.make_contiguous().split_inclusive(|&byte| byte == b'\n');
        let tidy = |line: &[u8]| {
            let parts: Vec<&[u8]> = line.trim_ascii_end().split(|&byte| byte == b'\t').collect();
            Text::from_bytes(&parts.join(&b"    "[..]))
        };
        notice.into_iter().chain(lines.map(tidy)).collect()
    }

    fn drain(&self, mut reader: PipeReader) {
        let mut chunk = vec![0; KEPT_BYTES];
        loop {
            match reader.read(&mut chunk) {
                Ok(length @ 1..) => self.push(&chunk[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    }

    pub(super) fn push(&self, bytes: &[u8]) {
        let mut tail = self.tail();
        tail.total += bytes.len();
        tail.kept.extend(bytes);
        let excess = tail.kept.len().saturating_sub(KEPT_BYTES);
        tail.kept.drain(..excess);
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_end_and_says_how_much_it_dropped() {
        let output = Output::default();
        output.push(&[b'\n'; KEPT_BYTES]);
        output.push(b"a\tb\x1b[2J\r\n");
        let lines = output.lines();
        assert_eq!(lines[0], "[9 earlier bytes were not kept]");
        assert_eq!(lines[lines.len() - 1], r"a    b\x1b[2J");
    }
}
