//! Inside a domain: writes a message for the host's logger, and sends it.

#![cfg_attr(not(all(feature = "log", feature = "tracing")), allow(dead_code))]

use std::fmt::{self, Write};

use sdrad_abi::hypercall::Service;

use super::protocol::{Filter, MAX_FIELDS, Operation, Tag, Verdict};

const MAX_NAME: usize = 512;
const MAX_VALUE: usize = 32 << 10;
/// Once a message is this long, each further value gets only `MIN_VALUE`.
const BUDGET: usize = 64 << 10;
const MIN_VALUE: usize = 128;
const CUT: &str = "[...]";

pub struct Message {
    bytes: Vec<u8>,
    fields: usize,
}

/// Keeps the start of a text.
struct Limited<'a> {
    bytes: &'a mut Vec<u8>,
    /// `None` after the cut.
    room: Option<usize>,
}

impl Write for Limited<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if let Some(room) = self.room {
            self.bytes.extend(&text.as_bytes()[..text.floor_char_boundary(room)]);
            self.room = room.checked_sub(text.len());
            if self.room.is_none() {
                self.bytes.extend(CUT.as_bytes());
            }
        }
        Ok(())
    }
}

impl Message {
    pub fn new(operation: Operation) -> Message {
        let mut message = Message { bytes: Vec::with_capacity(512), fields: 0 };
        message.number(operation as u64);
        message
    }

    pub fn number(&mut self, number: u64) -> &mut Message {
        self.bytes.extend(number.to_ne_bytes());
        self
    }

    pub fn wide(&mut self, number: u128) -> &mut Message {
        self.number(number as u64).number((number >> 64) as u64)
    }

    pub fn name(&mut self, name: &str) -> &mut Message {
        self.limited(MAX_NAME, name)
    }

    pub fn text(&mut self, text: impl fmt::Display) -> &mut Message {
        self.limited(self.room(), text)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Message {
        let kept = &bytes[..bytes.len().min(self.room())];
        self.number(kept.len() as u64).bytes.extend(kept);
        self
    }

    fn room(&self) -> usize {
        BUDGET.saturating_sub(self.bytes.len()).clamp(MIN_VALUE, MAX_VALUE)
    }

    fn limited(&mut self, room: usize, text: impl fmt::Display) -> &mut Message {
        let start = self.number(0).bytes.len();
        let _ = write!(Limited { bytes: &mut self.bytes, room: Some(room) }, "{text}");
        let length = (self.bytes.len() - start) as u64;
        self.bytes[start - size_of::<u64>()..start].copy_from_slice(&length.to_ne_bytes());
        self
    }

    /// Adds a field, whose value `write` gives, unless there are too many.
    pub fn field(
        &mut self,
        name: &str,
        tag: Tag,
        write: impl FnOnce(&mut Message) -> &mut Message,
    ) {
        if self.fields < MAX_FIELDS {
            self.fields += 1;
            write(self.name(name).number(tag as u64));
        }
    }

    fn send(&self) -> Option<(Filter, Verdict)> {
        let address = self.bytes.as_ptr().expose_provenance();
        Filter::from_reply(Service::Log.ask(address, self.bytes.len()).ok()?)
    }

    pub fn ask(&self) -> Verdict {
        self.send().map_or(Verdict::No, |(_, verdict)| verdict)
    }

    /// As [`Message::ask`], and gives the host's filter to `follow`.
    pub fn tell(&self, follow: fn(Filter)) -> Verdict {
        self.send().inspect(|(filter, _)| follow(*filter)).map_or(Verdict::No, |reply| reply.1)
    }
}
