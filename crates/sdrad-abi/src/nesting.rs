//! Host or domain: the requests by which a domain runs its children.
//!
//! A child is a sandbox that the monitor holds. Its parent holds a proxy, and decodes the child's
//! results itself, so the host never runs code or builds a value of a domain's choosing.

crate::numbered! {
    /// Each has a child's number and six words. Some leave an answer, and return its length.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum ChildRequest {
        /// The start and length of the wire of its options. Returns its number.
        Create,
        /// An address and a length, for the answer that the last request left.
        Fetch,
        Drop,
        /// Returns whether it copies its input.
        Start,
        /// An `Input` in four words, a place for a copy of its mailbox, and a function. Returns the
        /// gate's status.
        Call,
        /// The same for a handle's destructor.
        Destroy,
        /// The address and size of a closure, and the function that runs it, to add to its `init`.
        SetUp,
        /// As `Call` with no function, to go on after a yield.
        Proceed,
        /// The parent has found fault with what it sent.
        Reject,
        /// An address and a length in the child, and one in the parent, or 0 to ask only.
        Copy,
        Size,
        Reset,
        Checkpoint,
        /// Leaves its [`Status`].
        Status,
        /// One of the parent's grants, and an access. Leaves the number and address of the child's.
        Grant,
        /// Ends its call in progress, from another thread. With 1, all later ones too.
        Cancel,
        /// Undoes a cancel of all calls.
        Release,
        /// The nanoseconds from now until its deadline, or `usize::MAX` for none.
        Deadline,
    }
}

/// Set in what a request returns if it has failed. Its answer is the error.
pub const FAILED: usize = 1 << (usize::BITS - 2);

crate::record! {
    /// What a domain has done since it was made.
    #[derive(Clone, Copy, Default)]
    pub struct Counters {
        pub calls: u64,
        pub rewinds: u64,
        pub resets: u64,
        pub system_calls: u64,
        /// Those of them that the gate has made without the monitor.
        pub cached_calls: u64,
        pub key_misses: u64,
        /// How often it has lost its instance.
        pub discards: u64,
    }
}

crate::record! {
    #[derive(Default)]
    pub struct Status {
        pub counters: Counters,
        pub has_checkpoint: bool,
        pub has_stray_threads: bool,
        pub errno: i32,
    }
}
