//! `show --ceiling`: what each role's filters would allow, beside what it used.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::{
    document::{Align, Block, Cell, Document, Table, Tone},
    phrase::{join, plural, some_of},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::{
        coverage::Coverage,
        seccomp::{Access, Ceiling, Filter, RoleCeiling, SyscallRule, Verdicts},
    },
    footprint::Footprint,
    model::{Abi, Namespace, Pattern, Privileges, Role, SandboxId, Text, names},
};

/// A longer list of refused calls is given as a count. JSON has them all.
const MOST_REFUSED: usize = 40;
const MOST_PRIVILEGES: usize = 6;
const HEADING: &str =
    "How many syscalls each role used, and how many its seccomp filters allow (its ceiling)";

/// The report as plain text. With no `wanted` patterns, it shows every role.
pub fn text(footprint: &Footprint, wanted: &[Pattern]) -> String {
    footprint.ceilings(wanted).text()
}

impl Footprint {
    /// With no `wanted` patterns, it shows every role.
    pub fn ceilings(&self, wanted: &[Pattern]) -> Document {
        let mut roles = RoleCeiling::of_runs(self.runs());
        if roles.is_empty() {
            return Document::paragraph(
                "The recording has no seccomp filters or privileges to show.",
            );
        }
        roles.retain(|group| {
            wanted.is_empty() || wanted.iter().any(|role| role.matches(&group.role))
        });
        if roles.is_empty() {
            return Document::paragraph(
                "No thread had that role when it was last seen. Leave out --role to list them all.",
            );
        }
        let opening = Document::of_table(HEADING, overview(&roles)).and(caveats(self));
        let sections =
            roles.iter().enumerate().map(|(at, group)| section(group, &roles, &roles[..at]));
        Document::of_parts([opening].into_iter().chain(sections))
    }
}

impl Privileges {
    /// `uid 0, 14 capabilities (CAP_CHOWN, …), no_new_privs, own namespaces: mount pid`.
    pub fn describe(&self) -> String {
        let Privileges { uid, no_new_privs, namespaces, label, landlock, .. } = self;
        let held = capabilities(self);
        let lacking: Vec<&str> =
            names::capabilities().filter(|name| !held.iter().any(|held| held == name)).collect();
        let facts = [
            Some(format!("uid {uid}")),
            Some(match (held.len(), lacking.len()) {
                (0, _) => "no capabilities".into(),
                (_, 0) => "all capabilities".into(),
                (_, 1..=5) => format!("all capabilities but {}", lacking.join(" ")),
                (count, _) => format!("{} ({})", plural(count, "capability"), join(&held, " ")),
            }),
            Some(format!("no_new_privs {}", if *no_new_privs { "on" } else { "off" })),
            landlock.then(|| "under Landlock".to_owned()),
            Some(match namespaces.is_empty() {
                true => "no namespace of its own".into(),
                false => format!("own namespaces ({})", join(namespaces, " ")),
            }),
            label.as_ref().map(|label| format!("label {label}")),
        ];
        join(facts.into_iter().flatten(), ", ")
    }
}

fn capabilities(privileges: &Privileges) -> Vec<Text> {
    privileges.capability_names().collect()
}

fn overview(roles: &[RoleCeiling]) -> Table {
    let mut table = Table::new([
        ("role", Align::Left),
        ("threads", Align::Right),
        ("used", Align::Right),
        ("ceiling", Align::Right),
        ("remarks", Align::Left),
    ]);
    for group in roles {
        let (used, open) = match (group.used_of_open(), &group.filter) {
            (Some((used, open)), _) => (used, Cell::new(open)),
            (None, Filter::Lost) => (group.used.len(), "unknown".into()),
            (None, _) => (group.used.len(), Cell::toned("NO FILTER", Tone::Alarm)),
        };
        let remarks =
            group.ceiling().map(|ceiling| remarks(ceiling, group.native)).unwrap_or_default();
        table.row([
            format!("{}{}", group.role, whereabouts(group, roles)).into(),
            group.threads.into(),
            used.into(),
            open,
            remarks.into(),
        ]);
    }
    table
}

fn remarks(ceiling: &Ceiling, native: Abi) -> String {
    let count = |access| ceiling.names(native, access).count();
    let weaknesses = ceiling.weaknesses().len();
    let remarks = [
        (count(Access::Conditional), "with conditions"),
        (count(Access::Undecided), "undecided"),
        (weaknesses, if weaknesses == 1 { "weakness" } else { "weaknesses" }),
    ];
    join(remarks.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!("{n} {what}")), ", ")
}

fn caveats(footprint: &Footprint) -> Document {
    let stale = footprint.runs().any(|run| !Coverage::of(run).has_all_confinement());
    let caveats = [
        (stale, "Filters and privileges may be missing or out of date: the recording has a gap."),
        (!footprint.is_complete(), "A call shown as never used may have been used in a gap."),
    ];
    caveats
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| Block::Paragraph((*text).into()))
        .collect()
}

fn section(group: &RoleCeiling, all: &[RoleCeiling], earlier: &[RoleCeiling]) -> Document {
    let native = group.native;
    let has_same_threads = |other: &&RoleCeiling| {
        (&other.role, &other.runtime) == (&group.role, &group.runtime)
            && !other.sandboxes.is_disjoint(&group.sandboxes)
    };
    let shares_role = all.iter().filter(has_same_threads).count() > 1;
    // Programs that inherit one filter would each repeat its long lists.
    let shown_before = earlier.iter().find(|other| {
        other.ceiling().zip(group.ceiling()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    });
    let ceiling = group.ceiling().filter(|_| shown_before.is_none());
    let mut table = Table::labelled().indented(2);
    table.row([
        "filter".to_owned(),
        match &group.filter {
            Filter::None => "NONE: every syscall is open to these threads".into(),
            Filter::Lost => "installed, but the recording does not hold it".into(),
            Filter::Known(ceiling) => shown_before
                .map_or_else(|| extent(ceiling), |other| format!("the same as {}'s", other.role)),
        },
    ]);
    for held in group.privileges.iter().take(MOST_PRIVILEGES) {
        table.row(["privileges", &held.describe()]);
    }
    if group.privileges.len() > MOST_PRIVILEGES {
        table.row(["", "and others; `show --format json` has them all"]);
    }
    if let Some(ceiling) = ceiling {
        ceiling
            .malformed()
            .iter()
            .for_each(|problem| table.line(Cell::toned("MALFORMED", Tone::Alarm), problem));
        ceiling
            .weaknesses()
            .iter()
            .for_each(|weak| table.line(Cell::toned("WEAKNESS", Tone::Alarm), weak));
    }
    let beyond = group.used_beyond();
    let lists: [(&str, Vec<&Text>); 6] = [
        ("used", group.used.iter().filter(|name| !beyond.contains(name)).collect()),
        ("never used", ceiling.map(|_| group.never_used()).unwrap_or_default()),
        ("undecided", ceiling.iter().flat_map(|c| c.names(native, Access::Undecided)).collect()),
        ("tried, refused", group.refused.iter().collect()),
        ("before the filter", group.before_filter.iter().collect()),
        ("under other filters", beyond),
    ];
    for (label, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        table.row([format!("{label} ({})", names.len()), join(names, " ")]);
    }
    let mut conditions = Table::labelled().indented(4);
    if let Some(ceiling) = ceiling {
        refusals(ceiling, native, &mut table);
        for name in ceiling.names(native, Access::Conditional) {
            conditions.row([format!("{name}:"), ceiling.calls(native)[name].to_string()]);
        }
    }
    let names = Some(some_of(&group.names, 4)).filter(|names| !names.is_empty());
    let heading = format!(
        "{}{}: {}{}{}",
        group.role,
        whereabouts(group, all),
        plural(group.threads, "thread"),
        names.map(|names| format!(" ({names})")).unwrap_or_default(),
        if shares_role { "; \"used\" covers all threads of the role" } else { "" },
    );
    let lead = (!conditions.is_empty()).then(|| Block::Remark("allowed only with".into()));
    Document::of_table(heading, table).and(lead).and([Block::Table(conditions)])
}

/// ` in runc sandbox 1, 3`, or nothing if the role is in no other sandbox.
fn whereabouts(group: &RoleCeiling, all: &[RoleCeiling]) -> String {
    let mut of_role = all.iter().filter(|other| other.role == group.role);
    match &group.runtime {
        _ if of_role.all(|it| it.runtime == group.runtime && it.sandboxes == group.sandboxes) => {
            String::new()
        }
        Some(runtime) => format!(" in {runtime} sandbox {}", some_of(&group.sandboxes, 3)),
        None => " outside any sandbox".to_owned(),
    }
}

/// `2 programs; open syscalls: 69 on x86_64, 0 on i386, 0 on x32`.
fn extent(ceiling: &Ceiling) -> String {
    let open = |abi: &Abi| format!("{} on {abi}", ceiling.open(*abi).count());
    let open = join(ceiling.arch().abis().iter().map(open), ", ");
    format!("{}; open syscalls: {open}", plural(ceiling.filters(), "program"))
}

fn refusals(ceiling: &Ceiling, native: Abi, table: &mut Table) {
    let mut by_way = BTreeMap::<String, Vec<&Text>>::new();
    for name in ceiling.names(native, Access::Refused) {
        by_way.entry(ceiling.calls(native)[name].to_string()).or_default().push(name);
    }
    for (way, names) in by_way {
        let listed = (names.len() <= MOST_REFUSED).then(|| format!(": {}", join(&names, " ")));
        table.row([format!("refused ({})", names.len()), way + &listed.unwrap_or_default()]);
    }
    table.row(["unknown syscalls", &fate(ceiling.other_numbers(native))]);
}

fn fate(verdicts: Verdicts) -> String {
    match (verdicts.access(), verdicts.refusal()) {
        (Access::Refused, Some(refusal)) => refusal,
        (Access::Conditional, _) => "some are allowed".into(),
        (access, _) => access.to_string(),
    }
}

/// One ABI's part of a ceiling.
#[derive(JsonSchema, Serialize)]
struct Calls {
    allowed: Vec<Text>,
    conditional: Vec<Text>,
    undecided: Vec<Text>,
    conditions: BTreeMap<Text, ConditionJson>,
    refused: BTreeMap<Text, String>,
    unnamed: String,
}

#[derive(JsonSchema, Serialize)]
struct ConditionJson {
    when: String,
    details: Option<BTreeSet<Text>>,
    otherwise: Option<String>,
}

#[derive(JsonSchema, Serialize)]
struct PrivilegesJson {
    uid: u32,
    capabilities: Vec<Text>,
    no_new_privs: bool,
    namespaces: BTreeSet<Namespace>,
    label: Option<Text>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    landlock: bool,
}

#[derive(JsonSchema, Serialize)]
struct WeaknessJson {
    kind: &'static str,
    why: String,
    calls: Vec<Text>,
}

impl Calls {
    fn of(ceiling: &Ceiling, abi: Abi) -> Self {
        let names = |access| ceiling.names(abi, access).cloned();
        let rules = |access| names(access).map(|name| (name.clone(), &ceiling.calls(abi)[&name]));
        let condition = |rule: &SyscallRule| {
            let otherwise = rule.verdicts.refusal();
            ConditionJson { when: rule.to_string(), details: rule.details().cloned(), otherwise }
        };
        Self {
            allowed: names(Access::Allowed).collect(),
            conditional: names(Access::Conditional).collect(),
            undecided: names(Access::Undecided).collect(),
            conditions: rules(Access::Conditional).map(|(name, r)| (name, condition(r))).collect(),
            refused: rules(Access::Refused).map(|(name, rule)| (name, rule.to_string())).collect(),
            unnamed: fate(ceiling.other_numbers(abi)),
        }
    }

    /// With no filter everything is allowed, and with a lost one undecided. Neither is an empty list.
    fn of_group(group: &RoleCeiling, abi: Abi) -> Self {
        let mut calls =
            Self::of(group.ceiling().unwrap_or(&Ceiling::of(&Default::default(), abi.arch())), abi);
        if matches!(group.filter, Filter::Lost) {
            calls.undecided = std::mem::take(&mut calls.allowed);
            calls.unnamed = Access::Undecided.to_string();
        }
        calls
    }
}

#[derive(JsonSchema, Serialize)]
pub(super) struct RoleJson {
    role: Role,
    runtime: Option<Text>,
    filtered: bool,
    /// `None` if the filters were lost.
    filters: Option<usize>,
    sandboxes: BTreeSet<SandboxId>,
    threads: u64,
    thread_names: BTreeSet<Text>,
    privileges: Vec<PrivilegesJson>,
    #[serde(flatten)]
    native: Calls,
    other_abis: BTreeMap<Abi, Calls>,
    never_used: Option<Vec<Text>>,
    used: BTreeSet<Text>,
    used_before_filter: BTreeSet<Text>,
    weaknesses: Vec<WeaknessJson>,
    malformed: Vec<String>,
}

/// The `ceilings` of `show --format json`, as docs/ceiling.md describes them.
pub(super) fn json(footprint: &Footprint) -> Vec<RoleJson> {
    Vec::from_iter(RoleCeiling::of_runs(footprint.runs()).into_iter().map(entry))
}

fn entry(group: RoleCeiling) -> RoleJson {
    let ceiling = group.ceiling();
    let filtered = !matches!(group.filter, Filter::None);
    let privileges = group.privileges.iter().cloned().map(|held| PrivilegesJson {
        capabilities: capabilities(&held),
        no_new_privs: held.no_new_privs,
        uid: held.uid,
        namespaces: held.namespaces,
        label: held.label,
        landlock: held.landlock,
    });
    let weaknesses = ceiling.iter().flat_map(|ceiling| ceiling.weaknesses());
    let other_abis = group.native.arch().abis().iter().filter(|&&abi| abi != group.native);
    RoleJson {
        filtered,
        filters: if filtered { ceiling.map(Ceiling::filters) } else { Some(0) },
        sandboxes: group.sandboxes.clone(),
        threads: group.threads,
        privileges: privileges.collect(),
        native: Calls::of_group(&group, group.native),
        other_abis: other_abis.map(|&abi| (abi, Calls::of_group(&group, abi))).collect(),
        never_used: ceiling.map(|_| group.never_used().into_iter().cloned().collect()),
        weaknesses: weaknesses
            .map(|weak| WeaknessJson {
                kind: weak.kind(),
                why: weak.to_string(),
                calls: weak.calls().into(),
            })
            .collect(),
        malformed: ceiling.map(|ceiling| ceiling.malformed().to_vec()).unwrap_or_default(),
        role: group.role,
        runtime: group.runtime,
        thread_names: group.names,
        used: group.used,
        used_before_filter: group.before_filter,
    }
}
