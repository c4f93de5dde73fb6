//! Host: moves one instruction to new code, and leaves a branch in its place.

use std::ops::Range;

use iced_x86::{Code, Instruction, Register};

use super::assembler::{Assembler, INT3, NOP, rel32};
use super::branch::{self, CALL, JMP, JMP_SHORT};
use super::original::Original;
use super::sanitise::{Flow, sanitise};
use super::view::offsets;
use super::{Patch, Role};
use crate::arch::SyscallSite;

/// The length of a near jump or call.
pub(super) const NEAR: usize = 5;
pub(super) const SHORT: usize = 2;

/// Emits the detour for an instruction of at least [`NEAR`] bytes, and returns its patch.
pub(super) fn near(code: &mut Assembler, original: &Original<'_>, role: Role) -> Option<Patch> {
    let instruction = &original.instruction;
    let start = code.here();
    let spare = original.bytes.len().checked_sub(NEAR)?;
    let head =
        if instruction.is_call_near() || instruction.is_jmp_near() || instruction.is_jcc_near() {
            branch::leave(code, instruction.near_branch_target())?;
            original.bytes[..=spare].to_vec()
        } else if instruction.code() == Code::Call_rm64 && !may_read_return_slot(instruction) {
            // A real call that ends where the old one did keeps the unwinder's tables true.
            onward(code, original)?;
            [vec![NOP; spare], vec![CALL]].concat()
        } else {
            body(code, original, role)?;
            return Some(padded(jump(instruction.ip(), start)?, original));
        };
    let bytes = [&head[..], &rel32(instruction.next_ip(), start)?].concat();
    Some(Patch { address: instruction.ip(), bytes })
}

/// Emits the detour for an instruction that only has room for a short jump. That goes to a
/// near jump at `hop`. Returns the patches for both.
pub(super) fn short(
    code: &mut Assembler,
    original: &Original<'_>,
    role: Role,
    hop: u64,
) -> Option<[Patch; 2]> {
    let patches = by_way_of(hop, original, code.here())?;
    body(code, original, role).and(Some(patches))
}

fn by_way_of(hop: u64, original: &Original<'_>, target: u64) -> Option<[Patch; 2]> {
    let address = original.instruction.ip();
    let distance: i8 = (hop.wrapping_sub(address + SHORT as u64) as i64).try_into().ok()?;
    let onward = jump(hop, target)?;
    Some([onward, padded(Patch { address, bytes: vec![JMP_SHORT, distance as u8] }, original)])
}

/// Emits the detour for an instruction of the host's that has no room for any jump, and
/// returns the invalid opcode that stands in for it.
pub(super) fn trap(code: &mut Assembler, original: &Original<'_>, role: Role) -> Option<Patch> {
    body(code, original, role)?;
    Some(padded(Patch { address: original.instruction.ip(), bytes: vec![0x06] }, original))
}

/// Fills what `patch` leaves of the instruction with `int3`.
pub(super) fn padded(mut patch: Patch, original: &Original<'_>) -> Patch {
    patch.bytes.resize(original.bytes.len(), INT3);
    patch
}

fn jump(address: u64, target: u64) -> Option<Patch> {
    let distance = rel32(address.wrapping_add(NEAR as u64), target)?;
    Some(Patch { address, bytes: [&[JMP][..], &distance].concat() })
}

fn body(code: &mut Assembler, original: &Original<'_>, role: Role) -> Option<()> {
    match sanitise(code, original, role)? {
        Flow::Continues => branch::leave(code, original.instruction.next_ip()),
        Flow::Ends => Some(()),
    }
}

/// Jumps to the target of an indirect call, once the return address is pushed.
fn onward(code: &mut Assembler, original: &Original<'_>) -> Option<()> {
    let instruction = &original.instruction;
    // Calls through the GOT are common, and a plain jump keeps their returns predicted.
    if instruction.memory_base() == Register::RIP && !instruction.has_segment_prefix() {
        let slot = instruction.memory_displacement64();
        if code.put_aimed(&[0xFF, 0x25, 0, 0, 0, 0], 2, slot).is_some() {
            return Some(());
        }
    }
    branch::indirect(code, instruction, 8)
}

/// Whether a call's target is in the red zone, where the return address overwrites it.
fn may_read_return_slot(instruction: &Instruction) -> bool {
    instruction.memory_base().full_register() == Register::RSP
        && (instruction.memory_index() != Register::None
            || (-15..0).contains(&(instruction.memory_displacement64() as i32)))
}

/// Emits a copy of `syscall_site` that ends in `onward` in place of the `syscall`, with the address
/// after that in rcx. Returns the patches that lead there, by way of `hop` if there is one. The
/// `syscall` itself stays.
pub(super) fn patched_call(
    code: &mut Assembler,
    syscall_site: &SyscallSite,
    onward: &[u8],
    hop: Option<u64>,
) -> Option<Vec<Patch>> {
    let Range { start, end } = syscall_site.instructions;
    let decode = |address: u64| -> Option<Original<'_>> {
        Original::decode(
            &syscall_site.window.bytes[offsets(&syscall_site.window, &(address..end))?],
            address,
        )
    };
    let first = decode(start)?;
    let patches = match hop {
        None if first.bytes.len() >= NEAR => vec![padded(jump(start, code.here())?, &first)],
        Some(hop) if first.bytes.len() >= SHORT => by_way_of(hop, &first, code.here())?.into(),
        _ => return None,
    };
    let mut address = start;
    while address < end {
        let original = decode(address)?;
        (sanitise(code, &original, Role::Domain)? == Flow::Continues).then_some(())?;
        address = original.instruction.next_ip();
    }
    code.put_aimed(&[0x48, 0x8D, 0x0D, 0, 0, 0, 0], 3, end + 2)?;
    code.put(onward).and(Some(patches))
}
