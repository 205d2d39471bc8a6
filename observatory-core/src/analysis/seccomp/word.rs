//! 32-bit arithmetic on words whose bits are functions of the call.

use std::array::from_fn;

use linux_raw_sys::ptrace::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_ERRNO};

use super::{
    builder::{Builder, Work},
    diagram::{FALSE, Id, Slot, TRUE},
    program::{Arithmetic, Test},
    verdict::Return,
};

/// Lowest bit first.
pub(super) type Word = [Id; 32];

pub(super) fn constant(value: u32) -> Word {
    from_fn(|bit| Id(value >> bit & 1))
}

/// The word at an offset in `struct seccomp_data`.
pub(super) fn input(builder: &mut Builder, offset: u32) -> Word {
    let slot = match (offset / 8 % 8) as u8 {
        0 => Slot::SYSCALL,
        1 => Slot::ADDRESS,
        later => Slot::argument(later - 2),
    };
    let mut word = constant(0);
    for (bit, position) in word.iter_mut().zip(offset % 8 * 8..) {
        *bit = builder.node(slot.bit(position), FALSE, TRUE);
    }
    word
}

/// A division by zero gives any word: the filter ends before it is used.
pub(super) fn compute(
    builder: &mut Builder,
    a: Word,
    arithmetic: Arithmetic,
    b: Word,
) -> Work<Word> {
    match arithmetic {
        Arithmetic::And => each_bit(|bit| builder.and(a[bit], b[bit])),
        Arithmetic::Or => each_bit(|bit| builder.or(a[bit], b[bit])),
        Arithmetic::Xor => each_bit(|bit| builder.xor(a[bit], b[bit])),
        Arithmetic::Add => add(builder, a, b, FALSE),
        Arithmetic::Sub => subtract(builder, a, b),
        Arithmetic::Mul => {
            (0..32).filter(|&bit| b[bit] != FALSE).try_fold(constant(0), |sum, bit| {
                let term = choose(builder, b[bit], shift_left(a, bit), constant(0))?;
                add(builder, sum, term, FALSE)
            })
        }
        Arithmetic::Div => divide(builder, a, b),
        Arithmetic::ShiftLeft => shift(builder, a, b, shift_left),
        Arithmetic::ShiftRight => shift(builder, a, b, shift_right),
    }
}

pub(super) fn test(builder: &mut Builder, a: Word, test: Test, b: Word) -> Work<Id> {
    // The answers when A's bit is the greater, when it is the lesser, and when all bits are equal.
    let (greater, lesser, equal) = match test {
        Test::Equal => (FALSE, FALSE, TRUE),
        Test::Greater => (TRUE, FALSE, FALSE),
        Test::AtLeast => (TRUE, FALSE, TRUE),
        Test::AnyBit => {
            return (0..32).try_fold(FALSE, |any, bit| {
                let both = builder.and(a[bit], b[bit])?;
                builder.or(both, any)
            });
        }
    };
    (0..32).try_fold(equal, |lower, bit| {
        let (if_set, if_clear) = match b[bit] {
            TRUE => (lower, lesser),
            FALSE => (greater, lower),
            b => (builder.choose(b, lower, greater)?, builder.choose(b, lesser, lower)?),
        };
        builder.choose(a[bit], if_set, if_clear)
    })
}

/// The diagram of a filter that returns this word.
pub(super) fn result(builder: &mut Builder, word: &Word) -> Work<Id> {
    fn below(builder: &mut Builder, word: &Word, bits: usize, value: u32) -> Work<Id> {
        builder.spend(1)?;
        let only_data_is_left = bits <= SECCOMP_RET_ACTION_FULL.trailing_zeros() as usize;
        if bits == 0 || only_data_is_left && value & SECCOMP_RET_ACTION_FULL != SECCOMP_RET_ERRNO {
            return Ok(builder.leaf(Return::new(value)));
        }
        let bit = bits - 1;
        if matches!(word[bit], TRUE | FALSE) {
            return below(builder, word, bit, value | word[bit].0 << bit);
        }
        let clear = below(builder, word, bit, value)?;
        let set = below(builder, word, bit, value | 1 << bit)?;
        builder.choose(word[bit], set, clear)
    }
    below(builder, word, 32, 0)
}

fn each_bit(mut make: impl FnMut(usize) -> Work<Id>) -> Work<Word> {
    let mut word = [FALSE; 32];
    for (position, bit) in word.iter_mut().enumerate() {
        *bit = make(position)?;
    }
    Ok(word)
}

fn choose(builder: &mut Builder, test: Id, yes: Word, no: Word) -> Work<Word> {
    each_bit(|bit| builder.choose(test, yes[bit], no[bit]))
}

fn add(builder: &mut Builder, a: Word, b: Word, mut carry: Id) -> Work<Word> {
    each_bit(|bit| {
        let differ = builder.xor(a[bit], b[bit])?;
        let sum = builder.xor(differ, carry)?;
        carry = builder.choose(differ, carry, a[bit])?;
        Ok(sum)
    })
}

fn subtract(builder: &mut Builder, a: Word, b: Word) -> Work<Word> {
    let complement = each_bit(|bit| builder.not(b[bit]))?;
    add(builder, a, complement, TRUE)
}

/// Long division. The remainder never exceeds the bits of `a` taken so far, so it cannot overflow.
fn divide(builder: &mut Builder, a: Word, b: Word) -> Work<Word> {
    let (mut quotient, mut remainder) = (constant(0), constant(0));
    for bit in (0..32).rev() {
        remainder = shift_left(remainder, 1);
        remainder[0] = a[bit];
        quotient[bit] = test(builder, remainder, Test::AtLeast, b)?;
        let reduced = subtract(builder, remainder, b)?;
        remainder = choose(builder, quotient[bit], reduced, remainder)?;
    }
    Ok(quotient)
}

/// Only the lowest five bits of the distance count, as in the kernel.
fn shift(
    builder: &mut Builder,
    a: Word,
    distance: Word,
    by: fn(Word, usize) -> Word,
) -> Work<Word> {
    (0..5).try_fold(a, |word, bit| choose(builder, distance[bit], by(word, 1 << bit), word))
}

fn shift_left(word: Word, distance: usize) -> Word {
    from_fn(|bit| bit.checked_sub(distance).map_or(FALSE, |from| word[from]))
}

fn shift_right(word: Word, distance: usize) -> Word {
    from_fn(|bit| word.get(bit + distance).copied().unwrap_or(FALSE))
}
