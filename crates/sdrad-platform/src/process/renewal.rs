//! Host: brings copies of the host's memory up to one moment, while other threads may write to it.
//!
//! One pass can miss a write, and yet copy the flag that announces it. But if a further pass finds
//! nothing changed, the copies show the moment between the two. A counter that another thread keeps
//! raising would spoil every pass. So such *busy* lines are read apart, twice in quick succession,
//! between two passes over the rest.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use sdrad_base::os::{self, SMALLEST_PAGE};

/// A pass compares this much at a time, and the stage has room for it.
pub const CHUNK: usize = 64 << 10;
const LINE: usize = 64;
const MAX_BUSY: usize = 2 * SMALLEST_PAGE / LINE;
const MAX_PASSES: usize = 8;
const MAX_READINGS: usize = 256;
/// The stack that a renewal itself changes.
const OWN_FRAMES: usize = 4 << 10;

/// A piece of the host's memory, and where its copy lies.
#[derive(Clone)]
pub struct Piece {
    pub range: Range<usize>,
    pub copy: usize,
}

impl Piece {
    fn parts(&self, size: usize) -> impl Iterator<Item = Piece> {
        self.range.clone().step_by(size).map(move |start| Piece {
            range: os::overlap(&self.range, &os::span(start, size)),
            copy: self.copy + (start - self.range.start),
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The host has unmapped some of a piece, or the domain may no longer read it.
    Gone,
    /// Other threads have never paused for long enough.
    Restless,
}

pub struct Renewal<'a> {
    stage: usize,
    may_read: &'a dyn Fn(&Range<usize>) -> bool,
}

impl<'a> Renewal<'a> {
    /// # Safety
    /// There are [`CHUNK`] bytes at `stage`. They, and the copy of each piece that a method is given,
    /// are mapped, no reference points into them, and nothing else writes them meanwhile.
    pub unsafe fn new(stage: usize, may_read: &'a dyn Fn(&Range<usize>) -> bool) -> Renewal<'a> {
        Renewal { stage, may_read }
    }

    /// Whether the host's memory is as the copies have it. It changes none.
    pub fn is_current(&self, pieces: &[Piece]) -> bool {
        let is_same = |chunk: Piece| self.load(&chunk).is_ok() && !self.differs(&chunk, 0);
        pieces.iter().all(|it| (self.may_read)(&it.range) && it.parts(CHUNK).all(is_same))
    }

    pub fn run(&self, pieces: &[Piece]) -> Result<(), Failure> {
        let mut has_changed = false;
        self.pass(pieces, |chunk| {
            has_changed = true;
            self.store(&chunk, 0)
        })?;
        let top = os::address_of(&has_changed);
        if has_changed { self.settle(pieces, top.saturating_sub(OWN_FRAMES)..top) } else { Ok(()) }
    }

    /// Its frame must lie in `own`, where changes do not count.
    #[inline(never)]
    fn settle(&self, pieces: &[Piece], own: Range<usize>) -> Result<(), Failure> {
        let mut busy: Vec<Piece> = Vec::new();
        for _ in 0..MAX_PASSES {
            self.await_pause(&busy)?;
            let known = busy.len();
            self.pass(pieces, |chunk| {
                for line in chunk.parts(LINE) {
                    let is_news = self.differs(&line, line.copy - chunk.copy)
                        && !own.contains(&line.range.start)
                        && busy.iter().all(|it| it.copy != line.copy);
                    if is_news {
                        (busy.len() < MAX_BUSY).then_some(()).ok_or(Failure::Restless)?;
                        busy.push(line);
                    }
                }
                Ok(())
            })?;
            if busy.len() == known {
                return Ok(());
            }
        }
        Err(Failure::Restless)
    }

    /// Copies `lines` until two readings in a row agree.
    fn await_pause(&self, lines: &[Piece]) -> Result<(), Failure> {
        let size = lines.len() * LINE;
        for _ in 0..MAX_READINGS {
            for (line, at) in lines.iter().chain(lines).zip((self.stage..).step_by(LINE)) {
                // SAFETY: the stage holds twice `MAX_BUSY` lines, and a fault only ends the copy.
                unsafe { os::copy(at, line.range.start, LINE) }
                    .then_some(())
                    .ok_or(Failure::Gone)?;
            }
            if !self.differs(&Piece { range: 0..size, copy: self.stage + size }, 0) {
                let mut staged = lines.iter().zip((0..).step_by(LINE));
                return staged.try_for_each(|(line, offset)| self.store(line, offset));
            }
        }
        Err(Failure::Restless)
    }

    /// Calls `changed` for each chunk that differs from its copy, while it is on the stage.
    fn pass(
        &self,
        pieces: &[Piece],
        mut changed: impl FnMut(Piece) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        for piece in pieces {
            (self.may_read)(&piece.range).then_some(()).ok_or(Failure::Gone)?;
            for chunk in piece.parts(CHUNK) {
                self.load(&chunk)?;
                if self.differs(&chunk, 0) {
                    changed(chunk)?;
                }
            }
        }
        Ok(())
    }

    fn load(&self, chunk: &Piece) -> Result<(), Failure> {
        // SAFETY: the stage has room for a chunk, and a fault only ends the copy.
        let is_read = unsafe { os::copy(self.stage, chunk.range.start, chunk.range.len()) };
        is_read.then_some(()).ok_or(Failure::Gone)
    }

    /// Compares the copy of `part` with what lies at `offset` on the stage.
    fn differs(&self, part: &Piece, offset: usize) -> bool {
        let [new, old] = [self.stage + offset, part.copy].map(ptr::with_exposed_provenance);
        // SAFETY: both are mapped for that length.
        unsafe { libc::memcmp(new, old, part.range.len()) != 0 }
    }

    /// The addresses may have become a secret's while they were read. A hostile thread may be looking
    /// at the copy, so the check comes before that changes.
    fn store(&self, part: &Piece, offset: usize) -> Result<(), Failure> {
        // SAFETY: both are mapped for that length, and no reference points into the copy.
        let store = || unsafe { os::copy(part.copy, self.stage + offset, part.range.len()) };
        ((self.may_read)(&part.range) && store()).then_some(()).ok_or(Failure::Gone)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Renews copies of a page of data and a page of flags. `other_thread` runs before each look at the flags.
    fn renew(other_thread: impl Fn(&[Cell<u8>], &[Cell<u8>])) -> Result<[u8; 2], Failure> {
        let [data, flags, copies, stage] = [SMALLEST_PAGE, SMALLEST_PAGE, 2 * SMALLEST_PAGE, CHUNK]
            .map(|size| vec![Cell::new(0_u8); size]);
        let address = |bytes: &[Cell<u8>]| bytes.as_ptr().expose_provenance();
        let pieces = [(&data, 0), (&flags, SMALLEST_PAGE)].map(|(page, offset)| Piece {
            range: os::span(address(page), SMALLEST_PAGE),
            copy: address(&copies) + offset,
        });
        let may_read = |range: &Range<usize>| {
            (*range == pieces[1].range).then(|| other_thread(&data, &flags));
            true
        };
        // SAFETY: the stage and the copies are cells, of those sizes.
        unsafe { Renewal::new(address(&stage), &may_read) }.run(&pieces)?;
        Ok([copies[0].get(), copies[SMALLEST_PAGE].get()])
    }

    #[test]
    fn flag_that_is_raised_during_a_pass_comes_with_its_data() {
        assert!(renew(|data, flags| (data[0].set(7), flags[0].set(1)).1) == Ok([7, 1]));
    }

    #[test]
    fn counters_that_change_in_each_pass_are_read_together() {
        let raise = |it: &Cell<u8>| it.set(it.get() + 1);
        let [data, flag] = renew(|data, flags| (raise(&data[0]), raise(&flags[0])).1).ok().unwrap();
        assert!(flag > 0 && data == flag, "{data} {flag}");
    }

    #[test]
    fn page_that_never_comes_to_rest_is_refused() {
        let next = Cell::new(0);
        let append =
            |_: &[Cell<u8>], flags: &[Cell<u8>]| flags[next.replace(next.get() + LINE)].set(1);
        assert!(renew(append) == Err(Failure::Restless));
    }
}
