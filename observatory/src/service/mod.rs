//! `observatory watch`: reads a session's records all day. docs/watch.md is its manual.
//!
//! ```text
//!                            ┌─► alerts ◄─► baselines ──► store, a thread for their files
//! session ─records─► living ─┤      ├─► stream ──► thread for standard output
//!                            │      └─► metrics ◄── http
//!                            ├─► gauges, with a thread for filters ──► metrics
//!                            └─► recordings ──► folder, a thread for their files
//! ```
//!
//! All but those four threads runs on one tokio thread, which waits for no reader, writer or client.

mod alerts;
mod baselines;
pub(crate) mod event;
mod gauges;
mod http;
mod kind;
mod living;
mod metrics;
mod notify;
mod patience;
mod recordings;
mod stream;

use std::{
    net::SocketAddr,
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use observatory_capture::{
    interrupt,
    session::{Callers, Options, Session, Subscription},
    targets::{Progress, Target, Watch},
};
use observatory_core::{
    files::{Record, Trailer},
    model::Millis,
};
use tokio::signal::unix::{SignalKind, signal};

use self::{
    alerts::Alerts,
    baselines::{Baselines, ReviewedFiles},
    event::Trouble,
    gauges::Gauges,
    living::Living,
    metrics::Metrics,
    notify::{State, notify},
    patience::{Patience, warn},
    recordings::{Folder, Recordings},
    stream::Stream,
};

pub(crate) use self::{notify::NOTIFY_SOCKET, recordings::Retention};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A backlog is worked off in turns of this length, so that requests are answered between them.
const TURN: Duration = Duration::from_millis(100);
/// With the stream's patience, it ends within the 10 s that `docker stop` gives.
const DISK_PATIENCE: Patience =
    Patience { stalled: Duration::from_secs(20), signalled: Duration::from_secs(6) };

pub(crate) struct Settings {
    pub folder: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub baseline: Option<PathBuf>,
    pub learn: Duration,
    pub retention: Retention,
    pub duration: Option<Duration>,
}

pub(crate) struct Ending {
    pub trailer: Option<Trailer>,
    /// Some events, baselines or recordings did not reach their output. Standard error has said which.
    pub has_losses: bool,
}

/// Watches until the target ends, the time is up, or a signal asks it to.
pub(crate) fn run(target: Target, mut options: Options, settings: &Settings) -> Result<Ending> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    // All that can be wrong with the options shows before anything is started.
    let reviewed = ReviewedFiles::load(settings.baseline.as_deref())?;
    let listener = settings.listen.map(http::bind).transpose()?;
    let folder = settings.folder.as_deref().map(|path| Folder::open(path, settings.retention));
    let folder = folder.transpose()?;
    let must_reload = catch_signals()?;

    (options.streams_only, options.scope.joins_commands) = (true, true);
    options.scope.names_callers = true;
    let (mut watch, mut records) = Watch::start_with(target, options, Session::subscribe)?;
    watch.outlast_cgroup();
    let mut service = Service::new(watch.session(), &mut records, reviewed, folder, settings)?;
    if let Some(listener) = listener {
        warn(format!("serving http://{}/metrics", listener.local_addr()?));
        runtime.spawn(http::serve(listener, service.metrics.clone()));
    }
    notify(State::Ready);
    warn("watching (Ctrl-C stops)".to_owned());

    // However the work ends, what waits is still written, or counted as lost.
    let followed = surviving_a_panic(|| {
        runtime.block_on(service.follow(&mut watch, &mut records, &must_reload, settings))
    });
    notify(State::Stopping);
    let run = surviving_a_panic(|| watch.finish());
    let drained = surviving_a_panic(|| service.drain(&mut records));
    let losses = runtime.block_on(service.finish());
    let has_losses = !losses.is_empty();
    losses.into_iter().for_each(warn);
    followed.and(drained).and(run).map(|run| Ending { trailer: run.trailer, has_losses })
}

fn surviving_a_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(anyhow!("watch crashed; please report the message above")))
}

/// SIGTERM and the like end the run. SIGHUP sets the flag that is returned.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    interrupt::catch_all_but_hang_up()?;
    let (mut hang_ups, flag) = (signal(SignalKind::hangup())?, Arc::<AtomicBool>::default());
    let must_reload = flag.clone();
    tokio::spawn(async move {
        while hang_ups.recv().await.is_some() {
            flag.store(true, Ordering::Relaxed);
        }
    });
    Ok(must_reload)
}

struct Service {
    living: Living,
    callers: Callers,
    alerts: Alerts,
    /// `None` unless metrics are served.
    gauges: Option<Gauges>,
    recordings: Option<Recordings>,
    metrics: Arc<Metrics>,
}

impl Service {
    /// Call it once the target is attached.
    fn new(
        session: &Session,
        records: &mut Subscription,
        reviewed: ReviewedFiles,
        folder: Option<Folder>,
        settings: &Settings,
    ) -> Result<Self> {
        let (attached, began) = (Timestamp::now(), Instant::now() - Duration::from(session.now()));
        let mut first = records.next().context("the recorder gave no header")??.into_iter();
        let Some(Record::Header(header)) = first.next() else {
            bail!("the recorder gave no header");
        };
        let metrics = Arc::new(Metrics::new()?);
        let learnt = folder.as_ref().map(Folder::baselines);
        let baselines = Baselines::new(header.clone(), reviewed, learnt, settings.learn)?;
        let mut alerts = Alerts::new(baselines, Stream::start(metrics.clone())?, metrics.clone());
        if let Some(since) = folder.as_ref().and_then(Folder::last_seen) {
            alerts.trouble(Trouble::not_running(since, attached), None);
        }
        let recordings = folder.map(|folder| Recordings::new(folder, metrics.clone()));
        let gauges = settings.listen.map(|_| Gauges::start(metrics.clone())).transpose()?;
        let (living, callers) = (Living::new(header, began), session.callers());
        let mut service = Self { living, callers, alerts, gauges, recordings, metrics };
        service.maintain();
        first.for_each(|record| service.handle(record));
        Ok(service)
    }

    async fn follow(
        &mut self,
        watch: &mut Watch,
        records: &mut Subscription,
        must_reload: &AtomicBool,
        settings: &Settings,
    ) -> Result<()> {
        let started = Instant::now();
        let has_other_outputs = settings.folder.is_some() || settings.listen.is_some();
        while interrupt::received().is_none()
            && settings.duration.is_none_or(|limit| started.elapsed() < limit)
            && (has_other_outputs || !self.alerts.stream.is_closed())
            && watch.poll() != Progress::Ended
        {
            if must_reload.swap(false, Ordering::Relaxed) {
                notify(State::Reloading);
                self.alerts.baselines.reload();
                notify(State::Ready);
                warn("read the baselines again".to_owned());
            }
            let is_behind = self.take(records)?;
            self.maintain();
            ensure!(
                !self.living.is_out_of_ids(),
                "watch has counted as many rows as one run can hold; start it again"
            );
            tokio::time::sleep(if is_behind { Duration::ZERO } else { POLL_INTERVAL }).await;
        }
        Ok(())
    }

    fn drain(&mut self, records: &mut Subscription) -> Result<()> {
        while self.take(records)? {}
        Ok(())
    }

    /// Handles the records that are waiting. Returns whether it had to leave some for the next turn.
    fn take(&mut self, records: &mut Subscription) -> Result<bool> {
        let started = Instant::now();
        while let Some(batch) = records.try_next() {
            let batch = batch.context("watch fell behind its recorder; give it more CPU")?;
            batch.into_iter().for_each(|record| self.handle(record));
            if started.elapsed() > TURN {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn handle(&mut self, record: Record) {
        self.living.apply(&record);
        let row = matches!(record, Record::Row(_)).then(|| self.living.last_row());
        self.alerts.notice(&record, row.and_then(|row| self.callers.take(row)), &self.living);
        self.gauges.iter_mut().for_each(|gauges| gauges.notice(&record, &self.living));
        let ended = match record {
            Record::SandboxEnd { sandbox, .. } => Some(sandbox),
            Record::Tick(_) => {
                self.metrics.tick();
                None
            }
            _ => None,
        };
        if let Some(recordings) = &mut self.recordings {
            recordings.write(record, &self.living);
        }
        if let Some(sandbox) = ended {
            self.print_recording_troubles();
            self.recordings.iter_mut().for_each(|recordings| recordings.forget(sandbox));
            self.living.forget(sandbox);
        }
    }

    /// The periodic work: what is due after some time, whether or not records have come.
    fn maintain(&mut self) {
        self.living.follow_clock();
        self.alerts.maintain(&self.living);
        self.gauges.iter_mut().for_each(|gauges| gauges.maintain(&self.living));
        if let Some(recordings) = &mut self.recordings {
            recordings.maintain(&self.living);
            self.alerts.recording.clone_from(&recordings.path);
            // If we are killed, the next run's `not_running` gap then covers the lines that waited.
            if self.living.elapsed > Millis(0) && !self.alerts.stream.is_behind() {
                recordings.folder.set_last_seen(self.living.time(self.living.elapsed));
            }
        }
        self.print_recording_troubles();
    }

    fn print_recording_troubles(&mut self) {
        for (trouble, sandbox) in self.recordings.iter_mut().flat_map(Recordings::take_troubles) {
            self.alerts.trouble(trouble, sandbox.map(|id| self.living.named(id)));
        }
    }

    /// Writes all that waits. Returns a sentence for each output that lacks something.
    async fn finish(mut self) -> Vec<String> {
        let mut losses = Vec::new();
        self.alerts.close(&self.living);
        if let Some(recordings) = &mut self.recordings {
            let baselines = &mut self.alerts.baselines;
            recordings.folder.set_last_seen(self.living.time(self.living.elapsed));
            recordings.close(&self.living);
            baselines.save_all();
            DISK_PATIENCE.wait(|| recordings.folder.pending() + baselines.pending()).await;
            losses.extend(recordings.loss(&self.living).into_iter().chain(baselines.loss()));
        }
        self.print_recording_troubles();
        self.alerts.print_held(true);
        losses.extend(self.alerts.stream.finish().await);
        losses
    }
}
