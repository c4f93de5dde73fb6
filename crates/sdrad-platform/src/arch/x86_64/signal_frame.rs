//! Host: the frame on which a domain's signal handler runs, laid out as the kernel would.

use libc::{REG_EFL, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP};
use sdrad_base::arch::RED_ZONE;

use super::registers::{LEGACY_SIZE, as_bytes, as_bytes_mut};
use crate::arch::{HandlerCall, Registers};

const DIRECTION_FLAG: usize = 0x400;

// The kernel's `rt_sigframe`, as indices of words, with the FXSAVE area after it.
const STACK: usize = 3;
const REGISTERS: usize = 6;
const FLOATS_POINTER: usize = 29;
const MASK: usize = 38;
const INFO: usize = 39;
const FLOATS: usize = 57;

/// The frame of a handler that has not returned yet.
#[derive(Clone)]
pub struct SignalFrame {
    pub address: usize,
    pub interrupted: Registers,
}

impl SignalFrame {
    /// Where a handler with these flags returns, in the instance that has this `shift`.
    pub fn restorer(_flags: usize, given: usize, _shift: usize) -> usize {
        given
    }

    /// The address of the word that holds that.
    pub fn restorer_at(&self) -> usize {
        self.address
    }

    /// Writes the frame for `call` by `write`.
    pub fn write<E>(
        registers: &Registers,
        call: &HandlerCall,
        write: impl Fn(usize, &[u8]) -> Result<(), E>,
    ) -> Result<SignalFrame, E> {
        let top = call.top.unwrap_or(registers.sp().wrapping_sub(RED_ZONE));
        let floats = top.wrapping_sub(LEGACY_SIZE) & !63;
        let address = floats.wrapping_sub(8 * FLOATS);
        let mut words = [0_usize; FLOATS];
        (words[0], words[FLOATS_POINTER], words[MASK]) =
            (call.restorer, floats, call.mask as usize);
        words[STACK..][..3].copy_from_slice(&call.stack);
        words[INFO..][..6].copy_from_slice(&call.info);
        write(address, as_bytes(&words))?;
        write(address + 8 * REGISTERS, as_bytes(&registers.raw.regs))?;
        write(floats, &registers.floats()[..LEGACY_SIZE])?;
        Ok(SignalFrame { address, interrupted: registers.clone() })
    }

    /// Makes the thread go on in the handler.
    pub fn enter(&self, registers: &mut Registers, call: &HandlerCall) {
        for (register, value) in [
            (REG_RIP, call.handler),
            (REG_RSP, self.address),
            (REG_RAX, 0),
            (REG_RDI, call.info[0] as u32 as usize),
            (REG_RSI, self.address + 8 * INFO),
            (REG_RDX, self.address + 8),
            (REG_EFL, registers.get(REG_EFL) & !DIRECTION_FLAG),
        ] {
            registers.set(register, value);
        }
        registers.clear_floats();
    }

    /// Whether a thread that is at `sigreturn` returns from this frame.
    pub fn is_returning(&self, registers: &Registers) -> bool {
        registers.sp().wrapping_sub(8) == self.address
    }

    /// The registers and the mask to go on with. The general registers come from the frame, which
    /// the handler may have changed. The rest, and with it PKRU, never comes from the domain.
    pub fn read<E>(
        &self,
        registers: &Registers,
        read: impl Fn(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<(Registers, u64), E> {
        let mut mask = [0; 8];
        read(self.address + 8 * MASK, &mut mask)?;
        let mut next = registers.clone();
        read(self.address + 8 * REGISTERS, as_bytes_mut(&mut next.raw.regs[..=REG_EFL as usize]))?;
        next.copy_floats(&self.interrupted);
        Ok((next, u64::from_ne_bytes(mask)))
    }
}
