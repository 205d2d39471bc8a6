//! A single event as a line of text.

use std::fmt::Write;

use observatory_support::phrase as format;

use crate::model::{Occurrence, Outcome, Surface, names};

impl Occurrence {
    /// Time, role, thread, the call or hook, and how it ended. The stack is left to the caller.
    pub fn line(&self) -> String {
        let (row, micros) = (&self.row, self.at_ns / 1000);
        let mut line = String::with_capacity(128);
        let _ = write!(
            line,
            "{:>4}.{:06} {:<8} {:>7} {:<15} ",
            micros / 1_000_000,
            micros % 1_000_000,
            row.role,
            self.tid,
            self.thread
        );
        let _ = match (&self.call, row.surface) {
            (Some(call), Surface::Syscall) => match row.abi {
                Some(abi) if !abi.is_native() => write!(line, "{abi}:{call}"),
                _ => write!(line, "{call}"),
            },
            _ => {
                write!(
                    line,
                    "{} {}",
                    row.surface,
                    names::call(&row.name, None, row.detail.as_deref())
                )
            }
        };
        let errno = row.errno.as_deref().unwrap_or_default();
        let _ = match (row.outcome, row.action, self.result) {
            (_, Some(action), _) => write!(line, " = REFUSED by seccomp: {action} {errno}"),
            (Outcome::Error, ..) => write!(line, " = {errno}"),
            (_, _, Some(small @ ..0x1_0000_0000)) => write!(line, " = {small}"),
            (_, _, Some(address)) => write!(line, " = {address:#x}"),
            (outcome, ..) => write!(line, " = {outcome}"),
        };
        if let Some(file) = &self.returned_file {
            let _ = write!(line, "<{file}>");
        }
        line.truncate(line.trim_end().len());
        if let Some(nanos) = self.duration_ns {
            let _ = write!(line, " <{}>", format::nanos(nanos));
        }
        if let Some(call) = self.call.as_ref().filter(|_| row.surface != Surface::Syscall) {
            let _ = write!(line, "  in {call}");
        }
        line
    }
}
