//! Reads function entries from one CPU's trace, in the ring buffer's own binary form. The text form
//! is about a hundred times slower.

use std::io::{self, Read};

use crate::arch::page_bytes;

/// A page starts with a timestamp and a length, whose upper bits are flags.
const HEADER_BYTES: usize = 16;
const LENGTH_MASK: usize = (1 << 27) - 1;

/// A record starts with 5 bits of kind and 27 of time. Lower kinds are a length, in words.
const LONG: u32 = 0;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
const TIME_STAMP: u32 = 31;
const DELTA_BITS: u32 = 27;

const FUNCTION_EVENT: u32 = 1;
const ENTRY_BYTES: usize = 24;
/// The flags for a hard interrupt, a soft one and an NMI.
const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;

/// A task entered a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FunctionCall {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub tid: u32,
    pub function: u64,
    /// Where the function will return to.
    pub caller: u64,
}

pub(crate) struct Trace<R> {
    pipe: R,
    page: Box<[u8]>,
    /// The part of `page` that has not been read.
    at: usize,
    end: usize,
    time: u64,
    /// The oldest entry that has not been taken, if there was one at the last [`advance`](Self::advance).
    pub next: Option<FunctionCall>,
}

impl<R: Read> Trace<R> {
    pub(crate) fn new(pipe: R) -> Self {
        Self {
            pipe,
            page: vec![0; page_bytes() as usize].into(),
            at: 0,
            end: 0,
            time: 0,
            next: None,
        }
    }

    /// Moves on to the next entry that was not made by an interrupt.
    pub(crate) fn advance(&mut self) -> io::Result<()> {
        self.next = None;
        while self.next.is_none() && (self.at + 8 <= self.end || self.turn_page()?) {
            if self.at + 8 <= self.end {
                self.next = self.record();
            }
        }
        Ok(())
    }

    fn turn_page(&mut self) -> io::Result<bool> {
        let length = loop {
            match self.pipe.read(&mut self.page[..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break 0,
                result => break result?,
            }
        };
        (self.time, self.at) = (self.u64_at(0), HEADER_BYTES);
        self.end = length.min(HEADER_BYTES + (self.u32_at(8) as usize & LENGTH_MASK));
        Ok(length > 0)
    }

    fn record(&mut self) -> Option<FunctionCall> {
        let (start, header) = (self.at, self.u32_at(self.at));
        let (kind, delta, word) = (header & 31, u64::from(header >> 5), self.u32_at(start + 4));
        let (payload, length) = match kind {
            TIME_EXTEND | TIME_STAMP => {
                let since = if kind == TIME_EXTEND { self.time } else { 0 };
                self.time = since + (u64::from(word) << DELTA_BITS) + delta;
                self.at += 8;
                return None;
            }
            PADDING => {
                self.at = if delta == 0 { self.end } else { start + 4 + word as usize };
                return None;
            }
            LONG => (start + 8, (word as usize).saturating_sub(4)),
            words => (start + 4, words as usize * 4),
        };
        self.time += delta;
        self.at = payload + length;
        let is_wanted = length >= ENTRY_BYTES
            && self.at <= self.end
            && self.u32_at(payload) & 0xffff == FUNCTION_EVENT
            && self.page[payload + 2] & IN_INTERRUPT == 0;
        is_wanted.then(|| FunctionCall {
            time: self.time,
            tid: self.u32_at(payload + 4),
            function: self.u64_at(payload + 8),
            caller: self.u64_at(payload + 16),
        })
    }

    fn u32_at(&self, at: usize) -> u32 {
        u32::from_ne_bytes([self.page[at], self.page[at + 1], self.page[at + 2], self.page[at + 3]])
    }

    fn u64_at(&self, at: usize) -> u64 {
        u64::from(self.u32_at(at)) | u64::from(self.u32_at(at + 4)) << 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(delta: u32, flags: u32, function: u32) -> Vec<u32> {
        vec![6 | delta << 5, FUNCTION_EVENT | flags << 16, 42, function, 0, 7, 0]
    }

    fn page(time: u32, records: &[Vec<u32>]) -> Vec<u8> {
        let words = records.concat();
        let missed_events = 1 << 31;
        let header = [time, 0, u32::try_from(words.len() * 4).unwrap() | missed_events, !0];
        let mut bytes: Vec<_> = header.iter().chain(&words).flat_map(|w| w.to_ne_bytes()).collect();
        bytes.resize(page_bytes() as usize, 0xff);
        bytes
    }

    #[test]
    fn keeps_time_across_every_kind_of_record_and_leaves_interrupts_out() {
        let first = [
            entry(5, 0, 1),
            entry(5, 0x08, 2),
            vec![TIME_EXTEND | 3 << 5, 1],
            vec![PADDING | 1 << 5, 8, 0],
            entry(0, 0, 3),
            vec![TIME_STAMP | 9 << 5, 2],
            entry(1, 0x01, 4),
        ];
        let bytes = [page(100, &first), page(0, &[]), page(1 << 30, &[entry(2, 0, 5)])].concat();
        let mut trace = Trace::new(&bytes[..]);
        let read = std::iter::from_fn(|| {
            trace.advance().unwrap();
            trace.next.map(|entry| (entry.function, entry.time))
        });
        let expected = [(1, 105), (3, 113 + (1 << 27)), (4, 10 + (2 << 27)), (5, 2 + (1 << 30))];
        assert_eq!(read.collect::<Vec<_>>(), expected);
    }
}
