//! Tells a task's own work from that of its observers, which run in its name.
//!
//! A BPF program calls ordinary functions, such as those of hash tables and RCU, so a name cannot
//! settle it. But each entry also gives its caller, and what an observer's callee calls is the
//! observer's too.

use super::{
    rules::Standing,
    symbols::{FunctionId, Place},
};

/// Follows the entries of one CPU.
#[derive(Default)]
pub struct Sieve {
    /// The functions that an observer has entered since the task last did work of its own.
    borrowed: Vec<FunctionId>,
}

impl Sieve {
    pub fn is_own_work(&mut self, entered: Place, caller: Option<Place>) -> bool {
        let is_observers = entered.standing == Standing::LeftOutWithCallees
            || match caller {
                Some(Place { standing: Standing::LeftOutWithCallees, .. }) => true,
                Some(caller) => self.has_borrowed(caller.function),
                None => false,
            };
        if !is_observers {
            self.borrowed.clear();
        } else if !self.has_borrowed(entered.function) {
            self.borrowed.push(entered.function);
        }
        !is_observers && entered.standing == Standing::Counted
    }

    fn has_borrowed(&self, function: FunctionId) -> bool {
        !self.borrowed.is_empty() && self.borrowed.contains(&function)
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
        let (mut symbols, mut sieve) = (Symbols::parse(&list).unwrap(), Sieve::default());
        let [read, kmalloc, pages, program] = [1, 2, 3, 4].map(|at| symbols.holding(at << 8));
        let calls = [(kmalloc, program), (pages, kmalloc), (kmalloc, read), (pages, kmalloc)];
        let verdicts = calls.map(|(entered, caller)| sieve.is_own_work(entered.unwrap(), caller));
        assert_eq!(verdicts, [false, false, true, true]);
    }
}
