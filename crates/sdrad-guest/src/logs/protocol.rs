//! Host or domain: what a domain says to the host's logger, through `Service::Log`.
//!
//! A message is an [`Operation`] and its parts. A number is 8 bytes, and a text is its length and
//! its bytes. *Fields* come last: each is a name, a [`Tag`] and a value. A *site* is a level, whether
//! it is a span, a name, a target, a module, a file, a line, and the count and names of its fields.
//! An empty text, or line 0, stands for none.

/// The host refuses a longer message.
pub const MAX_MESSAGE: usize = 512 << 10;
pub const MAX_FIELDS: usize = 64;
/// How many errors of a chain of sources cross.
pub const MAX_SOURCES: usize = 16;

/// As a parent: the span that the thread is in.
pub const CURRENT: u64 = 0;
/// As a parent: no span.
pub const ROOT: u64 = 1;

sdrad_abi::numbered! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Operation {
        /// A level and a target. Asks whether the logger wants such records.
        WantsRecord,
        /// A level, a target, a module, a file, a line, a text and fields.
        Record,
        /// Asks the logger to flush.
        Flush,
        /// A site. Asks whether the subscriber ever wants it.
        Register,
        /// A site. Asks whether the subscriber wants it now.
        WantsSite,
        /// A site, a parent and fields.
        Event,
        /// A site, a parent, the new span's id and fields.
        Open,
        /// A span's id and fields.
        Amend,
        /// A span's id, and that of the span from which it follows.
        Follow,
        /// A span's id, as for the next two.
        Enter,
        Exit,
        Close,
    }
}

sdrad_abi::numbered! {
    #[derive(Clone, Copy)]
    pub enum Tag {
        Null,
        Bool,
        Signed,
        Unsigned,
        /// Two numbers, the low half first, as for the next one.
        WideSigned,
        WideUnsigned,
        Float,
        Text,
        /// What `Debug` or `Display` has written.
        Formatted,
        Bytes,
        /// A count, and the text of each error in the chain.
        Error,
    }
}

sdrad_abi::numbered! {
    /// Whether the host wants a record or a site.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub enum Verdict {
        No,
        Sometimes,
        Yes,
    }
}

impl From<bool> for Verdict {
    fn from(is_wanted: bool) -> Verdict {
        if is_wanted { Verdict::Yes } else { Verdict::No }
    }
}

/// What the host lets through, in 38 bits. A level is 0 for off, 1 for errors, and so on to 5.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Filter(pub usize);

impl Filter {
    /// `epoch` changes whenever the subscriber changes its mind about a site.
    #[inline(always)]
    pub fn new(log: usize, tracing: usize, epoch: u32) -> Filter {
        Filter(log + (tracing << 3) + ((epoch as usize) << 6))
    }

    pub fn log(self) -> usize {
        self.0 & 7
    }

    pub fn tracing(self) -> usize {
        self.0 >> 3 & 7
    }

    pub fn epoch(self) -> u32 {
        (self.0 >> 6) as u32
    }

    pub fn is_off(self) -> bool {
        self.log() == 0 && self.tracing() == 0
    }

    /// The hypercall's result.
    pub fn to_reply(self, verdict: Verdict) -> usize {
        self.0 << 2 | verdict as usize
    }

    pub fn from_reply(reply: usize) -> Option<(Filter, Verdict)> {
        Some((Filter(reply >> 2), Verdict::from_number(reply & 3)?))
    }
}

#[cfg(feature = "tracing")]
#[inline(always)]
pub fn number_of(level: tracing::level_filters::LevelFilter) -> usize {
    match level.into_level() {
        None => 0,
        Some(tracing::Level::ERROR) => 1,
        Some(tracing::Level::WARN) => 2,
        Some(tracing::Level::INFO) => 3,
        Some(tracing::Level::DEBUG) => 4,
        Some(tracing::Level::TRACE) => 5,
    }
}

#[cfg(feature = "tracing")]
pub fn level_of(number: usize) -> Option<tracing::Level> {
    use tracing::Level;
    let levels = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    levels.get(number.checked_sub(1)?).copied()
}
