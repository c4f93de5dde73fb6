//! Host: what the scanner finds, and what the rewriter needs to know about each site.

#![forbid(unsafe_code)]

use std::ops::Range;

/// An instruction that a domain must not reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `0F 01 EF`, which sets PKRU.
    Wrpkru,
    /// `0F AE /5` with a memory operand, which can load PKRU.
    Xrstor,
    /// `F3`, any other prefixes, and `0F AE /3` with a register. It moves the gate's state.
    Wrgsbase,
}

impl Kind {
    /// The mnemonic, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Kind::Wrpkru => "wrpkru",
            Kind::Xrstor => "xrstor",
            Kind::Wrgsbase => "wrgsbase",
        }
    }
}

/// What a site's bytes are to the program that holds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The instruction itself.
    Real,
    /// Part of one other instruction.
    Inside,
    /// The end of one instruction and the start of what follows.
    Spanning,
    /// The bytes are data, or cannot be shown to be code.
    Data,
}

impl Class {
    /// One word, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Class::Real => "real",
            Class::Inside => "inside",
            Class::Spanning => "spanning",
            Class::Data => "data",
        }
    }
}

/// The bytes around a site, as they are once mapped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// The address of the first byte.
    pub address: u64,
    /// From [`Window::REACH`] bytes before the site to as many after it, as far as they are
    /// executable.
    pub bytes: Vec<u8>,
}

impl Window {
    /// Covers whatever a short jump can reach, and the neighbours of that.
    pub const REACH: u64 = 192;

    /// The addresses of its bytes.
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }

    /// The bytes at `addresses`, if it has them all.
    pub fn get(&self, addresses: &Range<u64>) -> Option<&[u8]> {
        let offset = |address: u64| usize::try_from(address.checked_sub(self.address)?).ok();
        self.bytes.get(offset(addresses.start)?..offset(addresses.end)?)
    }
}

/// A place where the bytes of such an instruction are executable. Addresses are the
/// object's own, as `objdump` counts them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Which instruction.
    pub kind: Kind,
    /// The address of the pattern, as `Hit` bounds it.
    pub pattern: Range<u64>,
    /// Where the pattern starts in the file.
    pub offset: u64,
    /// Whether the bytes are the real instruction, parts of others, or data.
    pub class: Class,
    /// The whole instructions that overlap the pattern, in order. Empty for data.
    pub instructions: Vec<Range<u64>>,
    /// Padding within the window that never runs, such as that between two functions.
    pub padding: Vec<Range<u64>>,
    /// For data: a page that it touches and that holds no code, if there is one.
    pub data_page: Option<u64>,
    /// The bytes around the pattern.
    pub window: Window,
}

/// The last instructions before a `syscall`. The first is to become a jump, and control can
/// go straight through them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyscallSite {
    /// The instructions' addresses. The `syscall` comes next.
    pub instructions: Range<u64>,
    /// As [`Site::padding`]. It is needed if the first has room only for a short jump.
    pub padding: Vec<Range<u64>>,
    /// The instructions' bytes, and some to either side.
    pub window: Window,
}

/// One occurrence of a pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hit {
    /// The instruction that the bytes encode.
    pub kind: Kind,
    /// The three bytes from `0F` on. For `WRGSBASE` it starts at the nearest `F3`.
    pub range: Range<usize>,
}

/// What a loader would make executable of a file.
#[derive(Clone, Debug, Default)]
pub struct FileScan {
    /// Each executable segment: the whole pages that it maps, as offsets in the file, and
    /// the address of the first.
    pub segments: Vec<(Range<u64>, u64)>,
    /// Every site in them, by address.
    pub sites: Vec<Site>,
}
