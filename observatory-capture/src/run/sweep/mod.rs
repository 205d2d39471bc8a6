//! The sweep: a fixed list that tries every syscall and every named command, on each ABI.
//!
//! It is made from the tables of names, and never from that of the interfaces, so it can test the gates.

mod table;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
};

use nix::sys::signal::Signal;
use observatory_common::protocol::sweep::{
    Argument, Call, Entry, Loss, MAX_TOGETHER, Machine, Try, Width,
};
use observatory_core::model::{
    Abi, Arch, Text,
    names::{self, Detail, KvmTarget},
};
use observatory_support::phrase::{join, plural, some_of};
use table::{Recipe, TABLE, Word};

use super::scenario::Runtime;
use crate::arch::ARCH;

/// The resource that is made once for each operation of io_uring.
const EACH_OPERATION: &str = "submitted";

/// Tells whether making a socket of this family, type and protocol could load a module.
pub(super) type LoadsModule<'a> = &'a dyn Fn([i64; 3]) -> bool;

/// All tries, in the groups that share a process.
pub(super) fn groups(runtime: Runtime, loads_module: LoadsModule) -> Vec<Vec<Try>> {
    groups_on(ARCH, runtime, loads_module)
}

fn groups_on(arch: Arch, runtime: Runtime, loads_module: LoadsModule) -> Vec<Vec<Try>> {
    // gVisor has only the native ABI. It takes the number of an i386 call for that of a native one, which
    // would then run with stray arguments.
    let abis = if runtime == Runtime::Runsc { &[arch.native_abi()] } else { arch.abis() };
    let (mut groups, mut serial) = (Vec::new(), 0);
    for &abi in abis {
        for recipe in &TABLE.recipes {
            let direct = abi.syscall_number(recipe.call).map(|_| None);
            let mut tries = Vec::new();
            for operation in direct.into_iter().chain(socket_operation(abi, recipe.call).map(Some))
            {
                for choice in choices(abi, recipe) {
                    serial += 1;
                    let builder = Builder { serial, choice, ..Builder::default() };
                    tries.push(builder.finish(abi, recipe, operation, loads_module));
                }
            }
            // A call of 32-bit Arm takes a program of its own.
            let size = if recipe.is_together && abi != Abi::Arm { MAX_TOGETHER } else { 1 };
            groups.extend(tries.chunks(size).map(<[Try]>::to_vec));
        }
    }
    groups
}

/// The ports and registers that a VM's guest reads.
pub(super) fn machine() -> Machine {
    if ARCH != Arch::X86_64 {
        // The guest's kernel answers a program's reads of Arm's registers itself.
        return Machine { ports: Vec::new(), registers: Vec::new() };
    }
    // The agent speaks through the first serial port. Reading any but its scratch register loses input.
    const CONSOLE: Range<u16> = 0x3f8..0x3ff;
    let ports = KvmTarget::Port.known_numbers().flat_map(u16::try_from);
    Machine {
        ports: ports.filter(|port| !CONSOLE.contains(port)).collect(),
        registers: KvmTarget::Msr.known_numbers().flat_map(u32::try_from).collect(),
    }
}

/// The number by which the ABI's `socketcall` stands for this call.
fn socket_operation(abi: Abi, call: &str) -> Option<i64> {
    abi.syscall_number("socketcall")?;
    let name = format!("SYS_{}", call.to_uppercase());
    let mut operations = Detail::on(abi, "socketcall")?.choices(&[]).into_iter();
    operations.find(|it| it.1 == name).map(|it| it.0.cast_signed())
}

/// A value for the recipe's `*`, and its name.
type Choice = Option<(u64, Text)>;

fn choices(abi: Abi, recipe: &Recipe) -> Vec<Choice> {
    if recipe.after.contains(&EACH_OPERATION) {
        let named = (0..=u8::MAX).map(|it| (it.into(), names::io_uring_operation(it.into())));
        return named.filter(|(_, it)| it.starts_with("IORING_OP_")).map(Some).collect();
    }
    let mut positions = recipe.arguments.iter().enumerate();
    let Some((at, prefix)) = positions.find_map(|(at, word)| Some((at, word.prefix()?))) else {
        return vec![None];
    };
    let plain = |word: &Word| if let Word::Number(it) = word { it.cast_unsigned() } else { 0 };
    let earlier = Vec::from_iter(recipe.arguments[..at].iter().map(plain));
    let named = Detail::on(abi, recipe.call).into_iter().flat_map(|it| it.choices(&earlier));
    named
        .filter(|(_, it)| it.starts_with(prefix) && !TABLE.never.contains(it))
        .filter(|(_, it)| abi.arch() == Arch::Aarch64 || !it.starts_with("KVM_ARM_"))
        .map(|(value, name)| Some((value, name.into())))
        .collect()
}

/// Puts together the calls of one try.
#[derive(Default)]
struct Builder {
    serial: usize,
    choice: Choice,
    calls: Vec<Call>,
    /// The index of the call that makes each resource.
    made: HashMap<&'static str, usize>,
    sockets: Vec<[i64; 3]>,
}

impl Builder {
    /// With an `operation`, the call is made by way of `socketcall`.
    fn finish(
        mut self,
        abi: Abi,
        recipe: &Recipe,
        operation: Option<i64>,
        loads_module: LoadsModule,
    ) -> Try {
        let arguments = self.arguments(abi, recipe);
        self.calls.push(match operation {
            None => call(abi, recipe.call, arguments),
            Some(operation) => {
                let packed = Argument::Fields(Width::Bits32, arguments);
                call(abi, "socketcall", vec![Argument::Number(operation), packed])
            }
        });
        if self.sockets.into_iter().any(loads_module) {
            self.calls.clear();
        }
        let abi = (!abi.is_native()).then(|| format!("[{abi}]"));
        let words = [
            operation.map(|_| "socketcall"),
            Some(recipe.call),
            self.choice.as_ref().map(|(_, name)| name.as_str()),
            abi.as_deref(),
        ];
        Try { name: join(words.into_iter().flatten(), " "), calls: self.calls }
    }

    fn arguments(&mut self, abi: Abi, recipe: &Recipe) -> Vec<Argument> {
        recipe.after.iter().for_each(|name| _ = self.resource(abi.arch(), name));
        let arguments = Vec::from_iter(recipe.arguments.iter().map(|it| self.argument(abi, it)));
        if matches!(recipe.call, "socket" | "socketpair") {
            self.sockets.push([0, 1, 2].map(|at| match arguments.get(at) {
                Some(&Argument::Number(number)) => number,
                _ => 0,
            }));
        }
        arguments
    }

    fn argument(&mut self, abi: Abi, word: &Word) -> Argument {
        let (width, fields) = match *word {
            Word::Number(number) => return Argument::Number(number),
            Word::Each(_) => {
                return Argument::Number(self.choice.as_ref().map_or(0, |it| it.0.cast_signed()));
            }
            Word::Text(text) => {
                return Argument::Text(text.replace('@', &format!("sweep-{}-", self.serial)));
            }
            Word::Resource(name) => {
                let (name, part) = name.split_once('.').unwrap_or((name, ""));
                let call = self.resource(abi.arch(), name);
                return match (part, part.parse()) {
                    ("", _) => Argument::Result(call),
                    (_, Ok(field)) => Argument::Output { call, width: Width::Bits32, field },
                    (_, Err(_)) => Argument::Output { call, width: Width::Bits64, field: 0 },
                };
            }
            Word::MachineWords(ref fields) if abi.is_native() => (Width::Bits64, fields),
            Word::MachineWords(ref fields) | Word::Ints(ref fields) => (Width::Bits32, fields),
        };
        Argument::Fields(width, fields.iter().map(|it| self.argument(abi, it)).collect())
    }

    /// Resources are made on the native ABI, so that a try tests one call of another.
    fn resource(&mut self, arch: Arch, name: &'static str) -> usize {
        if !self.made.contains_key(name) {
            let (abi, recipe) = (arch.native_abi(), &TABLE.resources[name]);
            let arguments = self.arguments(abi, recipe);
            self.made.insert(name, self.calls.len());
            self.calls.push(call(abi, recipe.call, arguments));
        }
        self.made[name]
    }
}

fn call(abi: Abi, name: &str, arguments: Vec<Argument>) -> Call {
    let number = abi.syscall_number(name).expect("a test builds every try");
    let (entry, number) = (
        if matches!(abi, Abi::I386 | Abi::Arm) { Entry::Compat } else { Entry::Native },
        number | abi.marker(),
    );
    Call { entry, number, arguments, forks: matches!(name, "fork" | "vfork" | "clone" | "clone3") }
}

/// A sentence for each kind of try that was left out or did not come back. `-v` lists them all.
pub(super) fn shortfalls(groups: &[Vec<Try>], lost: &[(usize, Loss)]) -> Vec<String> {
    let tries = Vec::from_iter(groups.iter().flatten());
    let mut by_loss = BTreeMap::<_, Vec<&str>>::new();
    let left_out = tries.iter().filter(|it| it.calls.is_empty()).map(|it| (None, it));
    let lost = lost.iter().filter_map(|&(index, loss)| Some((Some(loss), tries.get(index)?)));
    left_out.chain(lost).for_each(|(loss, it)| by_loss.entry(loss).or_default().push(&it.name));
    let sentence = |(loss, names): (Option<Loss>, Vec<&str>)| {
        let what = match loss {
            None => "left out to load no module (see --allow-module-load)".to_owned(),
            Some(Loss::Hung) => "hung".to_owned(),
            Some(Loss::Killed(number)) => {
                format!("killed by {}", Signal::try_from(number).map_or("a signal", Signal::as_str))
            }
        };
        log::info!("in the sweep, {what}: {}", join(&names, ", "));
        format!("in the sweep, {} {what}: {}", plural(names.len(), "call"), some_of(&names, 4))
    };
    by_loss.into_iter().map(sentence).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use observatory_common::protocol::sweep::MAX_CALLS;
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_syscall_of_every_abi_is_tried_or_named_as_never_tried() {
        for &abi in Abi::VARIANTS {
            let groups = groups_on(abi.arch(), Runtime::Runc, &|_| false);
            assert!(groups.iter().flatten().all(|it| (1..=MAX_CALLS).contains(&it.calls.len())));
            let tried = groups.iter().flatten().filter_map(|it| it.calls.last());
            let tried =
                HashSet::<_>::from_iter(tried.map(|it| (it.entry == Entry::Compat, it.number)));
            let is_tried = |name| {
                let call = call(abi, name, Vec::new());
                tried.contains(&(call.entry == Entry::Compat, call.number))
            };
            let names = abi.syscalls().map(|(_, name)| name);
            let wrong =
                Vec::from_iter(names.filter(|&it| is_tried(it) == TABLE.never.contains(it)));
            assert!(wrong.is_empty(), "{abi}: {wrong:?}");
        }
        for recipe in &TABLE.recipes {
            let abi = Abi::VARIANTS.iter().find(|abi| abi.syscall_number(recipe.call).is_some());
            assert!(abi.is_some_and(|&abi| !choices(abi, recipe).is_empty()), "{}", recipe.call);
        }
    }

    #[test]
    fn a_try_whose_resource_would_load_a_module_is_left_out_and_listed() {
        let groups = groups_on(Arch::X86_64, Runtime::Runc, &|[family, ..]| {
            family == i64::from(libc::AF_PACKET)
        });
        let left_out = groups.iter().flatten().filter(|it| it.calls.is_empty());
        let names = Vec::from_iter(left_out.map(|it| it.name.as_str()));
        for name in ["socketcall socket AF_PACKET [i386]", "setsockopt PACKET_FANOUT"] {
            assert!(names.contains(&name), "{name}");
        }
        assert!(names.iter().all(|name| name.contains("PACKET")));
        let said = shortfalls(&groups, &[(0, Loss::Hung), (usize::MAX, Loss::Hung)]);
        assert!(said[0].contains("socket AF_PACKET") && said[1].ends_with("1 call hung: open"));
    }
}
