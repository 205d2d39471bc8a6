//! Calls on x86, where any process can make those of i386.

use std::arch::asm;

use libc::*;

/// A 64-bit syscall. It returns what the kernel does: a negative errno on failure.
pub fn call(number: i64, args: &[i64]) -> i64 {
    let arg = |index| args.get(index).copied().unwrap_or(0);
    let result;
    // SAFETY: subjects pass only null, unmapped or fitting pointers. The clobbers are the kernel's.
    unsafe {
        asm!(
            "syscall", inlateout("rax") number => result, out("rcx") _, out("r11") _,
            in("rdi") arg(0), in("rsi") arg(1), in("rdx") arg(2),
            in("r10") arg(3), in("r8") arg(4), in("r9") arg(5),
        );
    }
    result
}

/// A syscall through `int 0x80`.
pub fn call_32_bit(number: i64, [first, second, third]: [i64; 3]) -> i64 {
    let result;
    // SAFETY: as for `call`. The compiler keeps rbx for itself, so it is swapped in and back.
    unsafe {
        asm!(
            "xchg rbx, {first}", "int 0x80", "xchg rbx, {first}",
            first = inout(reg) first => _, inlateout("rax") number => result,
            in("rcx") second, in("rdx") third,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result
}

/// A 32-bit call, to be made as the last thing that a process does.
pub fn last_call_32_bit(number: i64, args: [i64; 3]) -> impl FnOnce() {
    move || _ = call_32_bit(number, args)
}

/// Makes a child as `vfork` does, which calls `getppid` and exits. Returns its id.
pub fn vfork() -> i64 {
    let child;
    // SAFETY: the child leaves the stack that it shares alone, and ends inside the block.
    unsafe {
        asm!(
            "syscall", "test eax, eax", "jnz 2f",
            "mov eax, {getppid}", "syscall", "mov eax, {exit}", "syscall", "2:",
            getppid = const SYS_getppid, exit = const SYS_exit,
            inlateout("rax") SYS_vfork => child, in("rdi") 0, out("rcx") _, out("r11") _,
        );
    }
    child
}

/// An i386 executable that calls `getpid` and `exit`, and nothing else.
pub fn tiny_32_bit_program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    const HEADERS: u32 = 52 + 32;
    // mov eax, 20; int 0x80; mov eax, 1; xor ebx, ebx; int 0x80
    let code = b"\xb8\x14\0\0\0\xcd\x80\xb8\x01\0\0\0\x31\xdb\xcd\x80";
    let size = HEADERS + u32::try_from(code.len()).unwrap();
    let halves = |low: u32, high: u32| high << 16 | low;
    let kind = halves(ET_EXEC.into(), EM_386.into());
    let header = [kind, EV_CURRENT, BASE + HEADERS, 52, 0, 0, halves(52, 32), halves(1, 0), 0];
    let segment = [PT_LOAD, 0, BASE, BASE, size, size, PF_R | PF_X, 4096];
    let words = header.into_iter().chain(segment).flat_map(u32::to_le_bytes);
    b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".iter().copied().chain(words).chain(*code).collect()
}
