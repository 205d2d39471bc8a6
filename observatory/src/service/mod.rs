//! `observatory watch`: reads a session's records all day. docs/watch.md is its manual.
//!
//! ```text
//!                            ┌─► alerts ◄─► baselines
//! session ─records─► living ─┤      ├─► stream ──► thread for standard output
//!                            │      └─► metrics ◄── http
//!                            └─► recordings ──► folder, a thread for the disk
//! ```
//!
//! All but the two threads runs on one tokio thread, which waits for no reader, disk or client.

mod alerts;
mod baselines;
mod event;
mod folder;
mod http;
mod kind;
mod living;
mod metrics;
mod recordings;
mod stream;

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use observatory_capture::{
    interrupt,
    session::{Options, Session, Subscription},
    targets::{Progress, Target, Watch},
};
use observatory_core::files::recording::{Record, Trailer};
use tokio::signal::unix::{SignalKind, signal};

pub use self::folder::Retention;
use self::{
    alerts::Alerts,
    baselines::{Baselines, Reviewed},
    event::Trouble,
    folder::Folder,
    living::Living,
    metrics::Metrics,
    recordings::Recordings,
    stream::Stream,
};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A backlog is worked off in turns of this length, so that requests are answered between them.
const TURN: Duration = Duration::from_millis(100);

pub struct Settings {
    pub folder: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub baseline: Option<PathBuf>,
    pub learn: Duration,
    pub retention: Retention,
    pub duration: Option<Duration>,
}

/// Watches until the target ends, the time is up, or a signal asks it to.
pub fn run(target: Target, mut options: Options, settings: &Settings) -> Result<Option<Trailer>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _inside = runtime.enter();
    // All that can be wrong with the options shows before anything is started.
    let reviewed = Reviewed::load(settings.baseline.as_deref())?;
    let listener = settings.listen.map(http::bind).transpose()?;
    let folder = settings.folder.as_deref().map(|path| Folder::open(path, settings.retention));
    let folder = folder.transpose()?;
    let must_reload = catch_signals()?;

    (options.streams_only, options.scope.joins_commands) = (true, true);
    let (mut watch, mut records) = Watch::start_with(target, options, Session::subscribe)?;
    let mut service = Service::new(&mut records, reviewed, folder, settings)?;
    if let Some(listener) = listener {
        log::warn!("serving http://{}/metrics", listener.local_addr()?);
        runtime.spawn(http::serve(listener, service.metrics.clone()));
    }
    log::warn!("watching (Ctrl-C stops)");

    let started = Instant::now();
    let has_other_outputs = settings.folder.is_some() || settings.listen.is_some();
    let outcome = runtime.block_on(async {
        while interrupt::received().is_none()
            && settings.duration.is_none_or(|limit| started.elapsed() < limit)
            && (has_other_outputs || !service.alerts.stream.is_closed())
            && watch.poll() != Progress::Ended
        {
            if must_reload.swap(false, Ordering::Relaxed) {
                service.alerts.reload();
            }
            let is_behind = service.take(&mut records)?;
            service.maintain();
            if service.living.is_out_of_ids() {
                bail!("watch has counted as many rows as one run can hold; start it again");
            }
            tokio::time::sleep(if is_behind { Duration::ZERO } else { POLL_INTERVAL }).await;
        }
        anyhow::Ok(())
    });
    let run = watch.finish();
    let outcome = outcome.and_then(|()| {
        while service.take(&mut records)? {}
        Ok(())
    });
    service.finish();
    outcome.and(run).map(|run| run.trailer)
}

/// SIGINT and SIGTERM end the run. SIGHUP sets the flag that is returned.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        tokio::spawn(async move {
            signals.recv().await;
            interrupt::request();
        });
    }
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
    alerts: Alerts,
    recordings: Option<Recordings>,
    metrics: Arc<Metrics>,
}

impl Service {
    fn new(
        records: &mut Subscription,
        reviewed: Reviewed,
        folder: Option<Folder>,
        settings: &Settings,
    ) -> Result<Self> {
        let mut first = records.next().context("the recorder gave no header")??.into_iter();
        let Some(Record::Header(header)) = first.next() else {
            bail!("the recorder gave no header");
        };
        let metrics = Arc::new(Metrics::new()?);
        let learnt = folder.as_ref().map(Folder::baselines);
        let baselines = Baselines::new(header.clone(), reviewed, learnt, settings.learn);
        let mut alerts = Alerts::new(baselines, Stream::start(metrics.clone())?, metrics.clone());
        if let Some(since) = folder.as_ref().and_then(Folder::last_seen) {
            alerts.trouble(Trouble::not_running(since, header.started));
        }
        let recordings = folder.map(|folder| Recordings::new(folder, metrics.clone()));
        let mut service = Self { living: Living::new(header), alerts, recordings, metrics };
        service.maintain();
        first.for_each(|record| service.handle(record));
        Ok(service)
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
        self.alerts.notice(&record, &self.living);
        let ended = match record {
            Record::SandboxEnd { sandbox, .. } => Some(sandbox),
            Record::Tick(_) => {
                self.metrics.last_tick.set(Timestamp::now().as_second());
                None
            }
            _ => None,
        };
        if let Some(recordings) = &mut self.recordings {
            recordings.write(record, &self.living);
        }
        if let Some(sandbox) = ended {
            self.living.forget(sandbox);
        }
    }

    /// The periodic work: what is due after some time, whether or not records have come.
    fn maintain(&mut self) {
        self.alerts.maintain(&self.living);
        if let Some(recordings) = &mut self.recordings {
            recordings.maintain(&self.living).into_iter().for_each(|it| self.alerts.trouble(it));
            self.alerts.baselines.save(&recordings.folder, false);
        }
    }

    fn finish(mut self) {
        self.alerts.settle_all(&self.living);
        if let Some(recordings) = self.recordings {
            self.alerts.baselines.save(&recordings.folder, true);
            recordings.finish().into_iter().for_each(|it| self.alerts.trouble(it));
        }
        self.alerts.stream.finish();
    }
}
