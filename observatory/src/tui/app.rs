//! The state of the live and replayed screens, and what each action does to it.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use observatory_core::model::{Row, SandboxId, Surface, Text};
use ratatui::style::Style;

use super::{
    Feed, Output, Replay,
    host::HostList,
    keys::{Action, Edit, Motion, Seek},
    list::{Cursor, Filter, Order},
    one_sandbox,
    page::Scroll,
    pane::Pane,
    theme,
    trace::Trace,
    views::{Lens, Panels, Subject, View},
};

/// How often the clock of a replay is redrawn between ticks.
const CLOCK_STEP: Duration = Duration::from_millis(250);

pub(crate) enum Source<'a> {
    #[cfg_attr(not(feature = "capture"), allow(dead_code, reason = "only a live target has this"))]
    Live(&'a mut dyn Feed),
    Replay(Replay),
}

/// What covers the view.
pub(crate) enum Overlay {
    Help,
    Detail(Subject),
    Trace(Trace),
    Output(Output),
}

/// How much of a run with several sandboxes is on show.
enum Level {
    /// Their list, once there are several.
    Host,
    /// All of them added up.
    Together,
    /// One of them. The pane of the whole run waits here, and is kept up to date.
    Sandbox(SandboxId, Vec<Pane>),
}

pub(crate) struct App<'a> {
    pub source: Source<'a>,
    pub host: HostList,
    level: Level,
    pub panes: Vec<Pane>,
    pub focus: usize,
    pub zoomed: bool,
    pub view: View,
    pub overlay: Option<(Overlay, Scroll)>,
    pub filter: Filter,
    pub paused: bool,
    /// What a live feed says of itself.
    pub status: Text,
    /// The answer to the last key, until the next one.
    pub message: Option<(Text, Style)>,
    pub orders: HashMap<View, Order>,
    /// One for each view of each pane.
    pub cursors: HashMap<(usize, View), Cursor<Subject>>,
    lens: Lens,
    undrawn: Duration,
}

impl<'a> App<'a> {
    pub(crate) fn new(source: Source<'a>) -> Self {
        Self {
            source,
            host: HostList::default(),
            level: Level::Host,
            panes: Vec::new(),
            focus: 0,
            zoomed: false,
            view: View::default(),
            overlay: None,
            filter: Filter::default(),
            paused: false,
            status: Text::default(),
            message: None,
            orders: HashMap::new(),
            cursors: HashMap::new(),
            lens: Lens::default(),
            undrawn: Duration::ZERO,
        }
    }

    /// Whether there is a list of sandboxes, on show or to go back to.
    pub(crate) fn has_host_list(&self) -> bool {
        let [pane] = &self.panes[..] else { return false };
        matches!(self.level, Level::Sandbox(..))
            || match &self.source {
                Source::Live(feed) => feed.is_host() || pane.run.sandboxes.len() > 1,
                Source::Replay(replay) => replay.holds_several_sandboxes(),
            }
    }

    pub(crate) fn shows_host_list(&self) -> bool {
        matches!(self.level, Level::Host) && self.has_host_list()
    }

    /// Does what an action means in the list of sandboxes. Returns whether that was all of it.
    fn perform_in_list(&mut self, action: Action) -> bool {
        match action {
            Action::Open => {
                let Some(id) = self.host.selected() else { return true };
                self.level = Level::Sandbox(id, std::mem::take(&mut self.panes));
                self.cursors.clear();
                self.follow_level();
            }
            Action::View(number) if View::numbered(number).is_some() => {
                self.level = Level::Together;
                return false;
            }
            Action::Seek(_) if matches!(self.source, Source::Replay(_)) => return false,
            Action::Help | Action::Pause | Action::Faster | Action::Slower => return false,
            Action::Record | Action::Output => return false,
            _ => self.host.act(action),
        }
        true
    }

    fn return_to_list(&mut self) {
        if let Level::Sandbox(_, whole) = std::mem::replace(&mut self.level, Level::Host) {
            self.panes = whole;
        }
        self.cursors.clear();
        self.follow_level();
    }

    /// Brings the list, or the one sandbox on show, up to date with the whole run.
    fn follow_level(&mut self) {
        if let Level::Sandbox(id, whole) = &self.level {
            let mut pane = self.panes.pop();
            one_sandbox::follow(&mut pane, &whole[0], *id);
            self.panes.extend(pane);
        } else if self.shows_host_list() {
            self.host.recompute(&self.panes[0]);
        }
    }

    /// The current view of a pane, filtered and sorted.
    pub(crate) fn panels(&self, pane: &Pane) -> Panels {
        // A filter searches the folded rows too.
        let lens =
            Lens { unfolded: self.lens.unfolded || !self.filter.text.is_empty(), ..self.lens };
        let mut panels = self.view.panels(pane, lens);
        self.filter.apply(&mut panels.list);
        self.order().apply(&mut panels.list);
        panels
    }

    pub(crate) fn order(&self) -> Order {
        self.orders.get(&self.view).copied().unwrap_or_default()
    }

    fn focused_panels(&self) -> Option<Panels> {
        self.panes.get(self.focus).map(|pane| self.panels(pane))
    }

    fn cursor(&mut self) -> &mut Cursor<Subject> {
        self.cursors.entry((self.focus, self.view)).or_default()
    }

    fn subject(&mut self) -> Option<Subject> {
        if let Some((Overlay::Detail(subject), _)) = &self.overlay {
            return Some(subject.clone());
        }
        let list = self.focused_panels()?.list;
        self.cursor().selected(&list).cloned()
    }

    /// An error is shown in the status line, and does not close the screen.
    fn perform(&mut self, action: Action) -> Result<()> {
        if self.shows_host_list() && self.overlay.is_none() && self.perform_in_list(action) {
            return Ok(());
        }
        // Once the user works in a view, a second sandbox must not switch the screen to the list.
        let is_work =
            matches!(action, Action::View(_) | Action::Open | Action::Filter(_) | Action::Trace);
        if is_work && matches!(self.level, Level::Host) && !self.has_host_list() {
            self.level = Level::Together;
        }
        match action {
            Action::View(number) => {
                self.view = View::numbered(number).unwrap_or(self.view);
                self.overlay = None;
            }
            Action::Move(motion) => self.travel(motion),
            Action::Filter(Edit::Accept) => self.filter.edit(Edit::Accept),
            Action::Filter(edit) => {
                self.overlay = None;
                self.filter.edit(edit);
                self.cursors.clear();
            }
            Action::NextSort | Action::ReverseSort => self.sort(action),
            Action::NextPhase => self.lens.next_phase(),
            Action::OnlyNew => self.lens.only_new ^= true,
            Action::ShowAll => self.lens.unfolded ^= true,
            Action::Mark => {
                self.panes.iter_mut().for_each(Pane::set_mark);
                self.say("marked: what appears from now on stands out; M removes the mark");
            }
            Action::Unmark => self.panes.iter_mut().for_each(Pane::clear_mark),
            Action::NextPane => self.shift_focus(1),
            Action::PreviousPane => self.shift_focus(self.panes.len().saturating_sub(1)),
            Action::Zoom => self.zoomed ^= true,
            Action::Help if matches!(self.overlay, Some((Overlay::Help, _))) => self.overlay = None,
            Action::Help => self.cover(Overlay::Help),
            Action::Open | Action::Back if self.overlay.is_some() => self.overlay = None,
            Action::Open => {
                self.subject().into_iter().for_each(|it| self.cover(Overlay::Detail(it)))
            }
            Action::Back if self.filter.text.is_empty() && self.has_host_list() => {
                self.return_to_list()
            }
            Action::Back => self.filter.edit(Edit::Cancel),
            Action::Pause => self.pause(),
            Action::Seek(seek) => self.seek(seek),
            Action::Faster => self.replay()?.change_speed(1),
            Action::Slower => self.replay()?.change_speed(-1),
            Action::Record => {
                let done = self.feed()?.toggle_recording()?;
                self.say(&done);
            }
            Action::Trace => self.trace()?,
            Action::Output => {
                let output = self.feed()?.output().context("no command was started here")?.clone();
                self.overlay = Some((Overlay::Output(output), Scroll::following()));
            }
            Action::Quit | Action::Redraw => {}
        }
        Ok(())
    }

    fn say(&mut self, words: &str) {
        self.message = Some((words.into(), theme::ACCENT));
    }

    fn cover(&mut self, overlay: Overlay) {
        self.overlay = Some((overlay, Scroll::default()));
    }

    fn feed(&mut self) -> Result<&mut (dyn Feed + 'a)> {
        match &mut self.source {
            Source::Live(feed) => Ok(*feed),
            Source::Replay(_) => bail!("that key needs a running target, and this is a replay"),
        }
    }

    fn replay(&mut self) -> Result<&mut Replay> {
        match &mut self.source {
            Source::Replay(replay) => Ok(replay),
            Source::Live(_) => bail!("that key is for a replay: observatory top FILE"),
        }
    }

    fn travel(&mut self, motion: Motion) {
        if let Some((_, scroll)) = &mut self.overlay {
            scroll.travel(motion);
        } else if let Some(panels) = self.focused_panels() {
            self.cursor().travel(motion, &panels.list);
        }
    }

    fn sort(&mut self, action: Action) {
        let Some(panels) = self.focused_panels() else { return };
        let order = self.orders.entry(self.view).or_default();
        match action {
            Action::ReverseSort => order.reverse(),
            _ => order.advance(&panels.list),
        }
        self.cursors.retain(|(_, view), _| *view != self.view);
    }

    fn shift_focus(&mut self, by: usize) {
        self.focus = (self.focus + by) % self.panes.len().max(1);
        self.overlay = None;
    }

    fn pause(&mut self) {
        match &mut self.source {
            Source::Replay(replay) if replay.is_over() => {
                replay.seek(Seek::Start);
                self.paused = false;
            }
            _ => self.paused ^= true,
        }
    }

    /// A live screen has no time line, so there Home and End go to the ends of the list.
    fn seek(&mut self, seek: Seek) {
        match (&mut self.source, seek) {
            (Source::Replay(replay), _) => {
                // Stepping back from the end should stay there, not play to the end again.
                self.paused |= replay.is_over();
                replay.seek(seek);
            }
            (_, Seek::Start) => self.travel(Motion::First),
            (_, Seek::End) => self.travel(Motion::Last),
            (_, Seek::Back | Seek::Forward) => {}
        }
    }

    fn trace(&mut self) -> Result<()> {
        if matches!(self.overlay, Some((Overlay::Trace(_), _))) {
            self.overlay = None;
            return Ok(());
        }
        let subject = self.subject();
        let row = match (subject, self.panes.get(self.focus)) {
            (Some(Subject::Item(id)), Some(pane)) => pane.item(id).map(|item| item.row.clone()),
            (Some(Subject::Allowance(role, name)), _) => {
                Some(Row::new(&role, Surface::Syscall, &name))
            }
            _ => None,
        };
        let row = row.context("select a row first, in view 1, 2, 3 or 4")?;
        let has_ended = self.panes.get(self.focus).is_some_and(|pane| pane.run.trailer.is_some());
        let feed = self.feed()?;
        ensure!(!has_ended, "this run has ended, so it has no more events");
        let stream = feed.trace(&row)?;
        self.cover(Overlay::Trace(Trace::new(&row, stream)));
        Ok(())
    }
}

impl App<'_> {
    /// Takes in what happened during `passed`, and says whether there is anything new to draw.
    pub(crate) fn catch_up(&mut self, passed: Duration) -> Result<bool> {
        self.undrawn += passed;
        let mut moving = matches!(self.overlay, Some((Overlay::Trace(_) | Overlay::Output(_), _)));
        if let Some((Overlay::Trace(trace), _)) = &mut self.overlay {
            trace.refresh(self.paused);
        }
        let panes = match &mut self.level {
            Level::Sandbox(_, whole) => whole,
            Level::Host | Level::Together => &mut self.panes,
        };
        let changed = match &mut self.source {
            Source::Live(feed) => {
                let status = feed.poll()?;
                let news = std::mem::replace(&mut self.status, status) != self.status;
                follow(*feed, panes, self.paused) || news
            }
            Source::Replay(replay) => {
                if !self.paused && !replay.is_over() {
                    moving = true;
                    replay.play(passed);
                }
                replay.project(panes)?
            }
        };
        if changed {
            self.follow_level();
        }
        Ok(changed || (moving && self.undrawn >= CLOCK_STEP))
    }

    /// A failure becomes the message in the status line.
    pub(crate) fn respond(&mut self, action: Action) {
        self.message = None;
        if let Err(error) = self.perform(action) {
            self.message = Some((format!("{error:#}").into(), theme::ALARM));
        }
    }

    pub(crate) fn mark_drawn(&mut self) {
        self.undrawn = Duration::ZERO;
    }
}

/// Says whether any pane changed.
fn follow(feed: &dyn Feed, panes: &mut Vec<Pane>, frozen: bool) -> bool {
    let (mut index, mut changed) = (0, false);
    feed.read(&mut |run| {
        let fresh = || Pane::new(run.clone(), run.gaps().cloned().collect());
        changed |= match panes.get_mut(index) {
            Some(pane) if pane.run.header.run == run.header.run => pane.follow(run, frozen),
            Some(_) if frozen => false,
            Some(pane) => {
                *pane = fresh();
                true
            }
            None => {
                panes.push(fresh());
                true
            }
        };
        index += 1;
    });
    changed
}
