//! Gives one CVE its tier in one sandbox.

use std::collections::{BTreeMap, HashMap};

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    entered::Entered,
    paths::{self, PathRule},
    record::Cve,
};
use crate::{
    analysis::exposure::{Change, Detour, Interface, Reach, State, Verdict, Why},
    files::kernel_map::{Built, KernelMap},
    footprint::Run,
    model::{Kernel, Presence, Text},
};

vocabulary! {
    /// How close a sandbox is to a CVE's code, closest first.
    pub Tier {
        /// A function of one of its files ran for the sandbox.
        Entered = "entered",
        /// No closed gate stands in the way.
        Open = "open",
        /// It is open once the kernel loads a module, which it may do on request.
        Loadable = "loadable",
        Unknown = "unknown",
        Gated = "gated",
        NotBuilt = "not-built",
    }
}

impl Tier {
    /// Whether the sandbox can get to the CVE's code.
    pub fn is_within_reach(self) -> bool {
        self <= Self::Loadable
    }
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize)]
pub(crate) struct Finding {
    pub tier: Tier,
    /// An interface, `file_system`, `hardware` or `modules`. `None` for code that has no gate.
    pub gate: Option<&'static str>,
    /// Whether the guest would first have to take over the sentry or the VMM.
    pub after_takeover: bool,
    /// The file that decided the tier.
    pub file: Option<Text>,
    pub why: Grounds,
}

/// Why a CVE has its tier: the deciding fact, and any that qualify it.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub(crate) struct Grounds(pub(crate) Vec<Ground>);

impl From<Ground> for Grounds {
    fn from(ground: Ground) -> Self {
        Self(vec![ground])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ground {
    Gate(Why),
    Entered(Entered),
    NoFile,
    NoGate,
    OtherArchitecture(String),
    FileNotBuilt,
    /// The kernel map has no file of the feature.
    FeatureNotBuilt,
    /// The recorder found the feature neither in the kernel nor among its modules.
    FeatureAbsent,
    NotInMap,
    DriverRuns,
    DriverNotLoaded(Vec<Text>),
    DriverUnmapped,
    DriverUnknown,
    ModulesBlocked(Vec<Text>),
    ModulesNotLoaded(Vec<Text>),
}

/// What is known of a file, whatever the sandbox.
pub(super) struct SourceFile<'a> {
    name: &'a Text,
    rule: Option<usize>,
    place: Place<'a>,
}

enum Place<'a> {
    /// There is no map.
    Unmapped,
    /// The map lacks it, which may only mean that its code had another file then.
    NotFound,
    NotBuilt(Ground),
    Running,
    /// In these modules, none of which is loaded.
    Unloaded(&'a [Text]),
}

impl<'a> SourceFile<'a> {
    pub(super) fn all_of(cve: &'a Cve, map: Option<&'a KernelMap>, run: &Run) -> Vec<Self> {
        let locate = |name: &'a Text| {
            let rule = paths::rule_of(name);
            Self {
                name,
                rule,
                place: Place::of(name, rule.map(|at| &paths::rules()[at]), map, run),
            }
        };
        paths::deciding_files(&cve.files).into_iter().map(locate).collect()
    }

    pub(crate) fn is_proven_absent(&self) -> bool {
        matches!(self.place, Place::NotBuilt(_))
    }
}

impl<'a> Place<'a> {
    fn of(file: &str, rule: Option<&PathRule>, map: Option<&'a KernelMap>, run: &Run) -> Self {
        let (kernel, arch) = (run.kernel.as_ref(), run.header.host.arch);
        let Some(map) = map else { return Self::Unmapped };
        if let Some(name) = paths::other_architecture(file, arch) {
            return Self::NotBuilt(Ground::OtherArchitecture(name.to_owned()));
        }
        let is_loaded = |name: &Text| kernel.is_none_or(|it| it.modules.loaded.contains(name));
        let is_left_out =
            |rule: &PathRule| rule.whole && !rule.paths.iter().any(|it| map.builds_under(it));
        match map.built(file) {
            Built::InImage => Self::Running,
            Built::InModules(names) if names.iter().any(is_loaded) => Self::Running,
            Built::InModules(names) => Self::Unloaded(names),
            Built::No => Self::NotBuilt(Ground::FileNotBuilt),
            Built::NotFound if map.is_whole() && rule.is_some_and(is_left_out) => {
                Self::NotBuilt(Ground::FeatureNotBuilt)
            }
            Built::NotFound => Self::NotFound,
        }
    }
}

/// Gives CVEs their tiers in one sandbox, as it would be after `changes`.
pub(super) struct Judge<'a> {
    reach: &'a Reach<'a>,
    entered: &'a BTreeMap<&'a str, Entered>,
    changes: &'a [Change],
    gates: HashMap<usize, Option<(&'static str, Verdict)>>,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        reach: &'a Reach,
        entered: &'a BTreeMap<&str, Entered>,
        changes: &'a [Change],
    ) -> Self {
        Self { reach, entered, changes, gates: HashMap::new() }
    }

    /// The closest of its files decides.
    pub(crate) fn finding(&mut self, files: &[SourceFile]) -> Finding {
        let findings = files.iter().map(|file| self.of_file(file));
        let closest = findings.min_by_key(|finding| (finding.tier, finding.after_takeover));
        closest.unwrap_or_else(|| Finding { why: Ground::NoFile.into(), ..self.ungated() })
    }

    fn ungated(&self) -> Finding {
        let (after_takeover, why) = (!self.reach.has_direct_guest(), Ground::NoGate.into());
        Finding { tier: Tier::Open, gate: None, after_takeover, file: None, why }
    }

    fn kernel(&self) -> Option<&'a Kernel> {
        self.reach.sandbox.run.kernel.as_ref()
    }

    fn of_file(&mut self, file: &SourceFile) -> Finding {
        let mut finding = Finding { file: Some(file.name.clone()), ..self.ungated() };
        if let Some((gate, verdict)) = file.rule.and_then(|rule| self.gate(rule)) {
            finding.tier = match verdict.answer.state {
                State::Closed => Tier::Gated,
                State::Unknown => Tier::Unknown,
                _ if verdict.answer.detours.contains(&Detour::Module) => Tier::Loadable,
                _ => Tier::Open,
            };
            (finding.gate, finding.after_takeover, finding.why) =
                (Some(*gate), verdict.after_takeover, Ground::Gate(verdict.why()).into());
        }
        let rule = file.rule.map(|at| &paths::rules()[at]);
        let direct = |tier, why: Ground| Finding {
            tier,
            why: why.into(),
            after_takeover: false,
            ..finding.clone()
        };
        if let Some(evidence) = self.entered.get(file.name.as_str()) {
            return direct(Tier::Entered, Ground::Entered(evidence.clone()));
        }
        match (
            &file.place,
            paths::other_architecture(file.name, self.reach.sandbox.run.header.host.arch),
        ) {
            (Place::NotBuilt(why), _) => return direct(Tier::NotBuilt, why.clone()),
            (_, Some(name)) => {
                return direct(Tier::NotBuilt, Ground::OtherArchitecture(name.to_owned()));
            }
            (Place::Unmapped | Place::NotFound, _)
                if rule.is_some_and(|rule| self.is_absent(rule)) =>
            {
                return direct(Tier::NotBuilt, Ground::FeatureAbsent);
            }
            _ => {}
        }
        if rule.is_some_and(|rule| rule.hardware) {
            finding = self.of_driver(finding, &file.place);
        }
        match file.place {
            Place::Unloaded(modules) if finding.tier.is_within_reach() => {
                self.unloaded(finding, modules)
            }
            Place::NotFound => {
                finding.why.0.push(Ground::NotInMap);
                finding
            }
            _ => finding,
        }
    }

    /// Whether the recorder found the feature neither in the kernel nor among its modules.
    fn is_absent(&self, rule: &PathRule) -> bool {
        let presence =
            rule.interfaces.first().and_then(|name| self.kernel()?.code.get(name.as_str()));
        rule.whole && presence == Some(&Presence::Absent)
    }

    /// `by_device` is what the sandbox's own devices say.
    fn of_driver(&self, by_device: Finding, place: &Place) -> Finding {
        let (tier, why) = match place {
            _ if by_device.tier.is_within_reach() => return by_device,
            Place::Running => (Tier::Open, Ground::DriverRuns),
            Place::Unloaded(modules) if by_device.tier == Tier::Gated => {
                (Tier::Gated, Ground::DriverNotLoaded(modules.to_vec()))
            }
            Place::Unloaded(_) => return by_device,
            Place::Unmapped => (Tier::Unknown, Ground::DriverUnmapped),
            _ => (Tier::Unknown, Ground::DriverUnknown),
        };
        Finding {
            tier,
            why: why.into(),
            gate: Some("hardware"),
            after_takeover: false,
            ..by_device
        }
    }

    fn unloaded(&self, mut finding: Finding, modules: &[Text]) -> Finding {
        let is_barred = |name: &Text| {
            self.kernel().is_some_and(|it| it.modules.disabled || it.modules.blocked.contains(name))
        };
        if modules.iter().all(is_barred) {
            let why = Ground::ModulesBlocked(modules.to_vec()).into();
            return Finding {
                tier: Tier::Gated,
                gate: Some("modules"),
                after_takeover: false,
                why,
                ..finding
            };
        }
        if finding.tier != Tier::Loadable {
            finding.tier = Tier::Loadable;
            finding.why.0.push(Ground::ModulesNotLoaded(modules.to_vec()));
        }
        finding
    }

    /// The widest of a rule's gates, and its name.
    fn gate(&mut self, at: usize) -> Option<&(&'static str, Verdict)> {
        let (rule, reach, changes) = (&paths::rules()[at], self.reach, self.changes);
        let work_out = || {
            if !rule.file_systems.is_empty() {
                return Some((
                    "file_system",
                    reach.file_system(&rule.file_systems, rule.in_userns, changes),
                ));
            }
            if let Some(feature) = rule.kvm_feature {
                return Some((
                    "kvm",
                    reach.kvm_feature(feature, gate_of(reach, "kvm", changes), changes),
                ));
            }
            let devices = ["other_device", "block_device"].into_iter().filter(|_| rule.hardware);
            let names = rule.interfaces.iter().map(String::as_str).chain(devices);
            let verdicts = Vec::from_iter(names.map(|name| (name, gate_of(reach, name, changes))));
            let rank = |it: &Verdict| {
                (it.answer.state, it.answer.detours.contains(&Detour::Module), it.after_takeover)
            };
            verdicts.into_iter().min_by_key(|(_, verdict)| rank(verdict))
        };
        self.gates.entry(at).or_insert_with(work_out).as_ref()
    }
}

/// A use of the interface outweighs its gates, unless a change is what closes them.
fn gate_of(reach: &Reach, name: &str, changes: &[Change]) -> Verdict {
    let interface = Interface::builtin(name);
    let is_closed = |verdict: &Verdict| verdict.answer.state == State::Closed;
    let after = (!changes.is_empty()).then(|| reach.gates(interface, changes));
    match after {
        Some(after) if is_closed(&after) && !is_closed(&reach.gates(interface, &[])) => after,
        _ => match reach.verdict(interface) {
            mut touched if touched.answer.state == State::Touched => {
                touched.answer.state = State::Open;
                touched
            }
            other => other,
        },
    }
}
