//! Host: finds the system calls of a library that can be patched to jump to the gate.

use super::classify::Classifier;
use super::function_index::FunctionIndex;
use super::image::Image;
use crate::arch::{
    JUMP_LENGTH, LONGEST, SYSCALL_LENGTH, SyscallSite, Window, can_patch, is_self_contained,
    syscall_candidates,
};
use crate::elf::{Elf, Error, Source};

const CHUNK: u64 = 64 << 10;
const MAX_INSTRUCTIONS: usize = 8;

/// Lists the `syscall`s of a file that can be patched, except those whose number is a
/// constant that is not `wanted`. Only functions with unwind tables count.
pub fn system_calls(
    source: Source<'_>,
    wanted: impl Fn(u32) -> bool,
) -> Result<Vec<SyscallSite>, Error> {
    let elf = Elf::open(source)?;
    let image = Image::new(&elf)?;
    let mut functions = FunctionIndex::new(&elf, &image);
    let mut found = Vec::new();
    for (offsets, start) in &image.segments {
        let end = start + (offsets.end - offsets.start);
        for chunk in (*start..end).step_by(CHUNK as usize) {
            let from = chunk.saturating_sub(LONGEST as u64).max(*start);
            let code = image.read(&(from..end.min(chunk + CHUNK)))?;
            for after in syscall_candidates(&code, (chunk - from) as usize, &wanted) {
                found.extend(syscall_site(
                    &mut functions,
                    from + after as u64 - SYSCALL_LENGTH,
                    &wanted,
                ));
            }
        }
    }
    Ok(found)
}

/// The ways to patch the `syscall` that ends at `end`, whatever its function does. The shortest is first.
pub fn ways_to_patch(source: Source<'_>, end: u64) -> Result<Vec<SyscallSite>, Error> {
    let elf = Elf::open(source)?;
    let image = Image::new(&elf)?;
    let mut classifier = Classifier::new(FunctionIndex::new(&elf, &image));
    let call = end.saturating_sub(SYSCALL_LENGTH)..end;
    if !image.holds(&call) || classifier.functions.instruction(call.start) != Some(call.clone()) {
        return Ok(Vec::new());
    }
    let window = classifier.window(&call)?;
    let padding = classifier.padding(call.start, &window.addresses());
    let before = |&start: &u64| {
        let before = classifier.functions.instruction(start.checked_sub(1)?)?;
        (before.end == start && is_self_contained(window.get(&before)?)).then_some(before.start)
    };
    let starts: Vec<u64> =
        std::iter::successors(Some(call.start), before).skip(1).take(MAX_INSTRUCTIONS).collect();
    let site = |start: u64| SyscallSite {
        instructions: start..call.start,
        padding: padding.clone(),
        window: window.clone(),
    };
    Ok(starts.into_iter().map(site).collect())
}

fn syscall_site(
    functions: &mut FunctionIndex<'_>,
    call: u64,
    wanted: impl Fn(u32) -> bool,
) -> Option<SyscallSite> {
    let function = functions.around(call, false).0.filter(|it| call < it.addresses.end)?;
    let body = functions.function(&function, false)?;
    body.instruction(call).filter(|it| *it == (call..call + SYSCALL_LENGTH))?;
    let mut start = call;
    (0..MAX_INSTRUCTIONS)
        .find_map(|_| {
            let Some(before) = body.instruction(start - 1) else {
                return Some(false);
            };
            start = before.start;
            (before.end - before.start >= JUMP_LENGTH).then_some(true)
        })?
        .then_some(())?;

    let bytes = functions.image.read(&function.addresses).ok()?;
    can_patch(&bytes, function.addresses.start, start..call, wanted).then_some(())?;
    let extent = functions.image.extent(call)?;
    let around = start.saturating_sub(LONGEST as u64).max(extent.start)
        ..(call + SYSCALL_LENGTH + LONGEST as u64).min(extent.end);
    let window = Window { address: around.start, bytes: functions.image.read(&around).ok()? };
    Some(SyscallSite { instructions: start..call, padding: Vec::new(), window })
}
