//! Plays recordings back, by folding their records as the recorder once did.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result};
use observatory_core::{
    files::recording::{Reader, Record},
    footprint::Run,
    model::{Gap, Header, Millis},
};

use super::{keys::Seek, pane::Pane, rates};

/// Speeds are powers of two, up to this exponent either way.
const MAX_GEAR: i32 = 6;
/// One press of an arrow moves by this share of the recording, within [`STRIDE`].
const STRIDES: u64 = 20;
const STRIDE: (u64, u64) = (1, 30_000);

/// A file whose first tick comes later than this was begun in mid-run, and plays from that tick.
const LATE: Millis = Millis(1000);

/// The runs of some recordings, on one clock that starts when each of them did.
pub struct Replay {
    reels: Vec<Reel>,
    start: Millis,
    position: Duration,
    gear: i32,
}

/// One run, and how much of it has been shown.
struct Reel {
    header: Header,
    /// Each record, with the time at which it shows: that of the tick which followed it.
    records: Vec<(Millis, Record)>,
    shown: usize,
    /// A viewer is told of these from the first frame, not when the clock reaches them.
    gaps: Vec<Gap>,
}

impl Replay {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::read(paths.iter().map(|path| Reader::open(path.as_ref())))
    }

    pub fn read(readers: impl IntoIterator<Item = Result<Reader>>) -> Result<Self> {
        let mut reels = Vec::new();
        for reader in readers {
            read_reels(reader?, &mut reels)?;
        }
        let mut ids = BTreeSet::new();
        reels.retain(|reel| ids.insert(reel.header.run.clone()));
        let is_tick = |(_, record): &&(Millis, Record)| matches!(record, Record::Tick(_));
        let first_ticks = reels.iter().filter_map(|reel| reel.records.iter().find(is_tick));
        let start =
            first_ticks.map(|(at, _)| *at).min().filter(|&at| at > LATE).unwrap_or_default();
        Ok(Self { reels, start, position: start.into(), gear: 0 })
    }

    pub(super) fn position(&self) -> Millis {
        self.position.into()
    }

    pub(super) fn length(&self) -> Millis {
        let ends = self.reels.iter().filter_map(|reel| reel.records.last());
        ends.map(|(at, _)| *at).max().unwrap_or_default()
    }

    pub(super) fn is_over(&self) -> bool {
        self.position() >= self.length()
    }

    pub(super) fn speed(&self) -> f64 {
        2_f64.powi(self.gear)
    }

    pub(super) fn shift_gear(&mut self, by: i32) {
        self.gear = (self.gear + by).clamp(-MAX_GEAR, MAX_GEAR);
    }

    pub(super) fn play(&mut self, passed: Duration) {
        self.position = (self.position + passed.mul_f64(self.speed())).min(self.length().into());
    }

    /// An arrow always passes at least one tick, so that every press changes the picture.
    pub(super) fn seek(&mut self, seek: Seek) {
        let (now, length) = (self.position(), self.length());
        let stride = (length.0 / STRIDES).clamp(STRIDE.0, STRIDE.1);
        let ticks = || self.reels.iter().flat_map(|reel| &reel.records).map(|(at, _)| *at);
        let target = match seek {
            Seek::Start => None,
            Seek::End => Some(length),
            Seek::Back => ticks().filter(|at| at.0.saturating_add(stride) <= now.0).max(),
            Seek::Forward => {
                ticks().filter(|at| at.0 >= now.0.saturating_add(stride)).min().or(Some(length))
            }
        };
        self.position = target.unwrap_or_default().max(self.start).into();
    }

    /// Brings the panes to the clock's position, and says whether any of them changed.
    pub(super) fn project(&mut self, panes: &mut Vec<Pane>) -> Result<bool> {
        let position = self.position();
        let mut changed = false;
        for (index, reel) in self.reels.iter_mut().enumerate() {
            if index == panes.len() {
                panes.push(Pane::new(Run::new(reel.header.clone()), reel.gaps.clone()));
            }
            changed |= reel.project(position, &mut panes[index])?;
        }
        Ok(changed)
    }
}

impl Reel {
    fn project(&mut self, position: Millis, pane: &mut Pane) -> Result<bool> {
        let due = self.records.partition_point(|(at, _)| *at <= position);
        if due == self.shown {
            return Ok(false);
        }
        if due < self.shown {
            pane.rewind();
            self.shown = 0;
        }
        let now = self.records[..due].last().map_or(0, |(at, _)| at.0);
        for (at, record) in &self.records[self.shown..due] {
            pane.apply(record, now - at.0 <= rates::MEMORY.0)?;
        }
        if due == self.records.len() {
            pane.run.close();
        }
        self.shown = due;
        Ok(true)
    }
}

/// Folds each run once on the way in, so that a damaged file fails before the screen opens.
fn read_reels(mut reader: Reader, reels: &mut Vec<Reel>) -> Result<()> {
    let mut runs: Vec<(Run, Vec<Record>)> = Vec::new();
    while let Some(record) = reader.next().transpose()? {
        match (record, runs.last_mut()) {
            (Record::Header(header), _) => runs.push((Run::new(header), Vec::new())),
            (record, Some((run, records))) => {
                run.apply(record.clone()).with_context(|| reader.place())?;
                records.push(record);
            }
            (_, None) => unreachable!("the reader yields a header first"),
        }
    }
    reels.extend(runs.into_iter().map(|(mut run, records)| {
        run.close();
        let gaps = run.gaps().cloned().collect();
        Reel { records: schedule(records, run.elapsed), header: run.header, shown: 0, gaps }
    }));
    Ok(())
}

/// The times never decrease, whatever the file says.
fn schedule(records: Vec<Record>, end: Millis) -> Vec<(Millis, Record)> {
    let mut due = end;
    let backwards = records.into_iter().rev().map(|record| {
        if let Record::Tick(tick) = &record {
            due = due.min(tick.at);
        }
        (due, record)
    });
    let mut scheduled: Vec<_> = backwards.collect();
    scheduled.reverse();
    // The first frame already names the sandbox.
    let is_preamble = |(_, record): &&mut (_, Record)| matches!(record, Record::Sandbox(_));
    scheduled.iter_mut().take_while(is_preamble).for_each(|(at, _)| *at = Millis::default());
    scheduled
}
