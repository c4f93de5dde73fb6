//! Host: turns a capture into the frames of a backtrace.

use std::collections::BTreeMap;

use super::Capture;
use super::code::Code;
use super::unwind::Walk;
use crate::report::backtrace::{Backtrace, Frame, Line};

impl Backtrace {
    pub(super) fn of(capture: &Capture) -> Backtrace {
        let mut code = Code::new(capture);
        let mut walk = Walk::new(&mut code);
        let addresses: Vec<usize> = walk.by_ref().collect();
        let complete = walk.complete;

        let lines = find_lines(&mut code, &addresses);
        let mut frames = Vec::new();
        for address in addresses {
            let mut calls = lines.get(&address).cloned().unwrap_or_default();
            let mut outermost = calls.pop().unwrap_or_default();
            // The symbol has the full name even where DWARF holds only line tables.
            outermost.function = code.function(address).or(outermost.function);
            let frame = |line: Line| Frame { address, location: capture.locate(address), line };
            frames.extend(calls.into_iter().chain([outermost]).map(frame));
        }
        Backtrace { frames, complete }
    }
}

#[cfg(not(feature = "backtrace"))]
fn find_lines(_: &mut Code<'_>, _: &[usize]) -> BTreeMap<usize, Vec<Line>> {
    BTreeMap::new()
}

/// Takes one file at a time, because the cache may not hold them all.
#[cfg(feature = "backtrace")]
fn find_lines(code: &mut Code<'_>, addresses: &[usize]) -> BTreeMap<usize, Vec<Line>> {
    let known: Vec<_> = std::collections::BTreeSet::from_iter(addresses)
        .into_iter()
        .filter_map(|address| Some((*address, code.module(*address)?)))
        .collect();
    let mut found = BTreeMap::new();
    for group in known.chunk_by(|(_, a), (_, b)| a.base == b.base) {
        let module = &group[0].1;
        let offsets: Vec<u64> = group.iter().map(|(address, _)| module.offset(*address)).collect();
        let lines = super::lines::Lines::of(module.debug_source())
            .map_or(Vec::new(), |all| all.find(&offsets));
        found.extend(group.iter().map(|(address, _)| *address).zip(lines));
    }
    found
}

impl Frame {
    /// A frame with what the symbol table alone says.
    pub(super) fn brief(code: &mut Code<'_>, address: usize) -> Frame {
        let line = Line { function: code.function(address), ..Line::default() };
        Frame { address, location: code.capture.locate(address), line }
    }
}
