//! Host: the ways in which a machine or a program gives less than the best protection.

use std::fmt;
use std::path::{Path, PathBuf};

/// One way in which this machine or program protects less than it could. See
/// [`Protection`](struct.Protection.html).
///
/// `Display` says what it is, and gives its cure.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Weakness {
    /// The kernel is older than Linux 6.12, and needs signal stacks that domains can write.
    WritableSignalStacks,
    /// Other code has taken protection keys.
    FewKeys {
        /// How many domains can run at the same instant.
        keys: usize,
    },
    /// The executable does not export `sigaction`, so the runtime misses the handlers that shared
    /// libraries install.
    UnseenSignalHandlers,
    /// A hardened domain can jump to executable memory of the host's that is not scanned, such as
    /// a JIT's.
    UnscannedMemory {
        /// Where the mapping starts.
        address: usize,
        /// The file that is mapped, or `None` for anonymous memory.
        file: Option<PathBuf>,
    },
    /// The host's mappings cannot be listed, so unscanned memory may go unnoticed.
    UnknownMappings {
        /// Why `/proc` could not be read.
        reason: String,
    },
    /// The host's code holds an instruction that changes rights, and it could not be rewritten.
    UnfixedSite {
        /// Where the instruction is.
        address: usize,
        /// Its place in its file, and what prevents the fix.
        reason: String,
    },
    /// An instruction of the host's now raises `SIGILL`, which a thread must not block.
    TrappedInstruction {
        /// The program or library that holds it.
        file: String,
    },
    /// The program is linked statically, so what it loads with `dlopen` is not scanned.
    UnscannedLoads,
    /// The CPU has registers and encodings that this version does not know.
    UnknownRegisters,
    /// The domain [shares its key](struct.Builder.html#method.share_key) with the others of its pool.
    SharedKey,
    /// The domain's back end is [`Backend::unprotected`](enum.Backend.html#method.unprotected).
    Unprotected,
}

impl fmt::Display for Weakness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Weakness::WritableSignalStacks => f.write_str(
                "this kernel needs signal stacks that domains can write, so a wild store can damage \
                 a signal that another thread is handling, and a wild load can see its registers; \
                 use Linux 6.12 or later",
            ),
            Weakness::FewKeys { keys } => write!(
                f,
                "other code has taken protection keys, so only {keys} domains run at the same instant"
            ),
            Weakness::UnseenSignalHandlers => f.write_str(
                "the executable does not export `sigaction`, so a handler that a shared library \
                 installs from now on fails the call that it interrupts; link with \
                 `-Wl,--export-dynamic`",
            ),
            Weakness::UnscannedMemory { address, file } => write!(
                f,
                "open: the executable memory at {address:#x} ({}) is not scanned, and a hardened \
                 domain can jump to it; turn off the JIT or executable stack that it belongs to",
                file.as_deref().unwrap_or(Path::new("anonymous")).display(),
            ),
            Weakness::UnknownMappings { reason } => {
                write!(f, "the host's mappings cannot be read from /proc: {reason}")
            }
            Weakness::UnfixedSite { reason, .. } => f.write_str(reason),
            Weakness::TrappedInstruction { file } => write!(
                f,
                "an instruction in {file} now raises SIGILL, which the runtime handles; do not run \
                 it on a thread that had blocked that signal before the first hardened domain"
            ),
            Weakness::SharedKey => f.write_str(
                "the domains of this pool share one key, so each can read and damage the others' memory, \
                 buffers and grants unnoticed; do without `share_key`",
            ),
            Weakness::Unprotected => f.write_str(
                "a crash ends the process, a stray write damages it, and no reset restores a global; \
                 choose another back end for production",
            ),
            Weakness::UnscannedLoads => f.write_str(
                "what a static program loads with `dlopen` is not scanned; link it dynamically",
            ),
            Weakness::UnknownRegisters => f.write_str(
                "this CPU has registers and encodings that sdrad does not know; update it",
            ),
        }
    }
}
