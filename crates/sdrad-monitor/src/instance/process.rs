//! Host: what the kernel would keep for a process, kept for a domain.

use std::collections::BTreeMap;
use std::sync::Arc;

use sdrad_base::Error;
use sdrad_base::os::FileId;

use crate::files::Carrier;
use crate::instance::Entropy;
use crate::programs::Children;
use crate::signals::Actions;

#[derive(Default)]
pub struct Process {
    pub carriers: BTreeMap<FileId, Arc<Carrier>>,
    pub last_words: LastWords,
    pub children: Children,
    pub entropy: Entropy,
    /// The panic that is unwinding, with the backtrace from where it began.
    pub panic: Option<Error>,
    /// The first failure to write buffered output in this call.
    pub unwritten: Option<Error>,
    pub actions: Actions,
    /// The addresses of the owners of the locks of its Rust `stdout` and `stderr`.
    pub output_locks: [usize; 2],
}

/// The start and the end of what a domain has written to standard error during one call. A failed
/// check says why in its first line, and a trace may follow.
#[derive(Default)]
pub struct LastWords {
    bytes: Vec<u8>,
    /// Whether bytes are missing after the first `START`.
    is_cut: bool,
    call: Option<u64>,
}

impl LastWords {
    pub const START: usize = 1024;
    pub const END: usize = 2048;

    pub fn push(&mut self, call: Option<u64>, text: &[u8]) {
        self.keep_only(call);
        self.bytes.extend(text);
        let middle = LastWords::START..self.bytes.len().saturating_sub(LastWords::END);
        if !middle.is_empty() {
            self.bytes.drain(middle);
            self.is_cut = true;
        }
    }

    pub fn take(&mut self) -> Option<String> {
        let mut bytes = std::mem::take(&mut self.bytes);
        if std::mem::take(&mut self.is_cut) {
            bytes.splice(LastWords::START..LastWords::START, *b"\n[...]\n");
        }
        Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Forgets what was written before call number `call`.
    pub fn keep_only(&mut self, call: Option<u64>) {
        if call.is_some() && self.call.is_some() && self.call != call {
            self.bytes.clear();
            self.is_cut = false;
        }
        self.call = call;
    }
}
