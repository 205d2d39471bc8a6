//! The arguments with which a syscall is allowed, as a person would write them.

use std::ops::Range;

use super::{
    builder::{Builder, OutOfWork, Work},
    diagram::{FALSE, Id, Partial, Slot, TRUE},
    values::{LOW_HALF, Values},
};
use crate::model::{Condition, names::detail::Field};

const MAX_CASES: usize = 128;
const MAX_TERMS_OF_A_CASE: usize = 512;

/// Baselines store these words, and `implication` reads them back.
pub(super) const LARGER_VALUES: &str = " (and some values over 32 bits)";
pub(super) const ANY_FLAGS: &str = " (any flags)";

/// Where the kernel puts a process's mappings.
const ADDRESSES: Range<u64> = 1 << 40..1 << 47;

/// Calls with no detail whose first argument is a constant, rather than a descriptor or a pid.
const TAKES_A_CONSTANT_FIRST: &str = "clock_getres clock_gettime clock_nanosleep epoll_create1 \
    eventfd2 getrlimit getrusage inotify_init1 membarrier mlockall modify_ldt personality \
    rt_sigaction rt_sigprocmask setitimer setrlimit timer_create timerfd_create userfaultfd";

/// Tests that must all hold, at most one for each argument.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Case(Vec<(Slot, Values)>);

/// Cases that together make up exactly the calls for which `allowed` holds.
pub(super) fn cases(builder: &mut Builder, allowed: Id, fields: &[Field]) -> Work<Vec<Case>> {
    if allowed == TRUE {
        return Ok(vec![Case::default()]);
    }
    let slot = builder[allowed].var.slot();
    let mut rests = builder.reachable(allowed, &Partial::default(), slot.end());
    builder.spend(rests.len())?;
    rests.retain(|&rest| rest != FALSE && builder[rest].var >= slot.end());
    if rests.len() > MAX_CASES {
        return Err(OutOfWork);
    }
    rests.sort_by_key(|&rest| rest != TRUE);

    let mask = field_of(fields, slot).map(|field| field.mask);
    let mut all = Vec::new();
    for &rest in &rests {
        let exact = builder.leads_to(allowed, slot.end(), |id, _| id == rest)?;
        let mut values = Some(Values::of(builder, exact, slot, mask)?);
        if !matches!(values, Some(Values::Listed { negated: false, .. })) {
            // Values that ask less of the later arguments may be counted here too. Without them,
            // "A or B" would read "A, or not A and B".
            let mut laxer = Vec::new();
            for &other in &rests {
                if builder.choose(rest, other, TRUE)? == TRUE {
                    laxer.push(other);
                }
            }
            let wider = builder.leads_to(allowed, slot.end(), |id, _| laxer.contains(&id))?;
            values = (wider != TRUE).then(|| Values::of(builder, wider, slot, mask)).transpose()?;
        }
        for Case(later) in cases(builder, rest, fields)? {
            all.push(Case(
                values.iter().map(|values| (slot, values.clone())).chain(later).collect(),
            ));
        }
        if all.len() > MAX_CASES {
            return Err(OutOfWork);
        }
    }
    Ok(all)
}

fn field_of(fields: &[Field], slot: Slot) -> Option<&Field> {
    fields.iter().find(|field| Slot::argument(field.arg) == slot)
}

impl Case {
    /// Values are named where one of the `fields` of the syscall's detail covers them.
    pub(super) fn describe(&self, fields: &[Field]) -> Condition {
        self.describe_with(fields, |argument, values| argument.describe(values, self.0.len() == 1))
    }

    /// A description for each choice from its lists, with `?` for what changes from run to run.
    pub(crate) fn terms(&self, syscall: &str, fields: &[Field]) -> Vec<Condition> {
        let first_is_constant = fields.iter().any(|field| field.arg == 0)
            || TAKES_A_CONSTANT_FIRST.split_whitespace().any(|call| call == syscall);
        let changes = |slot: Slot, values: &Values| match (slot.as_argument(), values) {
            (None, _) => true,
            (Some(0), Values::Listed { negated: false, .. }) if !first_is_constant => true,
            (_, Values::Listed { values, .. }) => values.iter().any(|v| ADDRESSES.contains(v)),
            (_, Values::Ranges(ranges)) => ranges
                .iter()
                .any(|range| ADDRESSES.contains(range.start()) || ADDRESSES.contains(range.end())),
            _ => false,
        };
        let mut terms = vec![self.clone()];
        for (at, (slot, all)) in self.0.iter().enumerate() {
            if let &Values::Listed { mask, ref values, negated: false } = all
                && !changes(*slot, all)
                && terms.len() * values.len() <= MAX_TERMS_OF_A_CASE
            {
                let with = |term: &Case, value| {
                    let mut term = term.clone();
                    term.0[at].1 = Values::Listed { mask, values: vec![value], negated: false };
                    term
                };
                let choices = terms.iter().flat_map(|term| values.iter().map(|&v| with(term, v)));
                terms = choices.collect();
            }
        }
        let describe = |argument: &Argument, values: &Values| match values {
            _ if changes(argument.slot, values) => format!("{} = ?", argument.label()),
            // A filter that compared 64 bits would let these by, so its words must differ.
            Values::Listed { mask: LOW_HALF, values, negated: true } => {
                let masked = format!("{} & {LOW_HALF:#x}", argument.label());
                argument.describe_list(&masked, LOW_HALF, values, true, false)
            }
            _ => argument.describe(values, self.0.len() == 1),
        };
        terms.iter().map(|term| term.describe_with(fields, describe)).collect()
    }

    fn describe_with(
        &self,
        fields: &[Field],
        describe: impl Fn(&Argument, &Values) -> String,
    ) -> Condition {
        // The names of a later field may depend on the first, as a socket option on its level.
        let first = fields.first().and_then(|field| {
            match self.0.iter().find(|(slot, _)| *slot == Slot::argument(field.arg))? {
                (_, Values::Listed { values, negated: false, .. }) if values.len() == 1 => {
                    Some(values[0] & field.mask)
                }
                _ => None,
            }
        });
        let argument = |slot| Argument { slot, field: field_of(fields, slot), first };
        self.0.iter().map(|(slot, values)| describe(&argument(*slot), values)).collect()
    }
}

struct Argument<'a> {
    slot: Slot,
    field: Option<&'a Field>,
    first: Option<u64>,
}

impl Argument<'_> {
    fn label(&self) -> String {
        self.slot.as_argument().map_or("address".into(), |index| format!("arg{index}"))
    }

    fn describe(&self, values: &Values, alone: bool) -> String {
        let arg = self.label();
        let any_of = |parts: Vec<String>| match &parts[..] {
            [one] => one.clone(),
            _ if alone => parts.join(" or "),
            _ => format!("({})", parts.join(" or ")),
        };
        match values {
            Values::Listed { mask, values, negated } => {
                self.describe_list(&arg, *mask, values, *negated, alone)
            }
            Values::Ranges(ranges) => {
                let describe = |(first, last)| match (first, last) {
                    _ if first == last => format!("{arg} = {}", self.show(first)),
                    (0, _) => format!("{arg} <= {}", number(last)),
                    (_, u64::MAX) => format!("{arg} >= {}", number(first)),
                    _ => format!("{} <= {arg} <= {}", number(first), number(last)),
                };
                any_of(ranges.iter().map(|range| describe(range.clone().into_inner())).collect())
            }
            Values::Patterns(patterns) => {
                let describe =
                    |&(mask, value)| self.describe_list(&arg, mask, &[value], false, false);
                any_of(patterns.iter().map(describe).collect())
            }
            Values::AndLarger(small) => self.describe(small, alone) + LARGER_VALUES,
            Values::Intricate => format!("{arg} in a set too irregular to list"),
        }
    }

    fn describe_list(
        &self,
        arg: &str,
        mask: u64,
        values: &[u64],
        negated: bool,
        alone: bool,
    ) -> String {
        let is_whole = mask & LOW_HALF == LOW_HALF && matches!(mask >> 32, 0 | LOW_HALF);
        let is_flags = self.field.is_some_and(Field::is_flags);
        if !is_whole && values == [0] {
            let flags = self.name(mask).filter(|_| is_flags).unwrap_or(format!("{mask:#x}"));
            return format!("{arg} has {} of {flags}", if negated { "some" } else { "none" });
        }
        let list = values.iter().map(|&value| self.show(value)).collect::<Vec<_>>().join(", ");
        let ignores_flags = !is_whole && self.field.is_some_and(|field| field.mask == mask);
        let flags = if ignores_flags { ANY_FLAGS } else { "" };
        let speaks_for_itself = (is_whole || ignores_flags)
            && !negated
            && !is_flags
            && values.iter().any(|&value| self.name(value).is_some());
        let arg = if is_whole { arg.to_owned() } else { format!("{arg} & {mask:#x}") };
        match (values.len(), negated) {
            (count, _) if speaks_for_itself && (alone || count == 1) => list + flags,
            _ if speaks_for_itself => format!("{{{list}}}{flags}"),
            (1, false) => format!("{arg} = {list}"),
            (1, true) => format!("{arg} != {list}"),
            (_, false) => format!("{arg} in {{{list}}}"),
            (_, true) => format!("{arg} not in {{{list}}}"),
        }
    }

    fn name(&self, value: u64) -> Option<String> {
        let field = self.field?;
        let named = if field.is_flags() { value } else { value & field.mask };
        let name = field.name(named, self.first.unwrap_or(u64::MAX));
        (!name.starts_with("0x")).then(|| match value & !named {
            0 => name,
            rest => format!("{name}|{rest:#x}"),
        })
    }

    fn show(&self, value: u64) -> String {
        self.name(value).unwrap_or_else(|| number(value))
    }
}

fn number(value: u64) -> String {
    if value < 32 { value.to_string() } else { format!("{value:#x}") }
}
