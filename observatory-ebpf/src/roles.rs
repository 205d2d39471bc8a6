//! Runs the role rules. Roles and phases change here, at the very event that changes them, so
//! attribution never depends on when the host looks.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::HashMap};
use observatory_common::kernel::{
    Epoch, Loss, Name, PhaseCode, PhaseReport, ReportKind, RoleId, Shared, Trigger,
};

use crate::{
    intern::intern,
    kernel::{Task, now},
    member::Member,
    report,
    shared::{Step, config, lose, repeat, unknown_zero},
};

/// The roles of programs that no rule knows. The loader sets the size.
#[map]
static PROGRAMS: HashMap<Name, u32> = HashMap::with_max_entries(1, 0);

struct Search<'a> {
    shared: &'a Shared,
    name: &'a Name,
    from: RoleId,
    on: Trigger,
    /// One more than the index of the rule that matched, or 0.
    found: u32,
}

impl Step for Search<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let matches = self.shared.rules[index as usize % Shared::MAX_RULES]
            .matches(self.from, self.on, self.name);
        if matches {
            self.found = index + 1;
        }
        !matches
    }
}

/// Applies the first rule that matches. Returns whether there was one.
#[inline(never)]
pub fn apply(shared: &Shared, task: Task, member: &mut Member, on: Trigger, name: &Name) -> bool {
    let outside = member.identity.role.is_program();
    let from = if outside { RoleId::ANY_PROGRAM } else { member.identity.role };
    let mut search = Search { shared, name, from, on, found: unknown_zero(shared) };
    repeat(config!(rules), &mut search);
    let Some(index) = search.found.checked_sub(1) else { return false };
    let rule = &shared.rules[index as usize % Shared::MAX_RULES];
    if outside {
        open_sandbox(shared, member);
    }
    (member.identity.role, member.identity.traits) = (rule.to, rule.traits);
    member.unnamed = 0;
    let anchor = &member.sandbox(shared).anchor;
    if rule.starts_guest != 0
        && anchor.compare_exchange(0, task.host_pid(), Relaxed, Relaxed).is_ok()
    {
        enter_phase(shared, member, PhaseCode::WORKLOAD);
    }
    true
}

#[inline(always)]
fn open_sandbox(shared: &Shared, member: &mut Member) {
    let Ok(id) = u16::try_from(shared.last_sandbox.fetch_add(1, Relaxed).wrapping_add(1)) else {
        return lose(shared, Loss::Attribution);
    };
    member.sandbox(shared).alive.fetch_add(u32::MAX, Relaxed);
    member.identity.sandbox = id;
    member.sandbox(shared).alive.fetch_add(1, Relaxed);
    enter_phase(shared, member, PhaseCode::SETUP);
}

#[inline(never)]
pub fn enter_phase(shared: &Shared, member: &Member, phase: PhaseCode) {
    let state = member.sandbox(shared);
    if state.host_sets_epoch.load(Relaxed) != 0 {
        return;
    }
    let (epoch, sandbox) = (Epoch::new(phase, 0), member.identity.sandbox);
    state.epoch.store(epoch.0, Relaxed);
    report::send(shared, true, |report: &mut PhaseReport| {
        *report =
            PhaseReport { kind: ReportKind::PHASE, epoch, time: now(), sandbox, padding: [0; 3] };
    });
}

/// The role of a plain program, which is its name.
#[inline(always)]
pub fn of_program(shared: &Shared, name: &Name) -> RoleId {
    match intern(&PROGRAMS, &shared.last_program, Shared::MAX_PROGRAMS, name) {
        Some(number) => RoleId::of_program(number),
        None => {
            lose(shared, Loss::Attribution);
            RoleId::ANY_PROGRAM
        }
    }
}
