//! Whether a condition lets through only what another does. A baseline has nothing but the words
//! that `condition` wrote, so this reads them back. A test that it cannot read implies only itself.

use super::condition::{ANY_FLAGS, LARGER_VALUES};
use crate::model::{
    Abi, Condition,
    names::detail::{self, Field},
};

/// The conditions under which a filter allows one syscall.
pub(crate) struct Alternatives {
    fields: &'static [Field],
    conditions: Vec<Vec<Clause>>,
}

impl Alternatives {
    pub(crate) fn new<'a>(
        abi: Option<Abi>,
        syscall: &str,
        conditions: impl IntoIterator<Item = &'a Condition>,
    ) -> Self {
        let detail = abi.and_then(|abi| detail::testable(abi, syscall));
        let fields = detail.map_or(&[][..], |detail| detail.fields);
        Self { fields, conditions: conditions.into_iter().map(|it| read(it, fields)).collect() }
    }

    /// Whether one of them is known to hold wherever `other` does.
    pub(crate) fn include(&self, other: &Condition) -> bool {
        let other = read(other, self.fields);
        let follows = |clause: &Clause| other.iter().any(|given| given.implies(clause));
        self.conditions.iter().any(|condition| condition.iter().all(follows))
    }
}

struct Clause {
    /// In upper case, since people edit baselines.
    words: String,
    test: Option<Test>,
}

impl Clause {
    fn implies(&self, other: &Self) -> bool {
        match (&self.test, &other.test) {
            (Some(own), Some(other)) => own == other || own.implies(other),
            _ => self.words == other.words,
        }
    }
}

fn read(condition: &Condition, fields: &[Field]) -> Vec<Clause> {
    // The names of a later field may depend on the first, as a socket option on its level.
    let mut first = u64::MAX;
    let clause = |words: String| {
        let test = Test::read(&words, fields, first);
        if let (Some(field), Some(test)) = (fields.first(), &test)
            && let (true, &[value]) = (test.arg == field.arg && !test.negated, &test.values[..])
        {
            first = u64::from(value) & field.mask;
        }
        Clause { words, test }
    };
    condition.clauses().map(|words| words.to_ascii_uppercase()).map(clause).collect()
}

/// The masked argument is one of the values or, if `negated`, is none of them.
#[derive(PartialEq)]
struct Test {
    arg: u8,
    /// `None` for the whole argument.
    mask: Option<u32>,
    values: Vec<u32>,
    negated: bool,
    /// Some values over 32 bits pass as well.
    and_larger: bool,
}

impl Test {
    fn read(words: &str, fields: &[Field], first: u64) -> Option<Self> {
        let (words, and_larger) = without_suffix(words, LARGER_VALUES);
        let Some(words) = words.strip_prefix("ARG") else {
            // A bare name belongs to whichever argument has it, and numbers alone belong to none.
            let (list, ignores_flags) = without_suffix(words, ANY_FLAGS);
            if values(list, None, first).is_some() {
                return None;
            }
            return fields.iter().find_map(|field| {
                let values = values(list, Some(field), first)?;
                let mask = u32::try_from(field.mask).ok().filter(|_| ignores_flags);
                Some(Self { arg: field.arg, mask, values, negated: false, and_larger })
            });
        };
        let (arg, words) = words.split_once(' ')?;
        let arg = arg.parse().ok()?;
        let field = fields.iter().find(|field| field.arg == arg);
        if let Some(words) = words.strip_prefix("HAS ") {
            let (how_many, flags) = words.split_once(" OF ")?;
            let negated = ["NONE", "SOME"].iter().position(|it| *it == how_many)? == 1;
            let mask = Some(value(flags, field, first)?);
            return Some(Self { arg, mask, values: vec![0], negated, and_larger });
        }
        let (mask, words) = match words.strip_prefix("& ").and_then(|it| it.split_once(' ')) {
            Some((mask, words)) => (Some(value(mask, None, first)?), words),
            None => (None, words),
        };
        let (list, negated) = [("= ", false), ("IN ", false), ("!= ", true), ("NOT IN ", true)]
            .into_iter()
            .find_map(|(sign, negated)| Some((words.strip_prefix(sign)?, negated)))?;
        Some(Self { arg, mask, values: values(list, field, first)?, negated, and_larger })
    }

    fn implies(&self, other: &Self) -> bool {
        let [own_mask, other_mask] = [self, other].map(|test| test.mask.unwrap_or(u32::MAX));
        if self.arg != other.arg || self.and_larger && !other.and_larger {
            return false;
        }
        if !self.negated {
            let passes = |value| other.values.contains(&(value & other_mask)) != other.negated;
            return other_mask & !own_mask == 0 && self.values.iter().all(passes);
        }
        // Without a mask, a refused value gets by with an upper bit that the kernel ignores.
        (self.mask.is_some() || other.mask.is_none())
            && other.negated
            && own_mask & !other_mask == 0
            && other.values.iter().all(|value| self.values.contains(&(value & own_mask)))
    }
}

fn without_suffix<'a>(words: &'a str, suffix: &str) -> (&'a str, bool) {
    words.strip_suffix(&suffix.to_ascii_uppercase()).map_or((words, false), |rest| (rest, true))
}

fn values(list: &str, field: Option<&Field>, first: u64) -> Option<Vec<u32>> {
    list.trim_matches(['{', '}']).split(", ").map(|word| value(word, field, first)).collect()
}

/// Names and numbers, joined with `|`.
fn value(word: &str, field: Option<&Field>, first: u64) -> Option<u32> {
    word.split('|').try_fold(0, |all, part| {
        let named = || field?.known(first).find(|(_, name)| name.eq_ignore_ascii_case(part));
        let bits = match part.strip_prefix("0X") {
            Some(hex) => u32::from_str_radix(hex, 16).ok()?,
            None => part.parse().ok().or_else(|| named()?.0.try_into().ok())?,
        };
        Some(all | bits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn includes(syscall: &str, was: &str, now: &str) -> bool {
        Alternatives::new(Some(Abi::X86_64), syscall, [&Condition::parse(was)])
            .include(&Condition::parse(now))
    }

    #[test]
    fn a_tighter_condition_is_included_and_not_the_reverse() {
        let larger = |list| format!("{list}{LARGER_VALUES}");
        for (syscall, wide, tight) in [
            ("socket", "AF_INET", "AF_INET and SOCK_STREAM (any flags)"),
            ("socket", "af_inet", "AF_INET and arg1 & 0xf != SOCK_RAW"),
            ("socket", "arg0 != AF_VSOCK", "AF_UNIX"),
            ("socket", "arg0 != AF_VSOCK", "arg0 not in {AF_PACKET, AF_VSOCK}"),
            ("socket", "arg0 != AF_VSOCK", "arg0 & 0xffffffff != AF_VSOCK"),
            ("socket", "arg0 != AF_VSOCK", "arg0 & 0x1ff not in {AF_PACKET, AF_VSOCK}"),
            ("socket", &larger("AF_UNIX, 12, AF_PACKET, 0x2f"), &larger("AF_UNIX, 0x2f")),
            ("socket", &larger("AF_UNIX, 12"), "arg0 = 12"),
            ("clone", "arg0 has none of CLONE_NEWNS", "arg0 has none of CLONE_NEWNS|CLONE_THREAD"),
            ("ioctl", "arg0 = ?", "arg0 = ? and TCGETS"),
            ("setsockopt", "arg2 != 31", "SOL_TCP and TCP_NODELAY"),
        ] {
            assert!(includes(syscall, wide, tight), "{wide} includes {tight}");
            assert!(!includes(syscall, tight, wide), "{tight} does not include {wide}");
        }
    }

    #[test]
    fn what_may_let_more_through_is_not_included() {
        for (syscall, was, now) in [
            ("socket", "arg0 != AF_VSOCK", "arg0 = 0x28"),
            ("socket", "arg0 != AF_VSOCK", "arg0 = AF_VSOCK|0x100000000"),
            ("socket", "arg0 != AF_VSOCK", &format!("AF_UNIX{LARGER_VALUES}")),
            ("socket", "arg0 & 0xff != AF_VSOCK", "arg0 not in {AF_PACKET, AF_VSOCK}"),
            ("socket", "AF_INET", "arg0 & 0xf = AF_INET"),
            ("socket", "AF_INET", "SOCK_DGRAM (any flags)"),
            ("socket", "AF_UNIX", "AF_UNIX or arg0 >= 0x29"),
            ("setsockopt", "arg2 != 31", "SOL_TCP and TCP_ULP"),
            ("ioctl", "arg0 != 3", "arg0 = ?"),
            ("ioctl", "TCGETS", "conditions too many to list"),
        ] {
            assert!(!includes(syscall, was, now), "{was} does not include {now}");
        }
    }
}
