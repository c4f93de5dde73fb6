//! Host: opens a private instance to the monitor, and keeps its registers to itself.

use libc::{REG_RAX, REG_RCX, REG_RDX, REG_RIP, REG_RSP};

use super::Shared;
use super::context::RED_ZONE;
use super::task::Task;
use crate::error::{Error, ErrorKind};
use crate::memory::Refusal;
use crate::runtime::sealed::Window;

impl Shared {
    /// Lets this thread reach its memory and its threads' contexts. No code of the user's may run
    /// meanwhile, but for the allocator and the comparisons that build a result.
    #[inline]
    pub fn unseal(&self) -> Option<Window> {
        self.sealed.map(|_| Window::new(self.sealed_bits, 0))
    }

    pub fn is_private(&self) -> bool {
        self.sealed.is_some()
    }
}

impl Task {
    /// The gate passes three registers through the porch, which every domain can read. So they
    /// go on the domain's own stack, and the thread goes on at code that takes them from there.
    pub(super) fn stow_registers(&mut self) -> Result<(), Error> {
        let unstow: usize =
            (sdrad_sys::sdrad_instance_unstow as *const ()).addr().wrapping_add(self.shared.shift);
        // On the host's stack the thread is in the gate, and they are the gate's own.
        if self.context[REG_RIP] == unstow
            || !self.shared.arena.usable.contains(&self.context[REG_RSP])
        {
            return Ok(());
        }
        let mut sp: usize = self.context[REG_RSP].wrapping_sub(RED_ZONE);
        let mut memory = self.shared.memory();
        for register in [REG_RIP, REG_RDX, REG_RCX, REG_RAX] {
            sp = sp.wrapping_sub(8);
            memory.write(sp, self.context.bytes_of(register)).map_err(|refusal| match refusal {
                Refusal::Kernel(_) => {
                    Error::new(ErrorKind::StackOverflow, "domain has no stack left")
                        .help("bound the recursion, or raise `Builder::stack_size`")
                }
                _ => refusal.into(),
            })?;
            self.context[register] = 0;
        }
        (self.context[REG_RIP], self.context[REG_RSP]) = (unstow, sp);
        Ok(())
    }
}
