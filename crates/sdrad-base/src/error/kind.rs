//! Host or domain: the kinds of failure.

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad access: a null or wild pointer, `SIGBUS`, a store outside the domain, or any use
    /// that a grant or capability does not allow.
    AccessViolation,
    /// The domain ran out of stack.
    StackOverflow,
    /// `abort`, a failed `assert`, a stack protector or heap check, an uncaught C++
    /// exception, or another fatal `raise`.
    Abort,
    /// `SIGFPE`, as from a division by zero.
    Arithmetic,
    /// `SIGILL` or `SIGTRAP`.
    IllegalInstruction,
    /// `exit` or `_exit`. See `Error::exit_status`.
    Exit,
    /// A Rust panic. See `Error::panic_message`.
    Panic,
    /// The call outlasted `Builder::timeout`, `Builder::cpu_limit` or its deadline. With no timeout, a
    /// destructor, the exit handlers or a flush took more than five seconds.
    Timeout,
    /// The domain exceeded `Builder::memory_limit`, kept growing
    /// when memory was about to run out, or aborted because an allocation failed. Or a data domain
    /// is full.
    OutOfMemory,
    /// A system call that could harm the host, such as `munmap` of its memory, or one that the
    /// policy does not allow.
    SyscallDenied,
    /// The domain tried to change its own rights, as with `WRPKRU` or `pkey_set`. Or it is
    /// hardened, and there is code that cannot be made safe.
    UnsafeCode,
    /// The result was not a valid value of its type, or a pointer or offset is out of bounds. Or
    /// a rule of the policy is not valid.
    InvalidValue,
    /// A handle, buffer, callback or grant is gone or is another domain's, or a capability is
    /// revoked. Or the domain, data domain or secret stayed with the parent of a `fork`, or the
    /// host has closed its descriptor.
    Stale,
    /// This machine, this program or the domain's present state does not allow it.
    /// The message says why.
    Unsupported,
    /// Keys, mappings, threads, descriptors or the calling thread's stack ran out, or a domain has
    /// too many children.
    ResourceLimit,
    /// The domain reached `Builder::rewind_limit`.
    Disabled,
    /// The domain's process was killed, which happens only with
    /// `Backend::Process`.
    Killed,
    /// A data domain, one of its locks or a secret is in use in a way that excludes this one.
    Busy,
    /// The call relied on set-up that only the host has done. See `configure`.
    Setup,
    /// Output that the call had buffered could not be written.
    Io,
    /// A `Canceller` ended the call.
    Cancelled,
}
