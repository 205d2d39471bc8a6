//! Splits a recording into its runs. All that reads a file run by run goes through here.

use std::{collections::BTreeSet, path::Path};

use super::{Run, SandboxFilter, filter::Narrowing};
use crate::{
    files::{
        Error,
        recording::{Reader, Record, Source, line},
    },
    model::{Header, SandboxId},
};

/// The runs of one file, in its order. Two of them may be copies of one run: see [`Run::supersedes`].
pub struct Runs {
    reader: Reader,
    /// The header that ended the run before. It is still the reader's current line.
    next_header: Option<Header>,
    /// The sandboxes to keep of each run that is still to come. `None` keeps all.
    chosen: Option<std::vec::IntoIter<BTreeSet<SandboxId>>>,
    narrowing: Option<Narrowing>,
}

impl Runs {
    /// All the runs that a reader has left.
    pub fn new(reader: Reader) -> Self {
        Self { reader, next_header: None, chosen: None, narrowing: None }
    }

    /// The runs that hold any of these sandboxes, each without its other sandboxes.
    pub fn open(path: &Path, sandboxes: &SandboxFilter) -> Result<Self, Error> {
        if sandboxes.is_all() {
            return Reader::open(path).map(Self::new);
        }
        let source = Source::open(path)?;
        let chosen = Some(sandboxes.resolve(source.reader()?)?.into_iter());
        Ok(Self { chosen, ..Self::new(source.reader()?) })
    }

    /// Skips what is left of the current run, and starts the next.
    pub fn next_header(&mut self) -> Result<Option<Header>, Error> {
        loop {
            while self.next_header.is_none() && self.reader.advance()? {
                if matches!(line::kind(self.reader.line()), None | Some(b"header"))
                    && let Some(Record::Header(header)) = self.reader.parse()?
                {
                    self.next_header = Some(header);
                }
            }
            let header = self.next_header.take();
            match self.chosen.as_mut().and_then(Iterator::next) {
                Some(chosen) if chosen.is_empty() => continue,
                chosen => self.narrowing = chosen.map(Narrowing::new),
            }
            return Ok(header);
        }
    }

    /// The next record of the current run, or `None` at its end.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        let mut record = None;
        while record.is_none() && self.advance(&mut record)? {}
        Ok(record)
    }

    /// Folds the whole of the next run.
    pub(crate) fn next_run(&mut self) -> Result<Option<Run>, Error> {
        self.next_run_with(|_, _, _| Ok(()))
    }

    /// Folds the whole of the next run, and shows `observe` each of its lines on the way.
    ///
    /// `observe` gets the run so far, the line without its checksum, and the record that is about to be
    /// folded in. The header, a record of an unknown kind and one of another sandbox give `None`.
    pub fn next_run_with<E: From<Error>>(
        &mut self,
        mut observe: impl FnMut(&Run, &[u8], Option<&Record>) -> Result<(), E>,
    ) -> Result<Option<Run>, E> {
        let Some(mut run) = self.next_header()?.map(Run::new) else { return Ok(None) };
        let mut record = None;
        loop {
            observe(&run, self.reader.line(), record.as_ref())?;
            if let Some(record) = record.take() {
                run.fold(record).map_err(|damage| self.reader.damaged(damage))?;
            }
            if !self.advance(&mut record)? {
                run.close();
                return Ok(Some(run));
            }
        }
    }

    /// Moves to the run's next line, and fills `record` if that is one to fold. False at the run's end.
    fn advance(&mut self, record: &mut Option<Record>) -> Result<bool, Error> {
        if self.next_header.is_some() || !self.reader.advance()? {
            return Ok(false);
        }
        if self.narrowing.as_mut().is_some_and(|narrowing| narrowing.skips(self.reader.line())) {
            return Ok(true);
        }
        match (self.reader.parse()?, &mut self.narrowing) {
            (Some(Record::Header(header)), _) => self.next_header = Some(header),
            (Some(parsed), Some(narrowing)) => *record = narrowing.narrow(parsed),
            (parsed, _) => *record = parsed,
        }
        Ok(self.next_header.is_none())
    }
}
