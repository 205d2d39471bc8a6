//! Checks the words of a baseline against the names that exist, and suggests the near one.

use observatory_support::phrase::{join, nearest, shorten};
use strum::VariantArray;

use super::error::{LineError, Result};
use crate::{
    analysis::compare::confinement::privilege_names,
    model::{
        Abi, Arch, Surface, Text,
        names::{self, Detail},
    },
};

/// With more choices than this, an error does not list them.
const FEW: usize = 10;

/// The name among `known` that `word` is, in any letter case. `what` completes "is not …".
pub(super) fn one_of<'a>(word: &str, what: &str, known: &[&'a str]) -> Result<&'a str> {
    known.iter().copied().find(|name| name.eq_ignore_ascii_case(word)).ok_or_else(|| {
        let fix = match nearest(word, known.iter().copied()) {
            Some(near) => format!("did you mean {near}?"),
            None if known.len() <= FEW => format!("use one of {}", join(known, ", ")),
            None => "correct or remove the line".to_owned(),
        };
        LineError::UnknownWord { word: shorten(&Text::from(word), 60), what: what.to_owned(), fix }
    })
}

/// A word of the model's vocabulary.
pub(super) fn variant<T>(word: &str, what: &str) -> Result<T>
where
    T: VariantArray + Copy + Into<&'static str>,
{
    let names: Vec<&str> = T::VARIANTS.iter().map(|&variant| variant.into()).collect();
    let name = one_of(word, what, &names)?;
    Ok(T::VARIANTS[names.iter().take_while(|&&other| other != name).count()])
}

/// Each of a list such as `setup,workload`.
pub(super) fn variants<T>(list: &str, what: &str) -> Result<Vec<T>>
where
    T: VariantArray + Copy + Into<&'static str>,
{
    list.split(',').map(|word| variant(word, what)).collect()
}

/// `syscall`, `lsm`, or for a foreign ABI `syscall:i386`.
pub(super) fn surface(word: &str) -> Result<(Surface, Option<Abi>)> {
    let (surface, abi) = word.split_once(':').map_or((word, None), |(s, abi)| (s, Some(abi)));
    let surface = variant(surface, "a surface")?;
    if surface != Surface::Syscall && abi.is_some() {
        return Err(LineError::NeedlessAbi);
    }
    let abi = abi.map_or(Ok(Arch::default().native_abi()), |abi| variant(abi, "an ABI"))?;
    Ok((surface, Some(abi).filter(|_| surface == Surface::Syscall)))
}

pub(super) fn syscall(word: &str, abi: Abi) -> Result<Text> {
    let name = word.to_ascii_lowercase();
    // A row may hold any number that a sandbox passed, or stand for a flood of them.
    if name.starts_with("syscall_") || abi.syscall_number(&name).is_some() {
        return Ok(name.into());
    }
    let known: Vec<_> = abi.syscalls().map(|(_, name)| name).collect();
    one_of(word, &format!("a syscall on {abi}"), &known).map(Text::from)
}

/// A name on a surface. Only syscalls and capabilities have a list that holds on every kernel.
pub(super) fn name(word: &str, surface: Surface, abi: Option<Abi>) -> Result<Text> {
    match (surface, abi) {
        (Surface::Syscall, Some(abi)) => syscall(word, abi),
        (Surface::Capability, _) if !is_numbered_capability(word) => {
            one_of(word, "a capability", &Vec::from_iter(names::capabilities())).map(Text::from)
        }
        _ => Ok(word.into()),
    }
}

pub(super) fn privilege(word: &str) -> Result<Text> {
    if is_numbered_capability(word) {
        return Ok(word.into());
    }
    let known = privilege_names();
    let known: Vec<_> = known.iter().map(String::as_str).collect();
    one_of(word, "a privilege", &known).map(Text::from)
}

fn is_numbered_capability(word: &str) -> bool {
    word.starts_with("capability_")
}

/// Refuses a detail only if it is near one that exists: a later release may know more names.
pub(super) fn detail(word: &str, syscall: &str) -> Result<()> {
    let Some(table) = Detail::of(syscall) else { return Ok(()) };
    let mut first = 0;
    for (index, (part, field)) in names::detail::parts(word).zip(table.fields).enumerate() {
        let known: Vec<_> = field.known(first).map(|(_, name)| name).collect();
        for name in part.filter(|name| !name.starts_with("0x")) {
            if !known.contains(&name) && nearest(name, known.iter().copied()).is_some() {
                one_of(name, &format!("a detail of {syscall}"), &known)?;
            }
            if index == 0 {
                let named = field.known(0).find(|(_, known)| known.eq_ignore_ascii_case(name));
                first = named.map_or(0, |(value, _)| value);
            }
        }
    }
    Ok(())
}
