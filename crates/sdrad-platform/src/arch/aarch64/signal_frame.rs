//! Host: the frame on which a domain's signal handler runs, laid out as the kernel would.

use sdrad_sys::REGISTERS;
use sdrad_sys::layout::{
    FLOATS_MAGIC, FLOATS_SIZE, FRAME_MASK, FRAME_RECORDS, FRAME_REGS, FRAME_SIZE, FRAME_STACK,
    FRAME_UCONTEXT, LINUX_SA_RESTORER,
};

use super::registers::{FP, LINK, PC, SP, STATE};
use crate::arch::{HandlerCall, Registers};

/// After the kernel's frame come a frame record, the restorer, and a word that aligns the stack.
const RESTORER: usize = FRAME_SIZE + 16;
const SIZE: usize = RESTORER + 16;

/// The bits of PSTATE that a handler may change: the flags, and the kind of the last branch.
const CHANGEABLE: usize = 0xf000_0000 | BRANCH_TYPE;
const BRANCH_TYPE: usize = 0b11 << 10;

/// The frame of a handler that has not returned yet.
#[derive(Clone)]
pub struct SignalFrame {
    pub address: usize,
    pub interrupted: Registers,
}

impl SignalFrame {
    /// Where a handler with these flags returns, in the instance that has this `shift`.
    pub fn restorer(flags: usize, given: usize, shift: usize) -> usize {
        let usual = (sdrad_sys::sdrad_instance_restorer as *const ()).addr().wrapping_add(shift);
        if flags & LINUX_SA_RESTORER as usize != 0 { given } else { usual }
    }

    /// The address of a word that holds that.
    pub fn restorer_at(&self) -> usize {
        self.address + RESTORER
    }

    /// Writes the frame for `call` by `write`.
    pub fn write<E>(
        registers: &Registers,
        call: &HandlerCall,
        write: impl Fn(usize, &[u8]) -> Result<(), E>,
    ) -> Result<SignalFrame, E> {
        let address = call.top.unwrap_or(registers.sp()).wrapping_sub(SIZE) & !15;
        let (mut frame, regs) = (vec![0; SIZE], &registers.raw.regs);
        let parts: [(usize, &[usize]); 6] = [
            (0, &call.info),
            (FRAME_STACK, &call.stack),
            (FRAME_MASK, &[call.mask as usize]),
            (FRAME_REGS, regs),
            (FRAME_RECORDS, &[FLOATS_MAGIC as usize | FLOATS_SIZE << 32]),
            (FRAME_SIZE, &[regs[FP], regs[LINK], call.restorer]),
        ];
        for (offset, words) in parts {
            let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
            frame[offset..].iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = byte);
        }
        if let Some(floats) = registers.raw.records.get(..FLOATS_SIZE) {
            frame[FRAME_RECORDS..][..FLOATS_SIZE].copy_from_slice(floats);
        }
        write(address, &frame).map(|()| SignalFrame { address, interrupted: registers.clone() })
    }

    /// Makes the thread go on in the handler. It keeps its rounding mode, and leaves any streaming mode.
    pub fn enter(&self, registers: &mut Registers, call: &HandlerCall) {
        let regs = &mut registers.raw.regs;
        regs[..3].copy_from_slice(&[
            call.info[0] as u32 as usize,
            self.address,
            self.address + FRAME_UCONTEXT,
        ]);
        (regs[FP], regs[LINK]) = (self.address + FRAME_SIZE, call.restorer);
        (regs[SP], regs[PC], regs[STATE]) =
            (self.address, call.handler, regs[STATE] & !BRANCH_TYPE);
        registers.raw.records.truncate(FLOATS_SIZE);
    }

    /// Whether a thread that is at `sigreturn` returns from this frame.
    pub fn is_returning(&self, registers: &Registers) -> bool {
        registers.sp() == self.address
    }

    /// The registers and the mask to go on with. The general registers come from the frame, which
    /// the handler may have changed.
    pub fn read<E>(
        &self,
        registers: &Registers,
        read: impl Fn(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<(Registers, u64), E> {
        let (mut mask, mut saved) = ([0; 8], [[0; 8]; REGISTERS]);
        read(self.address + FRAME_MASK, &mut mask)?;
        read(self.address + FRAME_REGS, saved.as_flattened_mut())?;
        let mut next = self.interrupted.clone();
        let (raw, kept) = (&mut next.raw, self.interrupted.raw.regs[STATE] & !CHANGEABLE);
        raw.regs = saved.map(usize::from_ne_bytes);
        raw.regs[STATE] = raw.regs[STATE] & CHANGEABLE | kept;
        (raw.first_argument, raw.thread_pointer) = (raw.regs[0], registers.thread_pointer());
        Ok((next, u64::from_ne_bytes(mask)))
    }
}
