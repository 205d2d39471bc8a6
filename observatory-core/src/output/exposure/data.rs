//! The answer of `exposure` as JSON. `cves` describes sandboxes and fixes in the same way.

use std::{borrow::Cow, collections::BTreeMap};

use observatory_support::phrase::join;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::exposure::{Access, Change, Exposure, Fix, Reach, Risk, Setting, bypasses},
    model::{Arch, Millis, RunId, SandboxId, Text},
};

/// What `exposure --format json` prints.
#[derive(JsonSchema, Serialize)]
pub(crate) struct ExposureJson<'a> {
    pub format: u32,
    pub exposure: Vec<InterfaceJson<'a>>,
    /// The host's files and the network, for each sandbox.
    pub access: Vec<AccessJson<'a>>,
}

#[derive(JsonSchema, Serialize)]
pub(crate) struct InterfaceJson<'a> {
    pub sandbox: &'a SandboxJson,
    #[serde(flatten)]
    pub exposure: &'a Exposure,
}

#[derive(JsonSchema, Serialize)]
pub(crate) struct AccessJson<'a> {
    pub sandbox: &'a SandboxJson,
    #[serde(flatten)]
    pub access: &'a Access,
}

#[derive(JsonSchema, Serialize)]
pub(crate) struct SandboxJson {
    id: SandboxId,
    run: RunId,
    runtime: Option<Text>,
    name: Option<Text>,
    container_id: Option<Text>,
    image: Option<Text>,
    labels: BTreeMap<Text, Text>,
    /// The sandbox that it runs inside.
    parent: Option<SandboxId>,
    launcher: Option<Text>,
    risks: Vec<Risk>,
    /// For how long its use of interfaces was watched.
    pub watched_ms: Millis,
}

impl SandboxJson {
    /// Who started it, or what it is inside, to follow its name.
    pub(super) fn origin(&self) -> String {
        match (&self.launcher, self.parent) {
            (Some(launcher), _) => format!(" of {launcher}"),
            (None, Some(parent)) => format!(" inside {parent}"),
            (None, None) => String::new(),
        }
    }

    pub(crate) fn of(reach: &Reach) -> Self {
        let (label, sandbox) = (reach.sandbox.label(), reach.sandbox.sandbox());
        let run = reach.sandbox.run;
        let start = sandbox.and_then(|it| it.started).unwrap_or_default();
        let end = sandbox.and_then(|it| it.ended).unwrap_or(run.elapsed);
        Self {
            id: label.id,
            risks: run.risks(label.id),
            watched_ms: Millis(end.0.saturating_sub(start.0)),
            run: run.header.run.clone(),
            runtime: label.runtime,
            name: label.name,
            parent: sandbox.and_then(|it| it.parent),
            launcher: sandbox.and_then(|it| it.launcher.clone()),
            container_id: sandbox.and_then(|it| it.container_id.clone()),
            image: sandbox.and_then(|it| it.image.clone()),
            labels: sandbox.map(|it| it.labels.clone()).unwrap_or_default(),
        }
    }
}

/// Changes that together close an interface.
#[derive(JsonSchema, Serialize)]
struct FixJson<'a> {
    /// The kinds of its steps, joined by `+`.
    kind: String,
    change: String,
    /// Whether the recording shows what it would take away. Null if that could not be seen.
    used: Option<bool>,
    steps: Vec<Step<'a>>,
}

#[derive(JsonSchema, Serialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum Step<'a> {
    Seccomp { interface: &'a str, risky: bool, calls: Vec<String> },
    Capability { capabilities: &'a [&'a str] },
    NoNewPrivs,
    Sysctl { sysctl: &'a str, value: i64 },
    Device { device: &'a str },
    Mount { files: &'a [String] },
    Module { module: &'a str },
    Nesting,
}

fn step(change: &Change, arch: Arch) -> Step<'_> {
    match change {
        Change::Refuse(interface) => {
            let calls =
                interface.calls.iter().map(ToString::to_string).chain(bypasses(interface, arch));
            Step::Seccomp {
                interface: &interface.name,
                risky: interface.risky,
                calls: calls.collect(),
            }
        }
        Change::Drop(capabilities) => Step::Capability { capabilities },
        Change::NoNewPrivileges => Step::NoNewPrivs,
        Change::NestingOff => Step::Nesting,
        Change::Set(Setting { name, value }) => Step::Sysctl { sysctl: name, value: *value },
        Change::RemoveDevice(device) => Step::Device { device },
        Change::ProtectFiles(interface) => Step::Mount { files: &interface.files },
        Change::BlockModule(module) => Step::Module { module },
    }
}

impl Serialize for Fix {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = Vec::from_iter(self.changes.iter().map(|change| step(change, self.arch)));
        let kind = join(steps.iter().map(<&str>::from), "+");
        FixJson { kind, change: self.words(), used: self.used, steps }.serialize(serializer)
    }
}

impl JsonSchema for Fix {
    fn schema_name() -> Cow<'static, str> {
        "Fix".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        FixJson::json_schema(generator)
    }
}

/// A weakness in how a sandbox was started.
#[derive(JsonSchema, Serialize)]
struct RiskJson {
    /// `privileged`, `runtime_socket`, `host_mount`, `host_namespace` or `no_seccomp`.
    risk: &'static str,
    why: String,
}

impl Serialize for Risk {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        RiskJson { risk: self.name(), why: self.to_string() }.serialize(serializer)
    }
}

impl JsonSchema for Risk {
    fn schema_name() -> Cow<'static, str> {
        "Risk".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        RiskJson::json_schema(generator)
    }
}
