//! What was denied, by which layer, and the change that would allow it.

use std::{collections::BTreeMap, fmt};

use observatory_support::{
    document::{Block, Document},
    phrase::{join, number, plural},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::{Explanation, SandboxLabel, denial::Layer},
    footprint::{Footprint, Run},
    model::{Pattern, Role, Text},
    output::ReportError,
};

/// For each sandbox. JSON has them all.
const MOST_LINES: usize = 100;

/// One kind of denial.
#[derive(JsonSchema, Serialize)]
pub(super) struct DenialJson {
    sandbox: SandboxLabel,
    role: Role,
    program: Text,
    call: Text,
    detail: Option<Text>,
    /// A path or an address. Null if the call has none, or it could not be read.
    object: Option<Text>,
    errno: Option<Text>,
    layer: Layer,
    /// If the layer is `unknown`: those that cannot be ruled out.
    possible: Vec<Layer>,
    count: u64,
    /// The smallest change that would allow it. Null if the layer is unknown.
    fix: Option<String>,
}

impl Explanation {
    /// `openat /etc/shadow`.
    fn attempt(&self) -> String {
        let denial = &self.denial;
        join([&denial.call].into_iter().chain(&denial.detail).chain(&denial.object), " ")
    }

    fn refuser(&self) -> String {
        match self.possible[..] {
            [] => self.layer.to_string(),
            _ => format!("unknown (maybe {})", join(&self.possible, " or ")),
        }
    }

    fn fix(&self) -> Option<String> {
        let (denial, setting) = (&self.denial, self.setting.as_deref().unwrap_or_default());
        let object = denial.object.as_deref().unwrap_or("it");
        let access = match denial.call.as_str() {
            "connect" | "sendto" => format!("connecting to {object}"),
            "bind" => format!("binding {object}"),
            _ if denial.runs() => format!("running {object}"),
            _ if denial.writes => format!("writing {object}"),
            _ => format!("reading {object}"),
        };
        let label =
            denial.label.as_deref().and_then(|it| it.split(' ').next()).unwrap_or("its policy");
        Some(match self.layer {
            Layer::Seccomp => format!("allow {} in its filter", denial.call),
            Layer::Capability if denial.holds_lacked => {
                format!("grant {setting} outside its user namespace")
            }
            Layer::Capability => format!("grant {setting}"),
            Layer::Landlock => format!("allow {access}"),
            Layer::AppArmor | Layer::SeLinux => format!("allow {access} in {label}"),
            Layer::ReadOnlyMount => "mount its folder writable".into(),
            Layer::FileMode if denial.runs() => {
                "make it executable, on a mount without noexec".into()
            }
            Layer::FileMode => "change its mode, or its folder's".into(),
            Layer::Sysctl => format!("change {setting}"),
            Layer::Network => "give it a network with a route there".into(),
            Layer::Unknown => return None,
        })
    }

    fn line(&self) -> String {
        if self.count > 1 {
            format!("{self} ({} times)", number(self.count))
        } else {
            self.to_string()
        }
    }

    fn data(&self, run: &Run) -> DenialJson {
        let denial = self.denial.clone();
        DenialJson {
            sandbox: SandboxLabel::of(run, denial.sandbox),
            role: denial.role,
            program: denial.program,
            call: denial.call,
            detail: denial.detail,
            object: denial.object,
            errno: denial.errno,
            layer: self.layer,
            possible: self.possible.clone(),
            count: self.count,
            fix: self.fix(),
        }
    }

    /// As one line of `trace --denied --format json`.
    pub fn json(&self, run: &Run) -> Result<String, ReportError> {
        Ok(serde_json::to_string(&self.data(run))?)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: denied by {}", self.denial.program, self.attempt(), self.refuser())?;
        let object = self.denial.object.as_ref().map(|it| format!(" {it}"));
        let brief =
            |fix: String| object.as_ref().map_or(fix.clone(), |it| fix.replacen(it, " it", 1));
        self.fix().map(brief).iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

/// Those that read alike become one.
fn folded(run: &Run) -> Vec<Explanation> {
    let mut all = BTreeMap::<_, Explanation>::new();
    for it in run.explain_denials() {
        let key = (
            it.denial.sandbox,
            it.denial.role.clone(),
            it.layer,
            it.to_string(),
            it.denial.errno.clone(),
        );
        all.entry(key)
            .and_modify(|known| known.count = known.count.saturating_add(it.count))
            .or_insert(it);
    }
    all.into_values().collect()
}

pub(super) fn json(run: &Run) -> Vec<DenialJson> {
    folded(run).iter().map(|it| it.data(run)).collect()
}

impl Footprint {
    /// What `show --denied` prints. With no `roles`, it is about all.
    pub fn denials(&self, roles: &[Pattern]) -> Document {
        if !self.runs().all(Run::records_denials) {
            return Document::paragraph(
                "This recording has no denials, since it is old or was made with --lean. Record again.",
            );
        }
        let mut by_sandbox = BTreeMap::<_, Vec<_>>::new();
        for run in self.runs() {
            let is_wanted = |it: &Explanation| {
                roles.is_empty() || roles.iter().any(|role| role.matches(&it.denial.role))
            };
            for it in folded(run).into_iter().filter(is_wanted) {
                by_sandbox.entry(SandboxLabel::of(run, it.denial.sandbox)).or_default().push(it);
            }
        }
        let lead = match by_sandbox.values().map(Vec::len).sum() {
            0 => "No denial was seen.".to_owned(),
            count => format!(
                "{}, each with the layer that refused and the change that allows it.",
                plural(count, "denial")
            ),
        };
        let is_several = by_sandbox.len() > 1;
        let tables = by_sandbox.into_iter().map(|(label, all)| {
            let heading = is_several.then(|| Block::Heading(format!("Sandbox {label}")));
            let rest = all.len().saturating_sub(MOST_LINES);
            let rest = (rest > 0).then(|| {
                Block::Remark(format!(
                    "and {} more; --format json has them all",
                    number(rest as u64)
                ))
            });
            Document::default()
                .and(heading)
                .and([Block::Lines(all.iter().take(MOST_LINES).map(Explanation::line).collect())])
                .and(rest)
        });
        Document::of_parts([Block::Lead(lead).into()].into_iter().chain(tables))
    }
}
