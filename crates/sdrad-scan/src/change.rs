//! Host: what the rewriter and the translator give back.

#![forbid(unsafe_code)]

/// Whose code it is, which decides what becomes of a real instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// `WRPKRU` and `WRGSBASE` become refusals, and so does an `XRSTOR` that loads PKRU.
    Domain,
    /// Real instructions keep working, and are followed by a system call, which stops a domain.
    /// The dispatch selector may have a key other than 0, so these PKRU bits are cleared first.
    Host(u32),
}

/// What was done about a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fix {
    /// Another encoding of the same length.
    Reencoded,
    /// The instruction moved to a detour, where it is written another way.
    Detoured,
    /// A real instruction moved to a detour, where a check follows it.
    Checked,
    /// A real instruction became a refusal.
    Refused,
    /// Its page holds only data, and loses the right to execute.
    NoExecute,
    /// Its page loses the right to execute, but may hold code. That needs [`translate`](crate::translate).
    Translated,
}

/// Bytes that overwrite the same number of bytes of the code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// The address of the first byte.
    pub address: u64,
    /// The new bytes.
    pub bytes: Vec<u8>,
}

/// The changes that make an object safe.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rewrite {
    /// One fix for each site, in order.
    pub fixes: Vec<Fix>,
    /// Changes to the object's own code. None overlaps another, and each comes after any
    /// that it jumps to.
    pub patches: Vec<Patch>,
    /// New code.
    pub detours: Vec<u8>,
    /// The offsets in `detours` of the patterns that are followed by a check.
    pub checked: Vec<usize>,
    /// The offset in `detours` from which on all code leads straight to a system call.
    pub patched_calls: usize,
    /// Only in the host: each instruction that left no room for a jump and now raises
    /// `SIGILL`, with the address at which its thread must continue.
    pub traps: Vec<(u64, u64)>,
    /// The pages that must not be executable.
    pub non_executable: Vec<u64>,
}

/// A domain's code, made to run somewhere else.
#[derive(Clone, Debug)]
pub struct Translation {
    /// The new code.
    pub code: Vec<u8>,
    /// The offsets in `code` of the patterns that are followed by a check.
    pub checked: Vec<usize>,
    /// For each instruction, its old address and its offset in `code`. The entry is first.
    pub entries: Vec<(u64, usize)>,
}
