//! Finds the system calls of a library that a jump can reach before they are made.

use std::io::BufRead;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};

use super::atlas::Atlas;
use super::elf::Elf;
use super::image::Image;
use super::unwind::Function;
use super::{Error, Source};
use crate::search::LONGEST;
use crate::site::{Approach, Window};

/// The length of a near jump.
const JUMP: u64 = 5;
const CHUNK: u64 = 64 << 10;
const MOST_INSTRUCTIONS: usize = 8;

/// Lists the approaches to the `syscall`s of a file, but for those that are plainly for a
/// number that is not `wanted`. Only functions with unwind tables count.
pub fn system_calls(
    source: Source<'_>,
    wanted: impl Fn(u32) -> bool,
) -> Result<Vec<Approach>, Error> {
    let elf: Elf<'_> = Elf::open(source)?;
    let image: Image<'_> = Image::new(&elf)?;
    let mut atlas: Atlas<'_> = Atlas::new(&elf, &image);
    let mut found: Vec<Approach> = Vec::new();
    for (offsets, start) in &image.segments {
        let end: u64 = start + (offsets.end - offsets.start);
        for chunk in (*start..end).step_by(CHUNK as usize) {
            let from: u64 = chunk.saturating_sub(LONGEST as u64).max(*start);
            let code: Vec<u8> = image.read(&(from..end.min(chunk + CHUNK)))?;
            for after in candidates(&code, (chunk - from) as usize, &wanted) {
                found.extend(approach(&mut atlas, from + after as u64 - 2, &wanted));
            }
        }
    }
    Ok(found)
}

/// The offset after each `syscall` pattern that ends beyond `skip`, and may be wanted.
fn candidates(code: &[u8], skip: usize, wanted: impl Fn(u32) -> bool) -> Vec<usize> {
    let (mut found, mut rest): (Vec<usize>, &[u8]) = (Vec::new(), &code[skip..]);
    // This is the standard library's optimised search, also in a debug build.
    while rest.skip_until(0x05).is_ok_and(|length| length > 0) {
        let end: usize = code.len() - rest.len();
        let is_candidate: bool = match code[..end] {
            [.., 0xb8, a, b, 0, 0, 0x0f, 0x05] => wanted(u32::from_le_bytes([a, b, 0, 0])),
            // The return from a signal handler, which unwinders know by its bytes.
            [.., 0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05] => false,
            [.., 0x0f, 0x05] => true,
            _ => false,
        };
        found.extend(is_candidate.then_some(end));
    }
    found
}

fn approach(atlas: &mut Atlas<'_>, call: u64, wanted: impl Fn(u32) -> bool) -> Option<Approach> {
    let function: Function = atlas.around(call, false).0.filter(|it| call < it.addresses.end)?;
    let body = atlas.function(&function, false)?;
    body.instruction(call).filter(|it| *it == (call..call + 2))?;
    let mut start: u64 = call;
    (0..MOST_INSTRUCTIONS)
        .find_map(|_| {
            let Some(before) = body.instruction(start - 1) else {
                return Some(false);
            };
            start = before.start;
            (before.end - before.start >= JUMP).then_some(true)
        })?
        .then_some(())?;

    let bytes: Vec<u8> = atlas.image.read(&function.addresses).ok()?;
    let mut number: Option<u32> = None;
    for instruction in Decoder::with_ip(64, &bytes, function.addresses.start, DecoderOptions::NONE)
    {
        let falls_through: bool = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        );
        if uses_wide_state(&instruction)
            || (start..call).contains(&instruction.ip()) && !falls_through
        {
            return None;
        }
        if instruction.ip() < call && instruction.op0_register().full_register() == Register::RAX {
            let is_constant: bool = instruction.code() == iced_x86::Code::Mov_r32_imm32;
            number = is_constant.then(|| instruction.immediate32());
        }
    }
    number.is_none_or(wanted).then_some(())?;
    let extent: Range<u64> = atlas.image.extent(call)?;
    let around: Range<u64> = start.saturating_sub(LONGEST as u64).max(extent.start)
        ..(call + 2 + LONGEST as u64).min(extent.end);
    let window: Window = Window { address: around.start, bytes: atlas.image.read(&around).ok()? };
    Some(Approach { instructions: start..call, window })
}

/// The kernel keeps every register across a system call, and the gate only those of SSE.
fn uses_wide_state(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).map(|operand| instruction.op_register(operand)).any(|register| {
        (Register::XMM16..=Register::K7).contains(&register) || register.is_st() || register.is_mm()
    })
}
