//! Calls through the legacy vsyscall page. The kernel emulates them in its page fault handler, where
//! seccomp runs but neither syscall tracepoint fires.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{AbiCode, Event, Field, Key};

use crate::{
    adopt,
    classic::classic_tracepoint,
    count::shared_count,
    filter,
    kernel::Task,
    refusal,
    shared::{self, config},
    trace,
    verdict::{IN_VSYSCALL, verdict},
};

const GETTIMEOFDAY: u32 = 96;
const TIME: u32 = 201;
const GETCPU: u32 = 309;

#[btf_tracepoint]
pub fn emulate_vsyscall(context: BtfTracePointContext) -> i32 {
    emulated(context.arg(0));
    0
}

classic_tracepoint! {
    fn classic_emulate_vsyscall(record) {
        emulated(record.fields().get(Field::VsyscallIndex));
    }
}

/// This is before seccomp, and nothing fires afterwards. So the filters are run here to learn what
/// they will say, and a call that they allow has the outcome `entered`.
#[inline(always)]
fn emulated(index: u32) -> Option<()> {
    let number = match index {
        0 => GETTIMEOFDAY,
        1 => TIME,
        2 => GETCPU,
        _ => return None,
    };
    let task = Task::current();
    let (member, shared) = (adopt::current_member(task)?, shared::running()?);
    filter::notice(shared, task, member);
    let event = Event::syscall(AbiCode::NATIVE, number);
    let mut key = Key { context: member.context(shared), event, detail: 0 };
    match refusal::ended_by(event, verdict(AbiCode::NATIVE.0, number, IN_VSYSCALL)) {
        None => {
            shared_count(shared, &key);
            trace::event(shared, &key, 0);
        }
        Some(refused) if config!(lean) == 0 => {
            key.event = refused;
            refusal::count_refusal(shared, task, member, &key, 0);
        }
        Some(_) => {}
    }
    Some(())
}
