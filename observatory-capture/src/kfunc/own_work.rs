//! Tells a task's own work from that of its observers, which run in its name.
//!
//! A BPF program calls ordinary functions, such as those of hash tables and RCU, so a name cannot
//! settle it. But each entry also gives its caller, and what an observer's callee calls is the
//! observer's too.

use super::{rules::Standing, symbols::Place};

/// Follows the entries of one CPU.
#[derive(Default)]
pub(crate) struct OwnWorkFilter {
    /// By function: the task in whose name an observer entered it, if that was its latest entry.
    borrowed: Vec<Option<u32>>,
}

impl OwnWorkFilter {
    pub(crate) fn is_own_work(&mut self, tid: u32, entered: Place, caller: Option<Place>) -> bool {
        let is_observers = matches!(entered.standing, Standing::LeftOutWithCallees)
            || caller.is_some_and(|caller| {
                matches!(caller.standing, Standing::LeftOutWithCallees)
                    || self.borrowed.get(caller.function.index()) == Some(&Some(tid))
            });
        *entered.function.slot(&mut self.borrowed) = is_observers.then_some(tid);
        !is_observers && matches!(entered.standing, Standing::Counted)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::symbols::Symbols, *};

    #[test]
    fn a_function_counts_for_the_task_and_not_for_a_bpf_program() {
        let names = ["sys_read", "kmalloc", "alloc_pages", "bpf_prog_0123_sys_enter\t[bpf]"];
        let list: String =
            (1..).zip(names).map(|(at, name)| format!("{:016x} t {name}\n", at << 8)).collect();
        let (mut symbols, mut filter) = (Symbols::parse(&list).unwrap(), OwnWorkFilter::default());
        let [read, kmalloc, pages, program] = [1, 2, 3, 4].map(|at| symbols.holding(at << 8));
        let calls = [(kmalloc, program), (pages, kmalloc), (kmalloc, read), (pages, kmalloc)];
        let verdicts =
            calls.map(|(entered, caller)| filter.is_own_work(7, entered.unwrap(), caller));
        assert_eq!(verdicts, [false, false, true, true]);
    }
}
