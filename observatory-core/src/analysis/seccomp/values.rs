//! A set of values of one argument, in the simplest form that says it exactly.

use std::ops::RangeInclusive;

use super::{
    builder::{Builder, Work},
    diagram::{Diagram, FALSE, Id, Partial, Slot, TRUE, Var},
};

pub(super) const LOW_HALF: u64 = 0xffff_ffff;
/// The most values that are listed one by one.
const MAX_LISTED: usize = 512;
/// A list this short is clearer than a range.
const SHORT_LIST: usize = 8;
const MAX_RANGES: usize = 8;
const MAX_PATTERNS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Values {
    /// The masked value is in the list or, if `negated`, is not.
    Listed {
        mask: u64,
        values: Vec<u64>,
        negated: bool,
    },
    Ranges(Vec<RangeInclusive<u64>>),
    /// Pairs of a mask and a value, one of which matches.
    Patterns(Vec<(u64, u64)>),
    /// These 32-bit values, and an irregular set of larger ones.
    AndLarger(Box<Self>),
    /// Too irregular to write down.
    Intricate,
}

impl Values {
    /// Describes `set`, a function of the bits of one slot that is not constant.
    /// `usual_mask` is that by which the argument's values are named, if they are.
    pub(super) fn of(
        builder: &mut Builder,
        set: Id,
        slot: Slot,
        usual_mask: Option<u64>,
    ) -> Work<Self> {
        let nodes = builder.reachable(set, &Partial::default(), Var::LEAF);
        builder.spend(nodes.len())?;
        let vars = nodes.iter().map(|&id| builder[id].var).filter(|&var| var != Var::LEAF);
        let tested = vars.fold(0, |mask, var| mask | var.mask());
        let width = if tested <= LOW_HALF { LOW_HALF } else { u64::MAX };
        // Neighbouring values leave a few bits untested, and still read best as a list.
        let is_neighbours = (width & !tested).count_ones() <= 3 && Some(tested) != usual_mask;
        let mask = if is_neighbours { width } else { tested };

        let vars: Vec<Var> = slot.bits(mask).collect();
        let mut lists = Vec::new();
        for (wanted, negated) in [(TRUE, false), (FALSE, true)] {
            let calls = assignments(builder, set, wanted, &vars)?;
            lists.extend(calls.map(|calls| (calls, negated)));
        }
        let list = lists.into_iter().min_by_key(|(calls, _)| calls.len());
        let is_short = list.as_ref().is_some_and(|(calls, _)| calls.len() <= SHORT_LIST);
        let mut ranges = Vec::new();
        let has_ranges = add_ranges(builder, set, slot, 0..=width, &mut ranges).is_some();
        let mut patterns = Vec::new();
        Ok(match list {
            _ if has_ranges && ranges.len() <= 2 && !(is_short && mask == width) => {
                Self::Ranges(ranges)
            }
            Some((calls, negated)) => {
                let values = calls.iter().map(|call| call.value(slot)).collect();
                Self::Listed { mask, values, negated }
            }
            None if has_ranges => Self::Ranges(ranges),
            None => match add_patterns(builder, set, (0, 0), &mut patterns) {
                Some(()) => Self::Patterns(patterns),
                None if width == LOW_HALF => Self::Intricate,
                None => {
                    let small = Partial::default().with(slot, !LOW_HALF, 0);
                    match builder.project(set, &Vec::from_iter(slot.bits(LOW_HALF)), &small)? {
                        TRUE | FALSE => Self::Intricate,
                        low => match Self::of(builder, low, slot, usual_mask)? {
                            Self::Intricate => Self::Intricate,
                            low => Self::AndLarger(Box::new(low)),
                        },
                    }
                }
            },
        })
    }
}

/// Every setting of `vars` for which `set` is `wanted`, in rising order; `None` if there are many.
/// The set tests no other variable.
pub(super) fn assignments(
    builder: &mut Builder,
    set: Id,
    wanted: Id,
    vars: &[Var],
) -> Work<Option<Vec<Partial>>> {
    let (mut found, mut pending) = (Vec::new(), vec![(set, vars, Partial::default())]);
    while let Some((id, vars, call)) = pending.pop() {
        builder.spend(1)?;
        let is_constant = matches!(id, TRUE | FALSE);
        match vars {
            _ if is_constant && id != wanted => {}
            _ if is_constant && vars.len() > MAX_LISTED.ilog2() as usize => return Ok(None),
            [] if found.len() == MAX_LISTED => return Ok(None),
            [] => found.push(call),
            [var, rest @ ..] => {
                let (clear, set) = builder.branches(id, *var);
                pending.push((set, rest, call.with(var.slot(), var.mask(), u64::MAX)));
                pending.push((clear, rest, call.with(var.slot(), var.mask(), 0)));
            }
        }
    }
    Ok(Some(found))
}

/// Adds the part of the set that lies in an aligned `block`; `None` once there are too many ranges.
fn add_ranges(
    diagram: &Diagram,
    set: Id,
    slot: Slot,
    block: RangeInclusive<u64>,
    ranges: &mut Vec<RangeInclusive<u64>>,
) -> Option<()> {
    let (first, last) = block.into_inner();
    match (set, ranges.last_mut()) {
        (FALSE, _) => {}
        (TRUE, Some(before)) if before.end() + 1 == first => *before = *before.start()..=last,
        (TRUE, _) => ranges.push(first..=last),
        _ => {
            let bit = (last - first).ilog2();
            let ((clear, set), middle) = (diagram.branches(set, slot.bit(bit)), first | 1 << bit);
            add_ranges(diagram, clear, slot, first..=middle - 1, ranges)?;
            add_ranges(diagram, set, slot, middle..=last, ranges)?;
        }
    }
    (ranges.len() <= MAX_RANGES).then_some(())
}

/// Adds a pattern for each path to `TRUE`; `None` once there are too many.
fn add_patterns(
    diagram: &Diagram,
    set: Id,
    (mask, value): (u64, u64),
    patterns: &mut Vec<(u64, u64)>,
) -> Option<()> {
    match set {
        FALSE => {}
        TRUE => patterns.push((mask, value)),
        _ => {
            let (node, bit) = (diagram[set], diagram[set].var.mask());
            add_patterns(diagram, node.clear, (mask | bit, value), patterns)?;
            add_patterns(diagram, node.set, (mask | bit, value | bit), patterns)?;
        }
    }
    (patterns.len() <= MAX_PATTERNS).then_some(())
}
