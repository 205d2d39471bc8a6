//! Writes results to standard output, and messages to standard error.

use std::{
    io::{self, Write},
    path::Path,
};

use observatory_common::protocol::Stream;
use observatory_core::{footprint::Footprint, model::text::Text, output::report};

use super::colour;

/// Writes text as it is.
pub fn write(stream: Stream, text: &str) -> io::Result<()> {
    #[cfg(feature = "capture")]
    if let Some(result) = super::streams::write(stream, text) {
        return result;
    }
    match stream {
        Stream::Output => {
            io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
        }
        Stream::Errors => io::stderr().write_all(text.as_bytes()),
    }
}

/// Prints a result. A reader that has gone away, as `head` does, is no error, and does not change
/// the exit status.
pub fn print(text: &str) -> anyhow::Result<()> {
    match write(Stream::Output, text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints a report for people, in colour if standard output is a terminal.
pub fn print_report(text: &str) -> anyhow::Result<()> {
    print(&colour::for_stream(text, &io::stdout()))
}

/// The same on standard error, for a command whose standard output is taken.
pub fn print_report_on_stderr(text: &str) {
    let _ = write(Stream::Errors, &colour::for_stream(text, &io::stderr()));
}

/// The part of a report that `-v` adds.
pub fn verbose_part<'a>(footprints: impl IntoIterator<Item = &'a Footprint>) -> String {
    match log::log_enabled!(log::Level::Info) {
        true => report::why_unobserved(footprints.into_iter().flat_map(Footprint::unobserved)),
        false => String::new(),
    }
}

/// The last line of a report, which suggests what to run next.
pub fn next_step(advice: &str) -> String {
    format!("Next: {advice}.\n")
}

/// A word of a suggested command, as a shell needs it.
pub fn shell_word(word: &str) -> String {
    let word = Text::from(word);
    shlex::try_quote(&word).expect("escaped text has no NUL").into_owned()
}

/// A file name in a suggested command.
pub fn shell_path(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

/// Writes to standard error. Whatever built the message, nothing in it can act on the terminal.
pub fn complain(message: &str) {
    let lines = message.lines().map(|line| format!("{}\n", Text::from(line)));
    let _ = write(Stream::Errors, &lines.collect::<String>());
}

pub fn log_to_stderr(verbosity: u8) {
    struct Stderr;
    impl log::Log for Stderr {
        fn enabled(&self, metadata: &log::Metadata) -> bool {
            // The libraries' warnings are about things that we report in our own words.
            metadata.target().starts_with("observatory")
        }

        fn log(&self, record: &log::Record) {
            if self.enabled(record.metadata()) {
                complain(&format!("observatory: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }
    let _ = log::set_logger(&Stderr);
    log::set_max_level(match verbosity {
        0 => log::LevelFilter::Warn,
        1 => log::LevelFilter::Info,
        _ => log::LevelFilter::Debug,
    });
}
