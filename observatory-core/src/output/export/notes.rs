//! The notes of a profile, in words.

use std::{collections::BTreeSet, fmt};

use observatory_support::phrase::{join, some_of};

use crate::{
    analysis::export::{Calls, Note, Remark},
    model::names,
};

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match &self.0 {
            Remark::NoStartUp => "the recording began late, so the profile lacks start-up; record from the start \
                 before you start anything under it".into(),
            Remark::NoShutDown => "the recording ended early, so the profile lacks shut-down".into(),
            Remark::FailedRun => "the run failed, so the job may need more calls than it got to; `run --log` \
                 finds them all at once".into(),
            Remark::Incomplete(gap) => format!("the profile may refuse calls that are needed: {gap}"),
            Remark::SeveralSandboxes(all) => format!("the profile allows what any of the sandboxes {} used; --sandbox chooses one", some_of(all, 3)),
            Remark::NoGuest => "the recording has no container's guest, so the profile is for the runtime's whole tree, and not for a job".into(),
            Remark::Clone3 => "the profile allows clone3, whose flags no filter can test; record under a \
                 profile that answers it with ENOSYS, and programs use clone".into(),
            Remark::Lean => "a --lean recording does not show which calls were refused, so they all get \
                 EPERM".into(),
            Remark::ForeignAbis(abis) => format!("the profile opens the {} ABI too, and a rule holds on every open ABI, wherever \
                 its call was recorded", join(abis, " and ")),
            Remark::AnyArguments(name) => format!("the profile allows {name} with any arguments, PROT_EXEC too, on every ABI: the \
                 recording has i386's {name}, whose arguments no filter can read"),
            Remark::NothingAdded => "the base profile already allows every recorded call".into(),
            Remark::OnlyLogs => "this profile confines nothing: it logs the calls that it would refuse".into(),
            Remark::Closed { interface, calls, multiplexers } => {
                let abis = multiplexers.iter().map(|it| format!("{it} on i386, which would get round the rule"));
                let refused = join(calls.iter().map(ToString::to_string).chain(abis), ", ");
                format!("to close {interface}, the profile refuses what it would have allowed: {refused}")
            }
            Remark::ForeignCalls(role) => format!("{role} made calls of a 32-bit ABI, which this format cannot allow"),
            Remark::NotRecorded(role) => format!("{role} was not recorded, so its policy allows none of its work"),
            Remark::IncludesSetUp(role) => format!("{role} had no filter, so its policy includes its set-up; record it under a \
                 filter for a tighter one"),
            Remark::NoDefaultErrno(errno) => format!("a SeccompProfile has no default errno, so calls that it does not name get \
                 EPERM, not {}", names::errno(*errno)),
            Remark::SystemdDefaults => "systemd also allows its own set, which `systemd-analyze syscall-filter \
                 @default` lists".into(),
            Remark::About { role, what, calls } => about(role.as_deref().unwrap_or("the profile"), *what, calls),
        })
    }
}

fn about(whose: &str, what: Calls, calls: &BTreeSet<String>) -> String {
    let (all, some) = (join(calls, ", "), some_of(calls, 20));
    match what {
        Calls::Unrecorded => {
            format!("{whose} also allows these unrecorded calls: {}", join(calls, " "))
        }
        Calls::Unnamed => format!("{whose} cannot allow calls that have no name: {some}"),
        Calls::Recent => format!("a runtime with an older libseccomp drops the rules for: {some}"),
        Calls::Opened => format!(
            "{whose} allows calls that were refused in the recording, at least for some \
                 arguments: {some}"
        ),
        Calls::OtherAnswer => format!(
            "{whose} cannot repeat the answer that these calls got in the recording: {some}"
        ),
        Calls::Fatal => {
            format!("{whose} returns EPERM for calls that killed a thread in the recording: {some}")
        }
        Calls::Delegated => format!(
            "{whose} refuses calls that a supervisor or a tracer answered in the recording; give them \
             SCMP_ACT_NOTIFY and your listenerPath again, or allow them if the program's own filter \
             hands them over: {some}"
        ),
        Calls::NowClosed => format!("this closes: {all}"),
        Calls::InUse => format!("these risky interfaces stay open, since the job uses them: {all}"),
        Calls::LeftOpen => format!(
            "these risky interfaces stay open, since this form cannot close them without harm to the job; \
             `exposure` says what does: {all}"
        ),
        Calls::Narrowed => format!(
            "systemd has no rule for all the ways into these, so seccomp leaves them open: {all}"
        ),
        Calls::Risky => format!(
            "the recorded calls include risky interfaces, which the profile allows unless --close names them: {all}"
        ),
        Calls::Added => format!("added to the base profile: {all}"),
        Calls::Lifted => format!(
            "these calls were taken out of the base profile's rules that refused them: {all}"
        ),
        Calls::RefusedElsewhere => format!(
            "the base profile allows these, so another filter refused them, or the runtime \
                 dropped their rules: {all}"
        ),
        Calls::Undecided => format!(
            "the base profile tests arguments that a recording does not keep, so it may \
                 still refuse: {all}"
        ),
        Calls::FalseSuccess => {
            format!("the operator may drop an errnoRet of 0, so that these get EPERM: {all}")
        }
        Calls::Untested => {
            format!("systemd tests no arguments, so these calls may take any: {all}")
        }
        Calls::Unanswered => format!("systemd cannot return what the profile returns for: {all}"),
    }
}
