//! Any stack is analysed without a panic, and each verdict is that of a plain interpreter.

use observatory_core::{
    analysis::seccomp::{Call, Ceiling, Verdict},
    model::{Abi, Action, Arch, FilterStack, Instruction},
};

/// An opcode that seccomp lacks. It separates the filters of a stack.
const SEPARATOR: u8 = 0xff;
const RETURN_ALLOW: Instruction = Instruction { code: 0x06, jt: 0, jf: 0, k: 0x7fff_0000 };

pub fn check(bytes: &[u8]) {
    let encoded: &[[u8; 7]] = bytes.as_chunks().0;
    let stack = FilterStack::from_iter(encoded.split(|insn| insn[0] == SEPARATOR).map(filter));
    let ceiling = Ceiling::analyse(&stack, Arch::X86_64);
    if !stack.0.iter().all(|code| Instruction::are_well_formed(code)) {
        assert!(!ceiling.malformed().is_empty());
        return;
    }
    // The filters' own constants are the values that their tests turn on.
    let constants: Vec<u32> =
        stack.0.iter().flat_map(|code| code.iter()).map(|insn| insn.k).collect();
    for round in 0..32 {
        let mut input: [u32; 16] =
            std::array::from_fn(|word| constants[(round + word * (round / 4)) % constants.len()]);
        (input[0], input[1]) = (input[0] % (1 << 30), 0xc000_003e);
        let wide = |word: usize| u64::from(input[word + 1]) << 32 | u64::from(input[word]);
        let args = [4, 6, 8, 10, 12, 14].map(wide);
        let call = Call { abi: Abi::X86_64, number: input[0], args, address: wide(2) };
        let results = stack.0.iter().map(|code| interpret(code, &input));
        let result = results.min_by_key(|result| result.cast_signed() >> 16).unwrap();
        match ceiling.verdict(&call) {
            Verdict::Undecided => {}
            Verdict::RefusedSomehow => assert_ne!(verdict(result), Verdict::Allowed),
            exact => assert_eq!(exact, verdict(result), "{call:x?}"),
        }
    }
}

/// Keeps branches in range and adds a last return, or few inputs would be filters at all.
fn filter(encoded: &[[u8; 7]]) -> Vec<Instruction> {
    let decode = |(at, &[code, jt, jf, k @ ..]): (usize, &[u8; 7])| {
        let room = u8::try_from(encoded.len() - at).unwrap_or(u8::MAX);
        Instruction { code: code.into(), jt: jt % room, jf: jf % room, k: u32::from_le_bytes(k) }
    };
    encoded.iter().enumerate().map(decode).chain([RETURN_ALLOW]).collect()
}

fn interpret(code: &[Instruction], input: &[u32; 16]) -> u32 {
    let (mut a, mut x, mut scratch, mut next) = (0u32, 0u32, [0u32; 16], 0);
    loop {
        let Instruction { code, jt, jf, k } = code[next];
        let operand = if code & 0x08 == 0 { k } else { x };
        let skip = |holds| usize::from(if holds { jt } else { jf });
        next += 1;
        match code {
            0x00 => a = k,
            0x01 => x = k,
            0x02 => scratch[k as usize] = a,
            0x03 => scratch[k as usize] = x,
            0x20 => a = input[k as usize / 4],
            0x60 => a = scratch[k as usize],
            0x61 => x = scratch[k as usize],
            0x80 => a = 64,
            0x81 => x = 64,
            0x07 => x = a,
            0x87 => a = x,
            0x04 | 0x0c => a = a.wrapping_add(operand),
            0x14 | 0x1c => a = a.wrapping_sub(operand),
            0x24 | 0x2c => a = a.wrapping_mul(operand),
            0x3c if x == 0 => return 0,
            0x34 | 0x3c => a /= operand,
            0x44 | 0x4c => a |= operand,
            0x54 | 0x5c => a &= operand,
            0x64 | 0x6c => a = a.wrapping_shl(operand),
            0x74 | 0x7c => a = a.wrapping_shr(operand),
            0x84 => a = a.wrapping_neg(),
            0xa4 | 0xac => a ^= operand,
            0x05 => next += k as usize,
            0x15 | 0x1d => next += skip(a == operand),
            0x25 | 0x2d => next += skip(a > operand),
            0x35 | 0x3d => next += skip(a >= operand),
            0x45 | 0x4d => next += skip(a & operand != 0),
            0x06 => return k,
            0x16 => return a,
            _ => panic!("opcode {code:#x} passed as well formed"),
        }
    }
}

fn verdict(result: u32) -> Verdict {
    match result >> 16 {
        0x7fff | 0x7ffc => Verdict::Allowed,
        0x7ff0 => Verdict::Refused(Action::Trace),
        0x7fc0 => Verdict::Refused(Action::Notify),
        0x0005 => Verdict::Errno((result & 0xffff).min(4095) as u16),
        0x0003 => Verdict::Refused(Action::Trap),
        0x0000 => Verdict::Refused(Action::KillThread),
        _ => Verdict::Refused(Action::KillProcess),
    }
}
