//! Host: finds `syscall` instructions, and tells which of them can be patched to jump to the gate.

#![forbid(unsafe_code)]

use std::io::BufRead;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Register};

use crate::site::{SyscallSite, Window};

/// The length of a near jump.
pub const JUMP_LENGTH: u64 = 5;
pub const SYSCALL_LENGTH: u64 = 2;

/// The offset after each `syscall` pattern that ends beyond `skip`, and may be wanted.
pub fn syscall_candidates(code: &[u8], skip: usize, wanted: impl Fn(u32) -> bool) -> Vec<usize> {
    let (mut found, mut rest) = (Vec::new(), &code[skip..]);
    // This is the standard library's optimised search, also in a debug build.
    while rest.skip_until(0x05).is_ok_and(|length| length > 0) {
        let end = code.len() - rest.len();
        let is_candidate = match code[..end] {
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

/// Whether control falls through all of `syscall_site`, the `syscall` after it may have a `wanted`
/// number, and the gate keeps every register that `function`, which lies at `address`, uses.
pub fn can_patch(
    function: &[u8],
    address: u64,
    syscall_site: Range<u64>,
    wanted: impl Fn(u32) -> bool,
) -> bool {
    let mut number = None;
    for instruction in Decoder::with_ip(64, function, address, DecoderOptions::NONE) {
        let falls_through = matches!(
            instruction.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        );
        if uses_wide_state(&instruction)
            || syscall_site.contains(&instruction.ip()) && !falls_through
        {
            return false;
        }
        if instruction.ip() < syscall_site.end
            && instruction.op0_register().full_register() == Register::RAX
        {
            let is_constant = instruction.code() == iced_x86::Code::Mov_r32_imm32;
            number = is_constant.then(|| instruction.immediate32());
        }
    }
    number.is_none_or(wanted)
}

/// Whether the one instruction in `bytes` always goes on to the next, and names no address of its object.
pub fn is_self_contained(bytes: &[u8]) -> bool {
    let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    instruction.flow_control() == FlowControl::Next && !instruction.is_ip_rel_memory_operand()
}

/// The kernel keeps every register across a system call, but libc's way through the gate keeps no x87, MMX, AVX or
/// AVX-512 register.
fn uses_wide_state(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).map(|operand| instruction.op_register(operand)).any(|register| {
        (Register::XMM16..=Register::K7).contains(&register) || register.is_st() || register.is_mm()
    })
}

impl SyscallSite {
    /// The site among `bytes`, which are those of its window as they are now. `None` if other patches
    /// have changed its instructions.
    pub fn among(&self, bytes: &[u8]) -> Option<SyscallSite> {
        let window = Window { address: self.window.address, bytes: bytes.to_vec() };
        let is_same = |range: &Range<u64>| window.get(range) == self.window.get(range);
        // A jump may end in bytes that are like those of the padding.
        let unused = |padding: &Range<u64>| {
            let last_changed = padding.clone().rfind(|&at| !is_same(&(at..at + 1)));
            last_changed.map_or(padding.start, |at| at + JUMP_LENGTH)..padding.end
        };
        let (instructions, padding) =
            (self.instructions.clone(), self.padding.iter().map(unused).collect());
        is_same(&(instructions.start..instructions.end + SYSCALL_LENGTH)).then_some(SyscallSite {
            instructions,
            padding,
            window,
        })
    }
}
