//! Names the frames of a kernel stack, even in a module that was loaded after the trace began.

use std::collections::HashSet;

use anyhow::Result;
use observatory_core::model::Text;

use crate::host::{kallsyms::Kallsyms, kernel::loaded_modules};

const MAX_SEEN: usize = 1 << 16;

/// The starts of the names of the functions between an event and our program.
const OUR_FRAMES: [&str; 11] = [
    "__bpf_trace_",
    "arch_rethook_",
    "bpf_prog_",
    "bpf_trace_run",
    "bpf_trampoline",
    "kprobe_",
    "kretprobe_",
    "perf_trace_",
    "rethook_",
    "trace_call_bpf",
    "ftrace_trampoline",
];

/// On Arm a kprobe is a breakpoint, and these handle its exception.
const BREAKPOINT_FRAMES: [&str; 6] = [
    "brk_handler",
    "call_break_hook",
    "do_debug_exception",
    "do_el1_brk64",
    "el1_",
    "el1h_64_sync",
];

pub(crate) struct KernelStacks {
    /// The modules that were loaded when `symbols` was read.
    modules: Option<Vec<String>>,
    symbols: Kallsyms,
    /// The addresses for which `symbols` is known to be current.
    seen: HashSet<u64>,
}

impl KernelStacks {
    /// Call it after attaching, since that may make a trampoline, which is a frame too.
    pub(crate) fn read() -> Result<Self> {
        Ok(Self {
            modules: loaded_modules().ok(),
            symbols: Kallsyms::read()?,
            seen: HashSet::new(),
        })
    }

    /// Innermost first, without the frames of our own program. On Arm, a function that has just been entered
    /// has its `caller` in a register, and not yet on the stack.
    pub(crate) fn frames(&mut self, addresses: &[u64], caller: Option<u64>) -> Vec<Text> {
        // An old list would give a new module's code the name of whatever lies before it.
        if !addresses.iter().all(|address| self.seen.contains(address)) {
            if loaded_modules().ok() != self.modules
                && let Ok(current) = Self::read()
            {
                *self = current;
            }
            if self.seen.len() >= MAX_SEEN {
                self.seen.clear();
            }
            self.seen.extend(addresses);
        }
        let mut frames = Vec::from_iter(addresses.iter().map(|&it| self.symbols.frame(it)));
        let is_ours = |frame: &Text| OUR_FRAMES.iter().any(|ours| frame.starts_with(ours));
        frames.drain(..frames.iter().rposition(is_ours).map_or(0, |last| last + 1));
        let is_breakpoint =
            |frame: &&Text| BREAKPOINT_FRAMES.iter().any(|it| frame.starts_with(it));
        frames.drain(..frames.iter().take_while(is_breakpoint).count());
        if let Some(caller) =
            caller.map(|it| self.symbols.frame(it)).filter(|it| !frames.contains(it))
        {
            frames.insert(frames.len().min(1), caller);
        }
        frames
    }
}
