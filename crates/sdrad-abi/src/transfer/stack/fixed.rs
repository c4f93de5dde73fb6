//! Host: with no back end there is no way to change stacks, so a value gets a fixed share of the thread's.

use sdrad_base::arch;

use super::{Invalid, SPARE, TOO_DEEP};

/// Half of the smallest stack that Rust runs on by default, which is that of `main` on Windows.
const SHARE: usize = 512 << 10;

#[derive(Default)]
pub struct Stack {
    /// The lowest address that it may use, or 0 until that is needed.
    floor: usize,
}

impl Stack {
    /// One that overflows.
    #[cfg(feature = "serde")]
    pub fn endless() -> Stack {
        Stack { floor: 1 }
    }

    /// The bytes that are left, beside the spare ones.
    pub(super) fn room(&mut self) -> usize {
        let here = arch::stack_pointer();
        if self.floor == 0 {
            self.floor = here.saturating_sub(SHARE);
        }
        here.saturating_sub(self.floor).saturating_sub(SPARE)
    }
}

/// Runs `body`, unless the share is used up. No sender is hostile, so `_need` is far more than it takes.
pub fn with_room<C: AsMut<Stack>, T>(
    context: &mut C,
    _need: usize,
    body: impl FnOnce(&mut C) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    if context.as_mut().room() == 0 { Err(TOO_DEEP) } else { body(context) }
}

#[cfg(feature = "serde")]
pub fn drop_within<T>(_: usize, value: Box<T>) -> Result<(), Invalid> {
    drop(value);
    Ok(())
}
