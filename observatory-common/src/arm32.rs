//! Makes a 32-bit Arm program out of a list of syscalls. Unlike x86, Arm lets no 64-bit process make them.

/// A call's six arguments, and then its number. The program puts each result in place of the first.
pub type Call = [u32; 7];

/// Where the calls start, in bytes from the start of the file.
pub const CALLS_OFFSET: u32 = 4 * START_WORDS;
const START_WORDS: u32 = 26;

/// The start of an executable that is loaded whole, and writable, at `base`. The calls must follow, and the
/// last of them must end the process. Any data that they point to may come after them.
pub const fn start(base: u32, file_bytes: u32) -> [u32; START_WORDS as usize] {
    const HEADER_BYTES: u32 = 52;
    const SEGMENT_BYTES: u32 = 32;
    const EXECUTABLE_FOR_ARM: u32 = 2 | 40 << 16;
    const EABI_5: u32 = 5 << 24;
    const LOAD: u32 = 1;
    const READ_WRITE_RUN: u32 = 7;
    let entry = base + HEADER_BYTES + SEGMENT_BYTES;
    #[rustfmt::skip]
    let words = [
        u32::from_le_bytes(*b"\x7fELF"), 0x01_0101, 0, 0,
        EXECUTABLE_FOR_ARM, 1, entry, HEADER_BYTES, 0, EABI_5, HEADER_BYTES | SEGMENT_BYTES << 16, 1, 0,
        LOAD, 0, base, base, file_bytes, file_bytes, READ_WRITE_RUN, 4096,
        0xe28f_800c, //    adr r8, calls
        0xe898_00bf, // 1: ldm r8, {r0-r5, r7}
        0xef00_0000, //    svc 0
        0xe488_001c, //    str r0, [r8], #28
        0xeaff_fffb, //    b 1b
    ];
    words
}
