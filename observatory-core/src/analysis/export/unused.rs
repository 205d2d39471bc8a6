//! Closes, in a user's own profile, the risky interfaces that a recording did not use.

use std::collections::BTreeSet;

use super::{
    Calls, Draft, ProfileError, closing,
    source::{Options, Source},
};
use crate::{
    analysis::{
        exposure::{Change, Interface, Reach, State, multiplexer},
        seccomp::{Profile, io_uring_can},
    },
    footprint::Footprint,
};

impl Draft {
    /// `base` without each risky interface that a rule can close at no cost to the recorded work. All else
    /// stays as it was, so the profile still suits code that was not recorded.
    pub fn without_unused(
        mut base: Profile,
        footprint: &Footprint,
        options: &Options,
    ) -> Result<Self, ProfileError> {
        let source = Source::new(footprint, options)?;
        source.check_guest()?;
        let reaches = Vec::from_iter(footprint.runs().flat_map(Reach::of_run));
        let is_used = |interface| {
            reaches.iter().any(|reach| reach.uses_any(&[Change::Refuse(interface)]) != Some(false))
        };
        // Closing an interface also closes the ways around its rule, which the work may need.
        let has_ring = is_used(Interface::builtin("io_uring"));
        let abis = BTreeSet::from_iter(source.rows().filter_map(|row| row.abi));
        let needs_a_way_around = |interface: &Interface| {
            let is_multiplexed = |name| {
                let mut ways =
                    footprint.runs().filter_map(|run| multiplexer(run.header.host.arch, name));
                ways.any(|(abi, _)| abis.contains(&abi))
            };
            interface
                .calls
                .iter()
                .any(|it| has_ring && io_uring_can(&it.name) || is_multiplexed(&it.name))
        };
        let risky = Interface::all().iter().filter(|it| it.risky);
        let (unused, left): (Vec<_>, Vec<_>) = risky
            .partition(|it| it.has_only_risky_calls() && !is_used(it) && !needs_a_way_around(it));

        let mut notes = source.notes;
        let names = Vec::from_iter(unused.iter().map(|it| it.name.clone()));
        notes.extend(closing::close(&mut base, &names)?);
        let closings = Vec::from_iter(unused.into_iter().map(Change::Refuse));
        let stays_open = |interface: &&'static Interface| {
            reaches
                .iter()
                .any(|reach| reach.gates(interface, &closings).answer.state != State::Closed)
        };
        notes.extend(Calls::LeftOpen.note(left.into_iter().filter(stays_open).map(|it| &it.name)));
        Ok(Self { profile: base, notes })
    }
}
