//! Runs a task's seccomp filters again, to learn which action they took.

use aya_ebpf::{macros::map, maps::PerCpuArray};
use observatory_common::kernel::{AbiCode, arch::by_arch};

use crate::{
    filter::{Filter, MAX_STACK_INSTRUCTIONS},
    kernel::{Address, Task},
    shared::{Step, repeat},
};

pub const ACTION: u32 = 0xffff_0000;
const KILL_PROCESS: u32 = 0x8000_0000;
pub const KILL_THREAD: u32 = 0;
pub const TRAP: u32 = 0x0003_0000;
pub const ERRNO: u32 = 0x0005_0000;
pub const NOTIFY: u32 = 0x7fc0_0000;
pub const TRACE: u32 = 0x7ff0_0000;
pub const LOG: u32 = 0x7ffc_0000;
pub const ALLOW: u32 = 0x7fff_0000;
pub const MAX_ERRNO: u32 = 4095;
const NATIVE_ARCH: u64 = by_arch(0xc000_003e, 0xc000_00b7);
const COMPAT_ARCH: u64 = by_arch(0x4000_0003, 0x4000_0028);

/// One for each program that uses it, since one may preempt another.
#[map]
static MACHINES: PerCpuArray<Machine> = PerCpuArray::with_max_entries(3, 0);
pub const IN_SYS_EXIT: u32 = 0;
pub const IN_TASK_EXIT: u32 = 1;
pub const IN_VSYSCALL: u32 = 2;

/// What the current task's filters return for this call number, and the arguments in its registers.
///
/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn verdict(abi: u8, number: u32, program: u32) -> u32 {
    let (task, abi) = (Task::current(), AbiCode(abi));
    // SAFETY: this program has the entry to itself. It stays on its CPU, and is not started there
    // again until it has returned.
    let Some(mut machine) = MACHINES.get_ptr_mut(program).map(|machine| unsafe { &mut *machine })
    else {
        return KILL_PROCESS;
    };
    let registers = task.registers();
    let arch = if abi == AbiCode::COMPAT { COMPAT_ARCH } else { NATIVE_ARCH };
    let [number_and_arch, ip, args @ ..] = &mut machine.data;
    (*number_and_arch, *ip) = (arch << 32 | u64::from(number), registers.instruction_pointer());
    registers.args(abi, args);
    machine.strictest = ALLOW;
    if machine.start(Filter(task.filter_address())) {
        repeat(MAX_STACK_INSTRUCTIONS, &mut machine);
    }
    machine.strictest
}

/// A classic BPF machine, for the instructions that seccomp accepts.
#[repr(C)]
struct Machine {
    /// The kernel's `struct seccomp_data`.
    data: [u64; 8],
    memory: [u32; 16],
    filter: Filter,
    next: Address,
    a: u32,
    x: u32,
    strictest: u32,
}

impl Machine {
    #[inline(always)]
    fn start(&mut self, filter: Filter) -> bool {
        (self.filter, self.next, self.a, self.x) = (filter, filter.code().0, 0, 0);
        self.next != Address::NULL
    }

    /// Ends this filter, and starts the next. Returns whether there is one.
    #[inline(always)]
    fn finish(&mut self, verdict: u32) -> bool {
        if (verdict & ACTION).cast_signed() < (self.strictest & ACTION).cast_signed() {
            self.strictest = verdict;
        }
        self.start(self.filter.older())
    }
}

impl Step for &mut Machine {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let instruction: u64 = self.next.read();
        self.next = self.next.plus(8);
        let (code, k) = (instruction as u8, (instruction >> 32) as u32);
        let operand = if code & 0x08 == 0 { k } else { self.x };
        let load = |machine: &Machine| match code & 0xe0 {
            0x20 => (machine.data[k as usize / 8 % 8] >> ((k & 4) * 8)) as u32,
            0x60 => machine.memory[k as usize % 16],
            0x80 => size_of_val(&machine.data) as u32,
            _ => k,
        };
        match code & 0x07 {
            0 => self.a = load(self),
            1 => self.x = load(self),
            2 => self.memory[k as usize % 16] = self.a,
            3 => self.memory[k as usize % 16] = self.x,
            4 => match arithmetic(code, self.a, operand) {
                Some(result) => self.a = result,
                None => return self.finish(KILL_THREAD),
            },
            5 => {
                let (if_true, if_false) = ((instruction >> 16) as u8, (instruction >> 24) as u8);
                let branch = |taken| u32::from(if taken { if_true } else { if_false });
                let skipped = match code & 0xf0 {
                    0x10 => branch(self.a == operand),
                    0x20 => branch(self.a > operand),
                    0x30 => branch(self.a >= operand),
                    0x40 => branch(self.a & operand != 0),
                    _ => k,
                };
                self.next = self.next.plus(u64::from(skipped) * 8);
            }
            6 => return self.finish(if code & 0x10 == 0 { k } else { self.a }),
            _ if code & 0x80 == 0 => self.x = self.a,
            _ => self.a = self.x,
        }
        true
    }
}

/// `None` on a division by zero, which ends the filter.
#[inline(always)]
fn arithmetic(code: u8, a: u32, operand: u32) -> Option<u32> {
    Some(match code & 0xf0 {
        0x00 => a.wrapping_add(operand),
        0x10 => a.wrapping_sub(operand),
        0x20 => a.wrapping_mul(operand),
        0x30 => a.checked_div(operand)?,
        0x40 => a | operand,
        0x50 => a & operand,
        0x60 => a.wrapping_shl(operand),
        0x70 => a.wrapping_shr(operand),
        0x80 => a.wrapping_neg(),
        _ => a ^ operand,
    })
}
