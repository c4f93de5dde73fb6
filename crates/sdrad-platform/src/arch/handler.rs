//! Host: what a signal frame says, on any CPU.

pub struct HandlerCall {
    pub handler: usize,
    pub restorer: usize,
    /// The start of a `siginfo_t`. The rest is zero.
    pub info: [usize; 6],
    /// The top of the alternate stack, if the handler switches to it.
    pub top: Option<usize>,
    /// The alternate stack, as a `stack_t`.
    pub stack: [usize; 3],
    /// The mask to go back to.
    pub mask: u64,
}
