//! Counts against the real kernel. Every expected answer comes from what a subject is known to do.

mod attach;
mod calls;
mod details;
mod legacy;
mod preemption;
mod refusals;
mod skips;
mod strangers;
mod stress;
mod tasks;

use crate::support::{Place, Subject, Trial, work};

pub const SUBJECTS: &[Subject] = &[
    ("work", work::obey),
    ("odd-calls", calls::make_odd_calls),
    ("signalled", calls::take_signals),
    ("sleeper", calls::sleep_five_times),
    ("detailed", details::make_each_call),
    ("untouched", details::clone_from_an_untouched_page),
    ("brief-children", tasks::have_brief_children),
    ("daemon", tasks::daemonise),
    ("exec-from-thread", tasks::exec_from_a_thread),
    ("ill-named", tasks::take_a_hostile_name),
    ("refused", refusals::meet_each_mild_action),
    ("stacked", refusals::stack_and_sync),
    ("synced-asleep", refusals::sync_to_a_sleeper),
    ("killed-at-once", refusals::be_killed_at_once),
    ("killed", refusals::be_killed_in_each_way),
    ("supervised", skips::be_supervised),
    ("relay", attach::relay),
    ("spin", attach::spin),
    ("join", attach::join),
    ("vsyscall", legacy::call_the_page),
    ("ioctl-32", legacy::make_a_32_bit_ioctl),
    ("sleeper-and-loop", preemption::sleep_beside_a_loop),
    ("name-another", preemption::name_another_thread),
    ("emulated", skips::be_emulated),
    ("come-and-go", strangers::come_and_go),
    ("stress", stress::be_the_first_process),
    ("stress-churn", stress::go_on_churning),
    ("stress-process", stress::be_a_process),
];

pub fn tests() -> Vec<Trial> {
    [
        calls::tests(),
        attach::tests(),
        legacy::tests(),
        preemption::tests(),
        details::tests(),
        tasks::tests(),
        refusals::tests(),
        skips::tests(),
        strangers::tests(),
        stress::tests(),
    ]
    .into_iter()
    .flatten()
    .map(|trial| {
        trial.always(&[Place::PreemptSafe]).full(&[
            Place::Newest,
            Place::Preempting,
            Place::Arm,
            Place::ArmNewest,
        ])
    })
    .collect()
}
