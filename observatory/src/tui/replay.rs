//! Plays recordings back, by folding their records as the recorder once did.
//!
//! Of each run it keeps only the end and the times of the ticks. Any other moment is read from the
//! file again: onwards from the one on show, or from the start.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use observatory_core::{
    files::{self, Record, Source},
    footprint::{Run, Runs},
    model::Millis,
};

use super::{keys::Seek, pane::Pane, rates::Rates};

/// Speeds are powers of two, up to this exponent either way.
const MAX_SPEED_EXPONENT: i32 = 6;
/// One press of an arrow moves by this share of the recording, within [`STRIDE`].
const STRIDES: u64 = 20;
const STRIDE: (u64, u64) = (1, 30_000);

/// A file whose first tick comes later than this was begun in mid-run, and plays from that tick.
const LATE: Millis = Millis(1000);
const CHANGED: &str = "the recording was changed during the replay; open it again";

/// The runs of some recordings, on one clock that starts when each of them did.
pub(crate) struct Replay {
    players: Vec<Player>,
    start: Millis,
    position: Duration,
    speed_exponent: i32,
}

/// One run, and how much of it is on show.
struct Player {
    source: Source,
    /// How many runs come before it in its file.
    place: usize,
    whole: Run,
    last_rates: Rates,
    /// When each step shows. A step is the records up to a tick; the last is what follows all ticks.
    steps: Vec<Millis>,
    /// How many records at the start name sandboxes. They show in the first frame.
    preamble: usize,
    /// How many steps are on show, once any frame is.
    shown: Option<usize>,
    /// Where the next step begins.
    cursor: Option<Runs>,
}

impl Replay {
    pub(crate) fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::of(paths.iter().map(|path| Ok(Source::open(path.as_ref())?)))
    }

    /// Folds each run once on the way in, so that a damaged file fails before the screen opens.
    pub(super) fn of(sources: impl Iterator<Item = Result<Source>>) -> Result<Self> {
        let mut players = Vec::<Player>::new();
        for source in sources {
            let source = source?;
            let mut runs = Runs::new(source.reader()?);
            for place in 0.. {
                let Some(player) = Player::survey(&source, place, &mut runs)? else { break };
                let id = &player.whole.header.run;
                match players.iter_mut().find(|other| other.whole.header.run == *id) {
                    Some(copy) if player.whole.supersedes(&copy.whole) => *copy = player,
                    Some(_) => {}
                    None => players.push(player),
                }
            }
        }
        let first_ticks = players.iter().filter_map(|player| player.steps.first().copied());
        let start = first_ticks.min().filter(|&at| at > LATE).unwrap_or_default();
        Ok(Self { players, start, position: start.into(), speed_exponent: 0 })
    }

    pub(super) fn position(&self) -> Millis {
        self.position.into()
    }

    pub(super) fn length(&self) -> Millis {
        self.players.iter().map(|player| player.whole.elapsed).max().unwrap_or_default()
    }

    /// Whether it is one run, which has several sandboxes by its end.
    pub(super) fn holds_several_sandboxes(&self) -> bool {
        matches!(&self.players[..], [only] if only.whole.sandboxes.len() > 1)
    }

    pub(super) fn is_over(&self) -> bool {
        self.position() >= self.length()
    }

    pub(super) fn speed(&self) -> f64 {
        2_f64.powi(self.speed_exponent)
    }

    pub(super) fn change_speed(&mut self, by: i32) {
        self.speed_exponent =
            (self.speed_exponent + by).clamp(-MAX_SPEED_EXPONENT, MAX_SPEED_EXPONENT);
    }

    pub(super) fn play(&mut self, passed: Duration) {
        self.position = (self.position + passed.mul_f64(self.speed())).min(self.length().into());
    }

    /// An arrow always passes at least one tick, so that every press changes the picture.
    pub(super) fn seek(&mut self, seek: Seek) {
        let (now, length) = (self.position(), self.length());
        let stride = (length.0 / STRIDES).clamp(STRIDE.0, STRIDE.1);
        let ticks = || self.players.iter().flat_map(|player| &player.steps).copied();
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
        for (index, player) in self.players.iter_mut().enumerate() {
            if index == panes.len() {
                // A viewer is told of the gaps from the first frame, not when the clock reaches them.
                let gaps = player.whole.gaps().cloned().collect();
                panes.push(Pane::new(Run::new(player.whole.header.clone()), gaps));
            }
            changed |= player.project(position, &mut panes[index])?;
        }
        Ok(changed)
    }
}

impl Player {
    /// Reads the next run through, which is at `place` in `source`.
    fn survey(source: &Source, place: usize, runs: &mut Runs) -> Result<Option<Self>> {
        let (mut steps, mut last_rates, mut preamble) = (Vec::new(), Rates::from_the_start(), 0);
        let whole = runs.next_run_with::<files::Error>(|run, _, record| {
            match record {
                Some(Record::Tick(tick)) => {
                    steps.push(tick.at);
                    last_rates.add(run, tick);
                }
                Some(Record::Sandbox(_)) if run.records() == preamble as u64 => preamble += 1,
                _ => {}
            }
            Ok(())
        })?;
        let Some(whole) = whole else { return Ok(None) };
        // The times never decrease, whatever the file says.
        steps.push(whole.elapsed);
        for index in (1..steps.len()).rev() {
            steps[index - 1] = steps[index - 1].min(steps[index]);
        }
        let source = source.clone();
        Ok(Some(Self {
            source,
            place,
            whole,
            last_rates,
            steps,
            preamble,
            shown: None,
            cursor: None,
        }))
    }

    fn project(&mut self, position: Millis, pane: &mut Pane) -> Result<bool> {
        let due = self.steps.partition_point(|&at| at <= position);
        let shown = match self.shown.replace(due) {
            Some(shown) if shown == due => return Ok(false),
            shown => shown.filter(|&shown| shown < due),
        };
        if due == self.steps.len() {
            self.cursor = None;
            pane.jump_to(self.whole.clone(), self.last_rates.clone());
            return Ok(true);
        }
        let (mut cursor, shown) = match self.cursor.take().zip(shown) {
            Some(onwards) => onwards,
            None => (self.rewind(pane)?, 0),
        };
        let mut ticks_left = due - shown;
        while ticks_left > 0 {
            let record = cursor.next_record()?.context(CHANGED)?;
            ticks_left -= usize::from(matches!(record, Record::Tick(_)));
            pane.apply(record)?;
        }
        self.cursor = Some(cursor);
        Ok(true)
    }

    /// Shows the first frame, and returns the place in the file that follows it.
    fn rewind(&self, pane: &mut Pane) -> Result<Runs> {
        let mut cursor = Runs::new(self.source.reader()?);
        for _ in 0..self.place {
            cursor.next_header()?;
        }
        let header = cursor.next_header()?.filter(|header| header.run == self.whole.header.run);
        pane.jump_to(Run::new(header.context(CHANGED)?), Rates::from_the_start());
        for _ in 0..self.preamble {
            pane.apply(cursor.next_record()?.context(CHANGED)?)?;
        }
        Ok(cursor)
    }
}
