//! Runs the role rules. Roles and phases change here, at the very event that changes them, so
//! attribution never depends on when the host looks.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use observatory_common::kernel::{
    Epoch, Loss, Name, PhaseCode, PhaseReport, ReportKind, RoleId, Rule, SandboxState, Shared,
    Traits, Trigger,
};

use crate::{
    kernel::{Task, now},
    member::Member,
    report,
    shared::{self, Step, config, lose, repeat, unknown_zero},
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

/// The first rule by which a program outside any sandbox opens one.
#[inline(always)]
pub fn opener<'a>(shared: &'a Shared, on: Trigger, name: &Name) -> Option<&'a Rule> {
    let index = find_opener(shared, on, name).checked_sub(1)?;
    Some(&shared.rules[index as usize % Shared::MAX_RULES])
}

#[inline(never)]
fn find_opener(shared: &Shared, on: Trigger, name: &Name) -> u32 {
    let from = RoleId::ANY_PROGRAM;
    let mut search = Search { shared, name, from, on, found: unknown_zero(shared) };
    repeat(config!(rules), &mut search);
    search.found
}

/// Whether the rules that open a sandbox apply to the task. Any guest may confine a program further.
#[inline(always)]
pub fn may_open(shared: &Shared, member: &Member, on: Trigger) -> bool {
    member.role.get().is_program()
        || member.traits.get().has(Traits::UNTRUSTED)
            && (on == Trigger::CONFINED || member.sandbox(shared).takes_runtimes.load(Relaxed) != 0)
}

/// Applies the first rule that matches. Returns whether there was one.
#[inline(never)]
pub fn apply(shared: &Shared, task: Task, member: &Member, on: Trigger, name: &Name) -> bool {
    let opens = may_open(shared, member, on);
    let from = if opens { RoleId::ANY_PROGRAM } else { member.role.get() };
    let mut search = Search { shared, name, from, on, found: unknown_zero(shared) };
    repeat(config!(rules), &mut search);
    let Some(index) = search.found.checked_sub(1) else { return false };
    let rule = &shared.rules[index as usize % Shared::MAX_RULES];
    if opens {
        let sandbox = open_sandbox(member.slot().into(), on.0) as u16;
        if sandbox == 0 {
            return false;
        }
        member.move_to(shared, sandbox);
        if rule.starts_guest == 0 {
            enter_phase(shared, member.slot(), PhaseCode::SETUP);
        }
    }
    member.take_role(rule.to, rule.traits);
    let anchor = &member.sandbox(shared).anchor;
    if rule.starts_guest != 0
        && anchor.compare_exchange(0, task.host_pid(), Relaxed, Relaxed).is_ok()
    {
        shared.has_started_guest.store(1, Relaxed);
        enter_phase(shared, member.slot(), PhaseCode::WORKLOAD);
    }
    true
}

/// Applies the first rule for the program that the task has just run. Returns whether there was one.
#[inline(never)]
pub fn apply_at_exec(shared: &Shared, task: Task, member: &Member, may_open: bool) -> bool {
    // To open a sandbox, the file's name goes first: argv[0] is often a path, of which few bytes are kept.
    may_open && apply(shared, task, member, Trigger::EXEC, &task.name())
        || apply(shared, task, member, Trigger::EXEC_AS, &task.command_line().0.name())
        || !may_open && apply(shared, task, member, Trigger::EXEC, &task.name())
}

/// One more than the index of the rule by which that program opens a sandbox, or 0.
#[inline(never)]
fn find_opener_at_exec(shared: &Shared, task: Task) -> u32 {
    match find_opener(shared, Trigger::EXEC, &task.name()) {
        0 => find_opener(shared, Trigger::EXEC_AS, &task.command_line().0.name()),
        found => found,
    }
}

#[inline(always)]
pub fn opener_at_exec(shared: &Shared, task: Task) -> Option<&Rule> {
    Some(
        &shared.rules
            [find_opener_at_exec(shared, task).checked_sub(1)? as usize % Shared::MAX_RULES],
    )
}

/// The slot of a new sandbox inside that of `parent`, which `trigger` has opened. It is 0 if there is no room.
///
/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn open_sandbox(parent: u32, trigger: u8) -> u32 {
    let Some(shared) = shared::always() else { return 0 };
    let parent = parent as u16;
    let outermost = shared.outermost(parent);
    let mut search = SlotSearch { shared, slot: unknown_zero(shared) };
    let around = shared.sandbox(outermost);
    if parent == 0
        || around.nested.load(Relaxed) < SandboxState::MAX_NESTED
            && around.refuses_nesting.load(Relaxed) == 0
    {
        repeat(Shared::SANDBOX_SLOTS as u32, &mut search);
    }
    match (search.slot as u16, parent) {
        (0, 0) => lose(shared, 0, Loss::Attribution),
        (0, _) => lose(shared, outermost, Loss::Nesting),
        (slot, _) => shared.nest(slot, parent, Trigger(trigger) == Trigger::CONFINED),
    }
    search.slot
}

struct SlotSearch<'a> {
    shared: &'a Shared,
    slot: u32,
}

impl Step for SlotSearch<'_> {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let Some(id) = self.shared.try_open_sandbox(now()) else { return true };
        self.slot = Shared::slot_of(id).into();
        false
    }
}

#[inline(never)]
pub fn enter_phase(shared: &Shared, sandbox: u16, phase: PhaseCode) {
    let state = shared.sandbox(sandbox);
    if state.host_sets_epoch.load(Relaxed) != 0 {
        return;
    }
    let step =
        if phase == PhaseCode::WORKLOAD { state.workload_step.load(Relaxed) as u16 } else { 0 };
    let epoch = Epoch::new(phase, step);
    state.epoch.store(epoch.0, Relaxed);
    report::send(shared, sandbox, true, |report: &mut PhaseReport| {
        *report =
            PhaseReport { kind: ReportKind::PHASE, epoch, time: now(), sandbox, padding: [0; 3] };
    });
}

/// The role of a task that no rule knows is the name of its program.
#[inline(always)]
pub fn name_if_plain(shared: &Shared, member: &Member, name: &Name) {
    if !member.role.get().is_program() {
        return;
    }
    // SAFETY: entries are never changed or deleted.
    let known = || unsafe { PROGRAMS.get(name) }.copied();
    if known().is_none() && shared.last_program.load(Relaxed) < Shared::MAX_PROGRAMS {
        let number = shared.last_program.fetch_add(1, Relaxed) + 1;
        if number <= Shared::MAX_PROGRAMS {
            shared.program(number).store(name);
            // If this fails, another CPU may just have added the same name.
            let _ = PROGRAMS.insert(name, number, BPF_NOEXIST.into());
        }
    }
    member.guessed.set(false);
    member.role.set(known().map(RoleId::of_program).unwrap_or_else(|| {
        lose(shared, member.slot(), Loss::Attribution);
        RoleId::ANY_PROGRAM
    }));
}

/// Apart from its callers, since all frames of a call chain share 512 bytes.
#[inline(never)]
pub fn name_after_program(shared: &Shared, task: Task, member: &Member) {
    name_if_plain(shared, member, &task.name());
}
