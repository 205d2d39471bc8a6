//! Splits what a sandbox prints into frames and noise. The sandbox is hostile: all is bounded.

use observatory_common::protocol::{AGENT_GIVES_UP, Frame, MAX_FRAME_BYTES, Reply};
use observatory_core::model::Text;

const TAIL_BYTES: usize = 8192;
const TAIL_LINES: usize = 12;
const SHOWN_CHARS: usize = 300;
const PANIC_BEGINS: &str = "Kernel panic - ";
/// A kernel that halts on a panic says this last. Its monitor runs on.
const PANIC_HALTS: &str = "---[ end Kernel panic";

/// The end of a stream, to explain a failure.
#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Tail {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
    }

    pub fn lines(&self) -> Vec<Text> {
        let lines = self.0.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
        let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].iter().map(|line| shown(line)).collect()
    }
}

fn shown(line: &[u8]) -> Text {
    Text::from_bytes(line).chars().take(SHOWN_CHARS).collect::<String>().into()
}

/// Whether a line of a kernel's log has this start, after its time stamp.
fn logs(line: &[u8], start: &str) -> bool {
    let line = String::from_utf8_lossy(line);
    let message = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    message.map_or(&*line, |(_, message)| message).starts_with(start)
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Garbage {
    #[error("the sandbox sent a line longer than the limit of {} KiB", MAX_FRAME_BYTES / 1024)]
    TooLong,
    #[error("the sandbox sent garbage: `{0}`")]
    Line(Text),
    #[error("the guest's kernel panicked")]
    Panic,
}

pub struct Frames {
    /// Whether lines that are no frames are to be expected.
    noisy: bool,
    pending: Vec<u8>,
    pub noise: Tail,
    /// The line that gives a panic's cause. The stack and registers push it out of `noise`.
    pub panic: Option<Text>,
    /// The agent's fatal error, kept apart for the same reason.
    pub complaint: Option<Text>,
}

impl Frames {
    pub fn new(noisy: bool) -> Self {
        Self { noisy, pending: Vec::new(), noise: Tail::default(), panic: None, complaint: None }
    }

    /// Call [`Self::take`] until it has no more before pushing again: that enforces the bound.
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next whole frame, if one has arrived.
    pub fn take(&mut self) -> Result<Option<Reply>, Garbage> {
        while let Some(end) = self.pending.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.pending.drain(..=end).collect();
            match Reply::decode(&line) {
                Some(_) if line.len() > MAX_FRAME_BYTES => return Err(Garbage::TooLong),
                Some(Ok(reply)) => return Ok(Some(reply)),
                None if self.noisy && logs(&line, PANIC_BEGINS) => {
                    self.panic = Some(shown(line.trim_ascii()));
                }
                None if self.noisy && logs(&line, AGENT_GIVES_UP) => {
                    self.complaint = Some(shown(line.trim_ascii()));
                }
                None if self.noisy && logs(&line, PANIC_HALTS) => {
                    self.noise.push(&line);
                    return Err(Garbage::Panic);
                }
                None if self.noisy || line.trim_ascii().is_empty() => self.noise.push(&line),
                _ => return Err(Garbage::Line(shown(line.trim_ascii()))),
            }
        }
        if self.pending.len() > MAX_FRAME_BYTES {
            if !self.noisy || self.pending.starts_with(Reply::MARKER.as_bytes()) {
                return Err(Garbage::TooLong);
            }
            self.end_line();
        }
        Ok(None)
    }

    /// Takes an unfinished line as noise, such as a dying kernel's last. Frames that were not taken
    /// explain nothing, and are dropped.
    pub(crate) fn end_line(&mut self) {
        let pending = std::mem::take(&mut self.pending);
        let lines = pending.split_inclusive(|&byte| byte == b'\n');
        for line in lines.filter(|line| !line.starts_with(Reply::MARKER.as_bytes())) {
            self.noise.push(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use observatory_common::protocol::Answer;

    use super::*;

    const REPLY: Reply = Reply { id: 7, answer: Answer::Done };

    #[test]
    fn finds_a_frame_in_a_console_however_it_is_cut() {
        let frame = String::from_utf8(REPLY.encode()).unwrap().replace('\n', "\r\n");
        let mut frames = Frames::new(true);
        let mut found = Vec::new();
        for byte in format!("[0.1] an open line{frame}\x1b[2J\n").bytes() {
            frames.push(&[byte]);
            found.extend(frames.take().unwrap());
        }
        assert_eq!(found, [REPLY]);
        assert_eq!(frames.noise.lines(), ["[0.1] an open line", r"\x1b[2J"]);
    }

    #[test]
    fn a_panics_cause_outlasts_its_dump() {
        let cause = "[    9.1] Kernel panic - not syncing: sysrq triggered crash";
        let mut frames = Frames::new(true);
        frames.push(b"observatory agent: no disk\n");
        frames.push(format!("{cause}\r\n{}", "[    9.2] RAX: 0\r\n".repeat(1000)).as_bytes());
        assert_eq!(frames.take(), Ok(None));
        assert_eq!(frames.panic, Some(cause.into()));
        assert_eq!(frames.complaint, Some("observatory agent: no disk".into()));
    }

    #[test]
    fn refuses_garbage() {
        let long = "x".repeat(MAX_FRAME_BYTES + 1);
        let cases = [
            (false, "hello\n".to_owned(), Garbage::Line("hello".into())),
            (true, "@agent {\n".to_owned(), Garbage::Line("@agent {".into())),
            (false, long.clone(), Garbage::TooLong),
            (true, format!("@agent {long}"), Garbage::TooLong),
        ];
        for (noisy, sent, expected) in cases {
            let mut frames = Frames::new(noisy);
            frames.push(sent.as_bytes());
            assert_eq!(frames.take(), Err(expected));
        }
    }

    #[test]
    fn endless_noise_takes_bounded_memory() {
        let mut frames = Frames::new(true);
        for _ in 0..20 {
            frames.push(&[b'x'; 65536]);
            assert_eq!(frames.take(), Ok(None));
            assert!(frames.pending.len() <= MAX_FRAME_BYTES && frames.noise.0.len() <= TAIL_BYTES);
        }
    }
}
