//! What `/metrics` says. No sandbox has a series of its own, and the kinds that do are limited, so the
//! number of series is bounded whatever runs on the host.

use std::{
    collections::HashSet,
    fs,
    sync::Mutex,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        time::TimeValLike,
    },
    unistd::{SysconfVar, sysconf},
};
use observatory_capture::{bpf_run_time, lock};
use observatory_core::{
    analysis::exposure::{Interface, Risk},
    model::GapKind,
};
use prometheus::{
    Counter, CounterVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    TextEncoder, core::Collector,
};
use strum::{VariantArray, VariantNames};

use super::{event::Trouble, kind::Kind};

/// Later kinds share the label [`OTHER`].
const MAX_KINDS: usize = 200;
const OTHER: &str = "(other)";
const BY_KIND: [&str; 2] = ["runtime", "kind"];
const BY_INTERFACE: [&str; 4] = ["runtime", "kind", "interface", "risky"];

pub(crate) struct Metrics {
    registry: Registry,
    kinds: Mutex<HashSet<Kind>>,
    sandboxes: IntGaugeVec,
    started: IntCounterVec,
    calls: IntCounterVec,
    refusals: IntCounterVec,
    new_items: IntCounterVec,
    kills: IntCounterVec,
    pub with_open_interface: IntGaugeVec,
    pub with_risk: IntGaugeVec,
    pub gaps: IntCounterVec,
    pub dropped_lines: IntCounter,
    pub waiting_lines: IntGauge,
    pub learning: IntGauge,
    pub recording_paused: IntGauge,
    last_tick: IntGauge,
    /// The same moment, on a clock that cannot be set.
    ticked: Mutex<Instant>,
    cpu_seconds: Counter,
    /// It has no label, and no series until the kernel has kept the time.
    kernel_seconds: CounterVec,
    resident_bytes: IntGauge,
}

/// The series of one kind of sandbox.
pub(crate) struct KindMetrics {
    pub sandboxes: IntGauge,
    pub started: IntCounter,
    pub calls: IntCounter,
    pub refusals: IntCounter,
    pub kills: IntCounter,
    labels: [String; 2],
    new_items: IntCounterVec,
}

impl KindMetrics {
    pub(crate) fn new_items(&self, interface: Option<&Interface>, is_risky: bool) -> IntCounter {
        let ([runtime, kind], interface) = (&self.labels, interface.map_or("", |it| &it.name));
        let risky = if is_risky { "true" } else { "false" };
        self.new_items.with_label_values(&[runtime, kind, interface, risky])
    }
}

fn add<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub(crate) fn new() -> Result<Self> {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("observatory");
        let by_kind = |name, help| add(&registry, IntCounterVec::new(opts(name, help), &BY_KIND));
        let gauge = |name, help| add(&registry, IntGauge::with_opts(opts(name, help)));
        let sandboxes = opts("sandboxes", "Sandboxes whose guest is running.");
        let gaps = opts("gaps_total", "Times that something was not seen, recorded or printed.");
        let dropped = opts("dropped_lines_total", "Events that standard output did not take.");
        let cpu =
            opts("cpu_seconds_total", "CPU time of this process, without its kernel programs.");
        let kernel =
            opts("kernel_seconds_total", "Time in our kernel programs, while the kernel keeps it.");
        let new_items = opts("new_items_total", "Items beyond the baseline, once a sandbox.");
        let gauges =
            |name, help, label| add(&registry, IntGaugeVec::new(opts(name, help), &[label]));
        let metrics = Self {
            kinds: Mutex::default(),
            sandboxes: add(&registry, IntGaugeVec::new(sandboxes, &BY_KIND))?,
            started: by_kind("sandboxes_started_total", "Sandboxes that started or were found.")?,
            calls: by_kind("calls_total", "Syscalls on the host, refused ones among them.")?,
            refusals: by_kind("refusals_total", "Syscalls that seccomp refused.")?,
            new_items: add(&registry, IntCounterVec::new(new_items, &BY_INTERFACE))?,
            with_open_interface: gauges(
                "sandboxes_with_open_interface",
                "Running sandboxes whose guest can reach a risky interface.",
                "interface",
            )?,
            with_risk: gauges(
                "sandboxes_with_risk",
                "Running sandboxes that have a risk.",
                "risk",
            )?,
            kills: by_kind("kills_total", "Threads and processes that seccomp killed.")?,
            gaps: add(&registry, IntCounterVec::new(gaps, &["cause"]))?,
            dropped_lines: add(&registry, IntCounter::with_opts(dropped))?,
            waiting_lines: gauge("waiting_lines", "Events that standard output has yet to take.")?,
            learning: gauge("kinds_learning", "Kinds of sandbox whose baseline is being learnt.")?,
            recording_paused: gauge("recording_paused", "1 while recordings cannot be written.")?,
            last_tick: gauge("last_tick_timestamp_seconds", "When the counts were last read.")?,
            ticked: Mutex::new(Instant::now()),
            cpu_seconds: add(&registry, Counter::with_opts(cpu))?,
            kernel_seconds: add(&registry, CounterVec::new(kernel, &[]))?,
            resident_bytes: gauge("resident_memory_bytes", "Resident memory of this process.")?,
            registry,
        };
        // A counter that first shows with its first event has no increase for a rule to see.
        for cause in GapKind::VARIANTS.iter().map(<&str>::from).chain(Trouble::KINDS) {
            metrics.gaps.with_label_values(&[cause]);
        }
        for interface in Interface::all().iter().filter(|it| it.risky) {
            metrics.with_open_interface.with_label_values(&[&interface.name]);
        }
        for risk in Risk::VARIANTS {
            metrics.with_risk.with_label_values(&[risk]);
        }
        metrics.tick();
        Ok(metrics)
    }

    /// Notes that the counts have just been read.
    pub(crate) fn tick(&self) {
        self.last_tick.set(jiff::Timestamp::now().as_second());
        *lock(&self.ticked) = Instant::now();
    }

    pub(crate) fn since_tick(&self) -> Duration {
        lock(&self.ticked).elapsed()
    }

    pub(crate) fn of(&self, kind: &Kind) -> KindMetrics {
        let mut kinds = lock(&self.kinds);
        if kinds.len() < MAX_KINDS {
            kinds.insert(kind.clone());
        }
        let subject = if kinds.contains(kind) { kind.subject.as_deref() } else { Some(OTHER) };
        let labels = [kind.runtime.as_str(), subject.unwrap_or_default()];
        let metrics = KindMetrics {
            sandboxes: self.sandboxes.with_label_values(&labels),
            started: self.started.with_label_values(&labels),
            calls: self.calls.with_label_values(&labels),
            refusals: self.refusals.with_label_values(&labels),
            kills: self.kills.with_label_values(&labels),
            labels: labels.map(String::from),
            new_items: self.new_items.clone(),
        };
        // So that a sum over a kind's new items is 0, and not absent.
        metrics.new_items(None, false);
        metrics
    }

    /// In Prometheus's text format.
    pub(crate) fn render(&self) -> Result<String> {
        if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
            let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
            self.cpu_seconds.inc_by((seconds - self.cpu_seconds.get()).max(0.0));
        }
        if let Some(time) = bpf_run_time() {
            let counter = self.kernel_seconds.with_label_values::<&str>(&[]);
            counter.inc_by((time.as_secs_f64() - counter.get()).max(0.0));
        }
        self.resident_bytes.set(resident_bytes().unwrap_or(0));
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn resident_bytes() -> Option<i64> {
    let pages: i64 =
        fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * sysconf(SysconfVar::PAGE_SIZE).ok()??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_limited_and_their_names_stay_text() {
        let metrics = Metrics::new().unwrap();
        for number in 0..3 * MAX_KINDS {
            let subject = Some(format!("{number}\"}} 1\nforged{{a=\"\\").into());
            metrics.of(&Kind { runtime: "runc".into(), subject }).calls.inc();
        }
        let text = metrics.render().unwrap();
        let calls =
            Vec::from_iter(text.lines().filter(|it| it.starts_with("observatory_calls_total")));
        assert_eq!(calls.len(), MAX_KINDS + 1);
        assert!(calls.contains(&r#"observatory_calls_total{kind="(other)",runtime="runc"} 400"#));
        assert!(calls.iter().any(|line| line.contains(r#"kind="0\"} 1\\x0aforged{a=\"\\","#)));
        assert!(
            text.lines().all(|line| line.starts_with("observatory_") || line.starts_with("# "))
        );
    }
}
