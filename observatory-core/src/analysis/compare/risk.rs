//! Which changes are risky.

use super::{inventory::Presence, value::Value};
use crate::analysis::{
    call::Call,
    exposure::Interface,
    item::{Item, Kind},
};

/// The interface that an item belongs to, and whether these states of it are risky.
pub(super) fn of(
    item: &Item,
    presence: &Presence,
    values: &[&Value],
) -> (Option<&'static str>, bool) {
    let (interface, is_risky) = match item.kind {
        Kind::Use => (item.interface(), presence.may_be_risky),
        Kind::Allow | Kind::Primitive => {
            let interface = match item.kind {
                Kind::Allow => opened_by(item, values),
                _ => Interface::named(&item.name).ok(),
            };
            (interface, interface.is_some_and(|it| it.risky))
        }
        Kind::Privilege => {
            (None, presence.may_be_risky && values.iter().any(|it| it.lifts_limits()))
        }
        Kind::Leak | Kind::Role => (None, false),
    };
    (interface.map(|it| it.name.as_str()), is_risky)
}

/// The interface that a filter may open by allowing a syscall in these ways. A condition that names no
/// value may hold for any.
fn opened_by(item: &Item, values: &[&Value]) -> Option<&'static Interface> {
    let passes = |call: &Call, value: &Value| match (value, call.parts().flatten().next()) {
        (Value::When(condition), Some(argument)) if condition.constants().next().is_some() => {
            condition.constants().any(|it| it.contains(argument))
        }
        _ => true,
    };
    let is_allowed =
        |call: &Call| item.name == call.name.as_str() && values.iter().any(|it| passes(call, it));
    let behind = Interface::all().iter().filter(|it| it.has_own_calls());
    behind.filter(|it| it.calls.iter().any(is_allowed)).min_by_key(|it| !it.risky)
}
