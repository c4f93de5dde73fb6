//! Host: describes a stopped thread's frames, so that a profiler can be shown a stack like its own.

use gimli::{CfaRule, RegisterRule, UnwindContext};
use sdrad_sys::SampleFrame;

use super::Capture;
use super::code::Code;
use super::unwind::Walk;
use crate::arch::{DWARF_FP, DWARF_IP, DWARF_LINK, DWARF_SP};
use crate::os::objects::Object;

impl Capture {
    /// Its frames, innermost first. One is `None` if its file has no plain rules for it.
    pub fn sample(&self) -> Vec<Option<(&Object, SampleFrame)>> {
        let (mut code, mut context) = (Code::new(self), Box::default());
        let mut walk = Walk::new(&mut code);
        let mut addresses = walk.by_ref().collect::<Vec<_>>();
        // An unwinder would stop at the outermost frame, and miss the host's.
        addresses.truncate(addresses.len().saturating_sub(walk.complete.into()));
        let describe = |address: usize| {
            Some((self.object_at(address)?, frame_at(&mut code, &mut context, address)?))
        };
        addresses.into_iter().map(describe).collect()
    }
}

fn frame_at(
    code: &mut Code<'_>,
    context: &mut UnwindContext<usize>,
    address: usize,
) -> Option<SampleFrame> {
    let module = code.module(address)?;
    let (offset, (frames, bases)) = (module.offset(address), module.tables.eh_frame());
    let entry = module.tables.entry(offset).filter(|it| !it.is_signal_trampoline())?;
    let row = entry.unwind_info_for_address(&frames, bases, context, offset).ok()?;
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
    let base = Some(usize::from(register.0)).filter(|it| [DWARF_SP, DWARF_FP].contains(it))?;
    let size = usize::try_from(offset).ok()?;
    let mut frame =
        SampleFrame { address, size, uses_fp: base == DWARF_FP, ..SampleFrame::default() };
    for (register, rule) in row.registers() {
        // Any other rule would have the profiler follow a value that the sample does not hold.
        let RegisterRule::Offset(offset) = *rule else { return None };
        let depth = usize::try_from(offset.checked_neg()?).ok()?;
        match usize::from(register.0) {
            it if it == DWARF_LINK.unwrap_or(DWARF_IP) => frame.saved_return = depth,
            DWARF_FP => frame.saved_fp = depth,
            DWARF_SP => return None,
            _ => {}
        }
    }
    (frame.saved_return != 0 || DWARF_LINK.is_some()).then_some(frame)
}
