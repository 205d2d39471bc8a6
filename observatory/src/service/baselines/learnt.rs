//! What has been learnt of one kind of sandbox, and until when it is learnt.

use std::{
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use observatory_core::{
    analysis::compare::{AcceptedUses, Baseline},
    model::{Header, Row, Sandbox},
};
use observatory_support::{
    files::{input, printable},
    phrase::join,
};

use crate::service::{kind::Kind, patience::warn};

/// Starts the line that says when learning ends, so that a restart keeps to it.
const LEARNING_UNTIL: &str = "# learning until ";
/// A learnt baseline without this line may have learnt risky acts.
const NEVER_RISKY: &str = "# A risky act is never learnt. Its event has the line that accepts it.";
/// A baseline grows to this size. A file of up to twice this size is still read.
pub(crate) const MAX_BYTES: usize = 4 << 20;
/// A file server's clock may be this far ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// The default is a blank: it accepts nothing, learns nothing, and has no file.
#[derive(Default)]
pub(crate) struct Learnt {
    /// What `text` says. It is dropped while the kind is idle, since it takes far more memory.
    uses: Option<AcceptedUses>,
    /// The whole file. New lines go at its end, so that a person's edits stay as they are.
    pub text: String,
    /// When learning began in this run, and how long it lasts. Setting the clock changes neither.
    learning: Option<(Instant, Duration)>,
    until_as_read: Option<Timestamp>,
    /// How many bytes of `text` were handed to the disk, and how many the disk has.
    pub sent: usize,
    pub saved: usize,
    /// Its file is to be read again, as soon as no write of it is under way.
    pub is_stale: bool,
    /// Its file could not be read, and must not be written over.
    pub is_broken: bool,
}

impl Learnt {
    pub(crate) fn start(
        kind: &Kind,
        sandbox: Option<&Sandbox>,
        header: &Header,
        learn: Duration,
    ) -> Self {
        let text = format!(
            "# What `observatory watch` has learnt of: {kind}\n\
             # Edit it, or delete it to learn again, and then send SIGHUP.\n\
             {NEVER_RISKY}\n\
             {}\n{}",
            until_line(learn),
            AcceptedUses::preamble(header, sandbox)
        );
        let (uses, learning) = (Some(AcceptedUses::none(header)), Some((Instant::now(), learn)));
        Self { uses, text, learning, ..Self::default() }
    }

    /// Whatever the file says, learning lasts no longer than `learn` from now.
    pub(crate) fn read(path: &Path, header: &Header, learn: Duration) -> Result<Self> {
        let text = input::read_text(path, 2 * MAX_BYTES as u64)?;
        let baseline = Baseline::parse(&text, &printable(path))?;
        ensure!(!baseline.is_blank(), "{} is empty; delete it to learn again", printable(path));
        let risky = AcceptedUses::risky_interfaces(&baseline);
        if !risky.is_empty() && !text.contains(NEVER_RISKY) {
            warn(format!(
                "{} accepts risky acts that nobody may have reviewed: {}; delete their lines, or the file",
                printable(path),
                join(risky, ", ")
            ));
        }
        let (uses, whole) =
            (AcceptedUses::of(&baseline, header), text.trim_end().to_owned() + "\n");
        let mut learnt = Self {
            uses: Some(uses),
            sent: whole.len(),
            saved: whole.len(),
            text: whole,
            ..Self::default()
        };
        let Some((line, until)) = find_until(&text) else { return Ok(learnt) };
        let left = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
        // After the clock was set back, nothing says how much time has passed, and learning is silent.
        let written = path.metadata().and_then(|facts| facts.modified());
        let is_from_future = written.is_ok_and(|time| time > SystemTime::now() + CLOCK_SKEW);
        let allowed = if is_from_future { Duration::ZERO } else { left.min(learn) };
        if allowed < left && !learn.is_zero() {
            // Otherwise each restart would begin to learn again.
            learnt.text = learnt.text.replacen(line, &until_line(allowed), 1);
            (learnt.sent, learnt.saved) = (0, 0);
        }
        Ok(Self { learning: Some((Instant::now(), allowed)), until_as_read: Some(until), ..learnt })
    }

    /// Takes in its file as it was read again. Only an edit moves the end of its learning.
    pub(crate) fn replace(&mut self, mut new: Self) {
        if self.is_unsaved() {
            new.text += &self.text[self.saved..];
            new.unload();
        }
        let is_edited = find_until(&self.text).map(|(_, until)| until) != new.until_as_read;
        *self = Self { learning: if is_edited { new.learning } else { self.learning }, ..new };
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.is_empty()
    }

    pub(crate) fn is_learning(&self) -> bool {
        self.learning.is_some_and(|(since, length)| since.elapsed() < length)
    }

    pub(crate) fn is_unsaved(&self) -> bool {
        self.saved != self.text.len() && !self.is_broken
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.uses.is_some()
    }

    pub(crate) fn unload(&mut self) {
        self.uses = None;
    }

    pub(crate) fn uses(&mut self, header: &Header) -> &mut AcceptedUses {
        self.uses.get_or_insert_with(|| match Baseline::parse(&self.text, "a learnt baseline") {
            Ok(baseline) if !self.text.is_empty() => AcceptedUses::of(&baseline, header),
            _ => AcceptedUses::none(header),
        })
    }

    /// Accepts the row from now on, and returns how many bytes that took.
    pub(crate) fn learn(&mut self, row: &Row, sandbox: Option<&Sandbox>, header: &Header) -> usize {
        let Some(line) = self.uses(header).learn(row, sandbox) else { return 0 };
        self.text.extend([line.as_str(), "\n"]);
        line.len() + 1
    }
}

fn until_line(left: Duration) -> String {
    let until = Timestamp::now().checked_add(left).unwrap_or(Timestamp::MAX);
    format!("{LEARNING_UNTIL}{until:.3}")
}

/// The line that says when learning ends, and its time.
fn find_until(text: &str) -> Option<(&str, Timestamp)> {
    text.lines()
        .find_map(|line| Some((line, line.strip_prefix(LEARNING_UNTIL)?.trim().parse().ok()?)))
}
