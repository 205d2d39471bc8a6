//! What a stack of filters does with one syscall.

use std::{collections::BTreeSet, fmt};

use observatory_support::phrase::join;

use super::{
    builder::{Builder, Work},
    condition,
    diagram::{Id, Partial, Slot, TRUE, Var},
    values::{LOW_HALF, assignments},
    verdict::{Access, Verdict, Verdicts},
};
use crate::model::{
    Abi, Condition, Text,
    names::{
        Detail,
        detail::{self, Field},
    },
};

/// Baselines store these words.
const UNLISTED: &str = "conditions too many to list";

/// Calls that read all 64 bits of the argument that makes their detail.
const READS_UPPER_HALF: [&str; 4] = ["ptrace", "unshare", "mprotect", "pkey_mprotect"];

/// What a stack of filters does with one syscall. `Display` gives its conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyscallRule {
    /// Whether the syscall passes always, sometimes or never.
    pub access: Access,
    pub(crate) verdicts: Verdicts,
    /// With [`Access::Conditional`]: the cases in which it is allowed, unless they are too many.
    cases: Option<Vec<Condition>>,
    terms: BTreeSet<Condition>,
    details: Option<BTreeSet<Text>>,
    /// Whether a refused detail gets through when bits that the kernel ignores are set.
    pub(super) fooled_by_upper_half: bool,
}

impl SyscallRule {
    /// `root` is the diagram for this syscall alone, and `verdicts` are those at its leaves.
    pub(super) fn new(
        builder: &mut Builder,
        (abi, name): (Abi, &str),
        root: Id,
        verdicts: Verdicts,
    ) -> Self {
        let access = verdicts.access();
        let mut rule = Self {
            access,
            verdicts,
            cases: None,
            terms: BTreeSet::new(),
            details: None,
            fooled_by_upper_half: false,
        };
        if access != Access::Conditional {
            return rule;
        }
        rule.terms.insert(Condition::parse(UNLISTED));
        let Some(allowed) = builder.attempt(|builder| {
            builder.leads_to(root, Var::LEAF, |_, leaf| {
                leaf.result().is_some_and(|result| result.verdict() == Verdict::Allowed)
            })
        }) else {
            return rule;
        };
        let detail = detail::testable(abi, name);
        let fields = detail.map_or(&[][..], |detail| detail.fields);
        let words = builder.attempt(|builder| {
            let (mut cases, mut terms) = (Vec::new(), BTreeSet::new());
            for case in condition::cases(builder, allowed, fields)? {
                let more = case.terms(name, fields);
                builder.spend(more.iter().flat_map(Condition::clauses).map(|it| it.len()).sum())?;
                terms.extend(more);
                cases.push(case.describe(fields));
            }
            Ok((Some(cases), terms))
        });
        if let Some(words) = words {
            (rule.cases, rule.terms) = words;
        }
        if let Some(detail) = detail {
            rule.details =
                builder.attempt(|builder| list_details(builder, allowed, detail)).flatten();
            rule.fooled_by_upper_half = !READS_UPPER_HALF.contains(&name)
                && builder.attempt(|builder| is_fooled(builder, allowed, fields)) == Some(true);
        }
        rule
    }

    /// With [`Access::Conditional`]: each alternative that passes, in words that are the same in
    /// identical runs. A pid, a descriptor or an address is written `?`.
    pub(crate) fn terms(&self) -> &BTreeSet<Condition> {
        &self.terms
    }

    /// The details that pass, such as `KVM_RUN`, if the filter holds the call to a list of them.
    pub fn details(&self) -> Option<&BTreeSet<Text>> {
        self.details.as_ref()
    }
}

impl fmt::Display for SyscallRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.access, &self.cases) {
            (Access::Refused, _) => f.write_str(&self.verdicts.refusal().unwrap_or_default()),
            (Access::Conditional, Some(cases)) => f.write_str(&join(cases, "; or ")),
            (Access::Conditional, None) => f.write_str(UNLISTED),
            (access, _) => access.fmt(f),
        }
    }
}

fn bits(fields: &[Field]) -> Vec<Var> {
    let mut bits: Vec<Var> =
        fields.iter().flat_map(|field| Slot::argument(field.arg).bits(field.mask)).collect();
    bits.sort();
    bits
}

/// Lists the details that pass. Where a later field is free, it lists only the earlier ones.
fn list_details(
    builder: &mut Builder,
    allowed: Id,
    detail: &Detail,
) -> Work<Option<BTreeSet<Text>>> {
    for fields in (1..=detail.fields.len()).rev().map(|count| &detail.fields[..count]) {
        let bits = bits(fields);
        let passing = builder.project(allowed, &bits, &Partial::default())?;
        if passing == TRUE {
            break;
        }
        if let Some(calls) = assignments(builder, passing, TRUE, &bits)? {
            let name = |call: &Partial| {
                let values: Vec<u64> =
                    fields.iter().map(|field| call.value(Slot::argument(field.arg))).collect();
                detail.name(&values).unwrap_or_else(|| "none".into())
            };
            // Naming a value searches a table, which is work too.
            builder.spend(calls.len() * 16)?;
            return Ok(Some(calls.iter().map(name).collect()));
        }
    }
    Ok(None)
}

fn is_fooled(builder: &mut Builder, allowed: Id, fields: &[Field]) -> Work<bool> {
    let (bits, any) = (bits(fields), Partial::default());
    let clean =
        fields.iter().fold(any, |call, field| call.with(Slot::argument(field.arg), !LOW_HALF, 0));
    Ok(builder.project(allowed, &bits, &any)? != builder.project(allowed, &bits, &clean)?)
}
