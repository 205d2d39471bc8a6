//! Reads what a test binary prints as it comes, and says one line for each test.

use std::{
    io::{self, Write},
    mem,
    process::{Command, ExitStatus, Stdio},
    time::Instant,
};

use anyhow::{Context, Result};

use super::{
    plan::Lack,
    tally::{Check, Outcome},
};

pub struct Progress {
    place: String,
    line: Vec<u8>,
    /// The test whose result comes next.
    running: Option<String>,
    last_result: Instant,
    ended: Vec<String>,
    checks: Vec<Check>,
}

impl Progress {
    pub fn new(place: &str) -> Self {
        let last_result = Instant::now();
        Self {
            place: place.to_owned(),
            line: Vec::new(),
            running: None,
            last_result,
            ended: Vec::new(),
            checks: Vec::new(),
        }
    }

    /// Runs a test binary to its end.
    pub fn follow(&mut self, tests: &mut Command) -> Result<ExitStatus> {
        let child = tests.stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {tests:?}"))?;
        io::copy(child.stdout.as_mut().context("no pipe")?, self)?;
        Ok(child.wait()?)
    }

    /// A test that was to run and gave no result has crashed or hung.
    pub fn finish(mut self, expected: &[String]) -> Vec<Check> {
        for name in expected {
            if !self.ended.contains(name) {
                self.record(name.clone(), Outcome::Failed, "it gave no result");
            }
        }
        self.checks
    }

    /// A line is `test NAME ... RESULT`, unless the test prints something in between.
    fn read(&mut self, line: &str) {
        let mut rest = line;
        if let Some((name, after)) =
            line.strip_prefix("test ").and_then(|it| it.split_once(" ... "))
        {
            (self.running, rest) = (Some(name.trim_end().to_owned()), after);
        }
        let outcome = match rest {
            "ok" => Some(Outcome::Passed),
            "FAILED" => Some(Outcome::Failed),
            _ => rest.strip_prefix("ignored").map(|reason| {
                let reason = reason.trim_matches([',', ' ', '(', ')']);
                // A unit test's reason is plain text.
                Outcome::Skipped(
                    serde_json::from_str(reason).unwrap_or_else(|_| Lack::from(reason)),
                )
            }),
        };
        if let Some(outcome) = outcome
            && let Some(name) = self.running.take()
        {
            self.record(name, outcome, "");
        } else if !rest.is_empty()
            && !["running ", "test result: "].iter().any(|it| rest.starts_with(it))
        {
            println!("{rest}");
        }
    }

    fn record(&mut self, name: String, outcome: Outcome, note: &str) {
        let seconds = mem::replace(&mut self.last_result, Instant::now()).elapsed().as_secs_f32();
        let (word, note) = match &outcome {
            Outcome::Passed => ("ok", note.to_owned()),
            Outcome::Failed => ("FAILED", note.to_owned()),
            Outcome::Skipped(lack) => ("skipped", lack.to_string()),
        };
        let line = format!("{word:7} {seconds:5.1} s  {}  {name}  {note}", self.place);
        println!("{}", line.trim_end());
        // A test that asks for full speed has declared that the lab is no place for it.
        if outcome != Outcome::Skipped(Lack::FullSpeed) {
            self.checks.push(Check { name: name.clone(), place: self.place.clone(), outcome });
        }
        self.ended.push(name);
    }
}

impl Write for Progress {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            if byte == b'\n' {
                let line = mem::take(&mut self.line);
                self.read(&String::from_utf8_lossy(&line));
            } else {
                self.line.push(byte);
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_starts_and_never_ends_has_failed() {
        let mut progress = Progress::new("lab");
        let printed = "test a  ... noise\nok\ntest b ... ignored (\"Lab\")\nok\ntest c ... ";
        writeln!(progress, "{printed}").unwrap();
        let checks = progress.finish(&["a", "b", "c"].map(String::from));
        let outcomes: Vec<_> = checks.into_iter().map(|check| check.outcome).collect();
        assert_eq!(outcomes, [Outcome::Passed, Outcome::Skipped(Lack::Lab), Outcome::Failed]);
    }
}
