//! Writes results to standard output, and messages to standard error.

use std::{
    io::{self, Write},
    path::Path,
};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use observatory_common::protocol::Stream;
use observatory_core::{
    footprint::Footprint,
    model::{Text, Unobserved},
};
use observatory_support::document::{Block, Document};

/// Writes text as it is.
pub(crate) fn write(stream: Stream, text: &str) -> io::Result<()> {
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
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    printed(write(Stream::Output, text))
}

fn printed(result: io::Result<()>) -> anyhow::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

/// As [`print`], piece by piece, since the text can be far larger than the value.
pub(crate) fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    /// serde_json writes whole characters, and a `BufWriter` splits none of its writes.
    struct Output;
    impl Write for Output {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            write(Stream::Output, str::from_utf8(bytes).map_err(io::Error::other)?)
                .map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut output = io::BufWriter::with_capacity(64 << 10, Output);
    let written = serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from);
    printed(written.and_then(|()| output.write_all(b"\n")).and_then(|()| output.flush()))
}

/// Prints a report for people, in colour if standard output is a terminal.
pub(crate) fn print_report(report: &Document) -> anyhow::Result<()> {
    print(&for_stream(report, &io::stdout()))
}

/// The same on standard error, for a command whose standard output is taken.
pub(crate) fn print_report_on_stderr(report: &Document) {
    let _ = write(Stream::Errors, &for_stream(report, &io::stderr()));
}

/// As [`print_report_on_stderr`], set apart from the output before it.
#[cfg(feature = "capture")]
pub(crate) fn print_closing_report(report: &Document) {
    let _ = write(Stream::Errors, "\n");
    print_report_on_stderr(report);
}

/// In colour, unless `stream` is no terminal or `NO_COLOR` is set.
fn for_stream(report: &Document, stream: &impl RawStream) -> String {
    match AutoStream::choice(stream) {
        ColorChoice::Never => report.text(),
        _ => report.coloured_text(),
    }
}

/// The part of a report that `-v` adds.
pub(crate) fn verbose_part<'a>(footprints: impl IntoIterator<Item = &'a Footprint>) -> Document {
    match log::log_enabled!(log::Level::Info) {
        true => Unobserved::explain(footprints.into_iter().flat_map(Footprint::unobserved)),
        false => Document::default(),
    }
}

/// The last line of a report, which suggests what to run next. It is empty if there is no advice.
pub(crate) fn next_step(advice: impl Into<Option<String>>) -> Document {
    advice.into().map(Block::Next).into_iter().collect()
}

/// A word of a suggested command, as a shell needs it.
pub(crate) fn shell_word(word: &str) -> String {
    let word = Text::from(word);
    shlex::try_quote(&word).expect("escaped text has no NUL").into_owned()
}

/// A file name in a suggested command. One that starts with a dash must not pass for a flag.
pub(crate) fn shell_path(path: &Path) -> String {
    let name = path.to_string_lossy();
    shell_word(&if name.starts_with('-') && name != "-" {
        format!("./{name}").into()
    } else {
        name
    })
}

/// Writes to standard error. Whatever built the message, nothing in it can act on the terminal.
pub(crate) fn complain(message: &str) {
    let lines = message.lines().map(|line| format!("{}\n", Text::from(line)));
    let _ = write(Stream::Errors, &lines.collect::<String>());
}

pub(crate) fn log_to_stderr(verbosity: u8) {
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
