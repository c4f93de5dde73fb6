//! Host or domain: where the thread's stack has got to, on any system.

#![allow(unsafe_code)]

/// It reads the register where it can, since AddressSanitizer keeps locals off the stack.
#[inline]
pub fn stack_pointer() -> usize {
    cfg_select! {
        all(target_arch = "x86_64", target_pointer_width = "64", not(miri)) => {
            let pointer;
            // SAFETY: it only reads a register.
            unsafe {
                std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags))
            };
            pointer
        }
        all(target_arch = "aarch64", target_pointer_width = "64", not(miri)) => {
            let pointer;
            // SAFETY: it only reads a register.
            unsafe {
                std::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags))
            };
            pointer
        }
        _ => { std::ptr::from_ref(&std::hint::black_box(0_u8)).addr() }
    }
}
