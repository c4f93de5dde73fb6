//! Host: counts the system calls that cost a signal, and has the frequent ones patched.

use std::collections::BTreeMap;

use sdrad_platform::MemoryGuard;

use crate::task::{Phase, Task};

/// A patch, and the reset that undoes it, cost about half as much as so many traps.
const FREQUENT: u32 = 100;
const MAX_PLACES: usize = 256;

/// How often a thread has trapped at each `syscall` instruction.
#[derive(Clone, Default)]
pub struct Traps(BTreeMap<usize, u32>);

impl Traps {
    /// Returns whether `place` has just become frequent.
    fn count(&mut self, place: usize) -> bool {
        if self.0.len() == MAX_PLACES {
            self.0.clear();
        }
        let count = self.0.entry(place).or_default();
        *count = count.saturating_add(1);
        *count == FREQUENT
    }
}

impl Task {
    /// Call this before answering a system call that has trapped.
    pub fn note_trap(&mut self, guard: &MemoryGuard) {
        let registers = &self.cpu.registers;
        // Unwinders know the return from a signal handler by its bytes.
        if self.instance.space().patches_running_code()
            && self.phase == Phase::Normal
            && self.state.fork.is_none()
            && registers.is_native_syscall()
            && registers.syscall_number() != libc::SYS_rt_sigreturn
            && self.state.traps.count(registers.ip())
        {
            self.instance.vm.memory(guard).patch_system_call(registers.ip());
        }
    }
}
