//! Host or domain: bounds the decoding of a value that the decoder cannot watch.
//!
//! For `untagged`, `tag` and `flatten`, serde reads a value into a buffer of its own, and builds the
//! type from that. Forged input can make this step endless, or as large as it likes, and so it can
//! with defaults. So the same
//! bytes are first decoded in a domain with limits, and only what succeeds there is decoded here.

use std::mem;

use serde::de::DeserializeOwned;

use super::decoder::{self, Buffering, SLACK};
use super::{MALFORMED, MISSING, REFUSED};
use crate::transfer::stack::{self, TOO_DEEP};
use crate::transfer::{Invalid, Reader};

/// Why a rehearsal can fail in order. The reason crosses as its index.
const REASONS: [Invalid; 4] = [REFUSED, MISSING, MALFORMED, TOO_DEEP];
/// The stack that a signal handler may take during the real decoding.
const MARGIN: usize = 64 << 10;

/// What all the values of one wire may take together.
pub struct Allowance {
    pub memory: usize,
    /// The size of those values, at most.
    pub wire: usize,
}

/// Where the values of one wire are rehearsed.
pub trait Stage: 'static {
    fn new(allowance: Allowance) -> Self;

    /// Calls [`Trial::run`] under the allowance. Returns its result, and the stack that it had.
    fn rehearse<T: DeserializeOwned>(
        &mut self,
        trial: Trial,
        items: &[u8],
    ) -> Result<(Option<u8>, usize), Invalid>;
}

/// All that a rehearsal needs beside the bytes.
#[derive(Clone, Copy)]
pub struct Trial {
    levels: u32,
    drop_budget: usize,
}

impl Trial {
    /// Decodes a `T` on this stack of `size` bytes, and keeps it, so that its memory goes on
    /// counting. Returns why that has failed, if it has.
    pub fn run<T: DeserializeOwned>(self, items: &[u8], size: usize) -> Option<u8> {
        let decode = || {
            decoder::decode::<T>(items, self.levels, &mut Reader::unchecked(), Buffering::Rehearsed)
        };
        // Dropping a level takes no more stack than building it.
        let dropped = match size > self.drop_budget {
            true => decode().map(Box::new).and_then(|it| stack::drop_within(self.drop_budget, it)),
            false => Ok(()),
        };
        let reason = dropped.and_then(|()| decode().map(mem::forget)).err()?;
        Some(REASONS.iter().position(|it| it.0 == reason.0).unwrap_or(0) as u8)
    }
}

pub fn decode<T: DeserializeOwned, S: Stage>(
    items: &[u8],
    levels: u32,
    reader: &mut Reader<'_>,
) -> Result<T, Invalid> {
    let trial = Trial { levels, drop_budget: reader.drop_budget() };
    let kept = reader.stage.take().and_then(|stage| stage.downcast::<S>().ok());
    let mut stage = kept.unwrap_or_else(|| {
        let memory = reader.senders_size().saturating_mul(SLACK);
        Box::new(S::new(Allowance { memory, wire: items.len() + reader.left }))
    });
    let (reason, size) = stage.rehearse::<T>(trial, items)?;
    reader.stage = Some(stage);
    if let Some(reason) = reason {
        return Err(REASONS.into_iter().nth(reason.into()).unwrap_or(REFUSED));
    }
    stack::with_room(reader, size + MARGIN, |reader| {
        decoder::decode(items, levels, reader, Buffering::Rehearsed)
    })
}
