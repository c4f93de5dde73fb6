//! Host: tells real instructions, padding and code by their bytes.

#![forbid(unsafe_code)]

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::search::is_prefix;
use super::step::Step;
use crate::arch::{Kind, Window};

/// Whether the pattern is the opcode of `instruction`, and means there what it can mean.
pub fn is_real(
    kind: Kind,
    pattern: &Range<u64>,
    instruction: &Range<u64>,
    window: &Window,
) -> bool {
    let bytes = &window.bytes[(instruction.start - window.address) as usize..];
    let prefixes = &bytes[..(pattern.end - 3 - instruction.start) as usize];
    let mnemonic = Decoder::new(64, bytes, DecoderOptions::NONE).decode().mnemonic();
    prefixes.iter().all(|&byte| is_prefix(byte))
        && match kind {
            Kind::Wrpkru => mnemonic == Mnemonic::Wrpkru,
            Kind::Xrstor => matches!(mnemonic, Mnemonic::Xrstor | Mnemonic::Xrstor64),
            Kind::Wrgsbase => mnemonic == Mnemonic::Wrgsbase,
        }
}

/// Whether `bytes` are what an assembler or a linker puts before a function at `next`.
pub fn is_filler(bytes: &[u8], next: u64) -> bool {
    // More `nop`s than alignment explains can be a function's entry, left there for a tracer.
    let aligns = (bytes.len() as u64) < 1 << next.trailing_zeros().min(63);
    Decoder::new(64, bytes, DecoderOptions::NONE).into_iter().all(|instruction| {
        let mnemonic = instruction.mnemonic();
        mnemonic == Mnemonic::Int3 || (aligns && mnemonic == Mnemonic::Nop)
    })
}

/// Whether `bytes` hold a return or a jump to somewhere in the file, or decode to the end
/// as the middle of a long function would. They lie at `page`, in a file whose addresses
/// stop at `end`.
pub fn may_be_code(bytes: &[u8], page: u64, end: u64, holds_code: impl Fn(u64) -> bool) -> bool {
    let target = |next: usize, distance: [u8; 4]| {
        (page + next as u64).wrapping_add_signed(i32::from_le_bytes(distance).into())
    };
    let leaves = |at: usize| match bytes[at..] {
        [0xc3, ..] | [0xff, 0xe0..=0xe7, ..] => true,
        [0xe8 | 0xe9, a, b, c, d, ..] => holds_code(target(at + 5, [a, b, c, d])),
        [0xff, 0x15 | 0x25, a, b, c, d, ..] => target(at + 6, [a, b, c, d]) < end,
        _ => false,
    };
    // The page can start and end within an instruction.
    let middle = 64..(bytes.len() as u64).saturating_sub(16);
    let mut decoded = Decoder::new(64, bytes, DecoderOptions::NONE).into_iter();
    (0..bytes.len()).any(leaves)
        || !decoded
            .any(|it| middle.contains(&it.ip()) && (it.is_invalid() || Step::new(&it, false).odd))
}
