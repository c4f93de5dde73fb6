//! Host: finds the function around an address, from the cheapest source that knows it.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;

use object::elf;

use super::body::{Body, Evidence};
use super::image::Image;
use super::symbol_hints::{Ranges, SymbolHints};
use super::unwind::{Function, Unwind};
use crate::elf::Elf;

/// The longest function that is decoded. It bounds time and memory, and real ones are shorter.
const LONGEST_BODY: u64 = 4 << 20;

/// How many other parts of a function that is split into hot and cold parts are decoded.
const MAX_PARTS: usize = 4;

pub struct FunctionIndex<'a> {
    pub elf: &'a Elf<'a>,
    pub image: &'a Image<'a>,
    pub unwind: Unwind<'a>,
    hints: OnceCell<SymbolHints>,
    code_sections: OnceCell<Ranges>,
    bodies: BTreeMap<(u64, u64), Option<Body>>,
    /// How many more bytes may be decoded, which keeps the time linear for any file.
    budget: u64,
}

impl<'a> FunctionIndex<'a> {
    pub fn new(elf: &'a Elf<'a>, image: &'a Image<'a>) -> FunctionIndex<'a> {
        FunctionIndex {
            elf,
            image,
            unwind: Unwind::new(elf),
            hints: OnceCell::new(),
            code_sections: OnceCell::new(),
            bodies: BTreeMap::new(),
            budget: 8 * image.size(),
        }
    }

    pub fn hints(&self) -> &SymbolHints {
        self.hints.get_or_init(|| SymbolHints::read(self.elf))
    }

    pub fn code_sections(&self) -> &Ranges {
        self.code_sections.get_or_init(|| {
            let code = self.elf.sections().iter().filter(|section| section.executable);
            Ranges::new(code.map(|section| section.addresses()).collect())
        })
    }

    /// Whether the unwind tables cover `address`.
    pub fn unwinds(&mut self, address: u64) -> bool {
        self.around(address, false).0.is_some_and(|it| address < it.addresses.end)
    }

    /// The function that covers `address` or else the last before it, and the start of the
    /// next. Symbols cost a whole table to read, so the caller says whether they count.
    pub fn around(&mut self, address: u64, symbols: bool) -> (Option<Function>, Option<u64>) {
        let (unwound, next) = self.unwind.around(address);
        if !symbols {
            return (unwound, next);
        }
        let hints = self.hints();
        let named = hints.functions.around(address).0;
        let before = match (unwound, named) {
            (Some(it), Some(named))
                if it.addresses.end > address || it.addresses.end >= named.end =>
            {
                Some(it)
            }
            (unwound, named) => named.map(Function::plain).or(unwound),
        };
        (before, next.into_iter().chain(hints.entries.around(address).1).min())
    }

    /// The instruction that holds the byte at `address`, if that is surely code.
    pub fn instruction(&mut self, address: u64) -> Option<Range<u64>> {
        let symbols = !self.unwinds(address);
        let (before, next) = self.around(address, symbols);
        match before {
            Some(function) if address < function.addresses.end => {
                let quick = self.function(&function, symbols)?.instruction(address);
                quick.or_else(|| self.function(&function, true)?.instruction(address))
            }
            _ => self.gap(address, before, next)?.instruction(address),
        }
    }

    /// The body of `function`, judged with the symbols if `thorough`.
    pub fn function(&mut self, function: &Function, thorough: bool) -> Option<&Body> {
        if function.starts_early {
            return None;
        }
        let addresses = &function.addresses;
        let key = (addresses.start, addresses.end);
        let has_landing_pads = function.has_landing_pads;
        if self.decode(addresses) {
            let entries = vec![addresses.start];
            let evidence = Evidence { entries, hints: None, has_landing_pads, is_gap: false };
            self.bodies.get_mut(&key)?.as_mut()?.judge(&evidence);
        }
        if thorough && !self.bodies[&key].as_ref()?.settled {
            let mut entries = self.entries_from_other_parts(key);
            let named = self.hints().entries.touching(addresses);
            entries.extend(named.iter().chain([addresses]).map(|it| it.start));
            let hints = self.hints.get();
            let evidence = Evidence { entries, hints, has_landing_pads, is_gap: false };
            self.bodies.get_mut(&key)?.as_mut()?.judge(&evidence);
        }
        self.bodies[&key].as_ref()
    }

    /// A compiler splits a function into hot and cold parts, which enter each other in the
    /// middle. The parts that a body jumps to are those that may jump to it.
    fn entries_from_other_parts(&mut self, key: (u64, u64)) -> Vec<u64> {
        let exits: Vec<u64> = self.bodies[&key].iter().flat_map(Body::exits).collect();
        let mut parts: Vec<Range<u64>> = Vec::new();
        let mut entries = Vec::new();
        for exit in exits {
            if parts.len() < MAX_PARTS
                && !parts.iter().any(|part| part.contains(&exit))
                && let Some(part) = self.around(exit, true).0
                && part.addresses.start < exit
                && exit < part.addresses.end
                && let Some(left) =
                    self.budget.checked_sub(part.addresses.end - part.addresses.start)
            {
                self.budget = left;
                entries.extend(self.function(&part, false).into_iter().flat_map(Body::targets));
                parts.push(part.addresses);
            }
        }
        entries
    }

    /// Sweeps from the known boundary before `address` to the one after it.
    fn gap(&mut self, address: u64, before: Option<Function>, next: Option<u64>) -> Option<&Body> {
        let section = self.code_sections().covering(address)?;
        let hints = self.hints();
        let (object, next_object) = hints.objects.around(address);
        let entry = hints.entries.around(address).0.map(|it| it.start);
        let starts = [before.as_ref().map(|it| it.addresses.end), object.map(|it| it.end), entry];
        let start = starts.into_iter().flatten().fold(section.start, u64::max);
        let end = [next, next_object].into_iter().flatten().fold(section.end, u64::min);
        if start > address {
            return None;
        }
        let addresses = start..end;
        if self.decode(&addresses) && self.bodies[&(start, end)].is_some() {
            let mut entries: Vec<u64> = entry.into_iter().collect();
            let after = self.around(end, true).0.filter(|it| it.addresses.start == end);
            let before = before.filter(|it| it.addresses.end == start);
            for neighbour in before.iter().chain(&after) {
                entries.extend(self.function(neighbour, true).into_iter().flat_map(Body::targets));
            }
            let hints = self.hints.get();
            let evidence = Evidence { entries, hints, has_landing_pads: false, is_gap: true };
            self.bodies.get_mut(&(start, end))?.as_mut()?.judge(&evidence);
        }
        self.bodies.get(&(start, end))?.as_ref()
    }

    /// Decodes `addresses`, unless that has been tried before. Returns whether it was new.
    fn decode(&mut self, addresses: &Range<u64>) -> bool {
        if self.bodies.contains_key(&(addresses.start, addresses.end)) {
            return false;
        }
        let size = addresses.end - addresses.start;
        let mut body = None;
        if size <= LONGEST_BODY.min(self.budget)
            && self.image.holds(addresses)
            && let Ok(bytes) = self.image.read(addresses)
        {
            self.budget -= size;
            let holds_code = |at: u64| !self.elf.is_linked() || self.image.extent(at).is_some();
            body = Body::decode(&bytes, addresses.start, self.elf.kind == elf::ET_EXEC, holds_code);
        }
        self.bodies.insert((addresses.start, addresses.end), body);
        true
    }
}
