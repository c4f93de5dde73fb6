//! Host: makes a site of each pattern.

use std::collections::BTreeMap;
use std::ops::Range;

use super::function_index::FunctionIndex;
use super::symbol_hints::SymbolHints;
use super::unwind::Function;
use crate::arch::{Class, Kind, PAGE, Site, Window, is_filler, is_real, may_be_code};
use crate::elf::Error;

pub struct Classifier<'a> {
    pub functions: FunctionIndex<'a>,
    /// For the pages asked about, whether they hold no code.
    data_pages: BTreeMap<u64, bool>,
    /// For the gaps asked about, by their start and end, whether they are padding.
    gaps: BTreeMap<(u64, u64), bool>,
}

impl<'a> Classifier<'a> {
    pub fn new(functions: FunctionIndex<'a>) -> Classifier<'a> {
        Classifier { functions, data_pages: BTreeMap::new(), gaps: BTreeMap::new() }
    }

    pub fn site(&mut self, kind: Kind, pattern: Range<u64>) -> Result<Site, Error> {
        let window = self.window(&pattern)?;
        let instructions = self.instructions(&pattern).unwrap_or_default();
        let class = match &instructions[..] {
            [] => Class::Data,
            [only] if is_real(kind, &pattern, only, &window) => Class::Real,
            [_] => Class::Inside,
            _ => Class::Spanning,
        };
        let (padding, data_page) = if class == Class::Data {
            let pages = [pattern.start, pattern.end - 1].map(|at| at - at % PAGE);
            (Vec::new(), pages.into_iter().find(|&page| self.is_data_page(page)))
        } else {
            (self.padding(pattern.start, &window.addresses()), None)
        };
        let offset = self.functions.image.locate(pattern.start)?.0;
        Ok(Site { kind, pattern, offset, class, instructions, padding, data_page, window })
    }

    pub fn window(&self, site: &Range<u64>) -> Result<Window, Error> {
        let extent = self.functions.image.extent(site.start).unwrap_or(site.clone());
        let around = site.start.saturating_sub(Window::REACH).max(extent.start)
            ..(site.end + Window::REACH).min(extent.end);
        Ok(Window { address: around.start, bytes: self.functions.image.read(&around)? })
    }

    /// The instructions that overlap `pattern`, if every byte of it is in one.
    fn instructions(&mut self, pattern: &Range<u64>) -> Option<Vec<Range<u64>>> {
        let mut instructions = vec![self.functions.instruction(pattern.start)?];
        while let Some(at) = instructions.last().map(|it| it.end).filter(|&it| it < pattern.end) {
            instructions.push(self.functions.instruction(at).filter(|it| it.start == at)?);
        }
        Some(instructions)
    }

    /// The padding between functions, cut to `window`.
    pub fn padding(&mut self, site: u64, window: &Range<u64>) -> Vec<Range<u64>> {
        let symbols = !self.functions.unwinds(site);
        let mut padding = Vec::new();
        let mut at = window.start;
        while at < window.end
            && let (before, Some(next)) = self.functions.around(at, symbols)
        {
            if let Some(before) = before {
                let gap = before.addresses.end..next;
                let part = gap.start.max(at)..gap.end.min(window.end);
                if !part.is_empty() && self.is_padding(&before, &gap, symbols) {
                    padding.push(part);
                }
            }
            at = next;
        }
        padding
    }

    fn is_padding(&mut self, before: &Function, gap: &Range<u64>, symbols: bool) -> bool {
        *self.gaps.entry((gap.start, gap.end)).or_insert_with(|| {
            gap.end - gap.start <= PAGE
                && self.functions.image.holds(gap)
                && self.functions.image.read(gap).is_ok_and(|bytes| is_filler(&bytes, gap.end))
                && !(symbols && has_symbol(self.functions.hints(), gap))
                && self.functions.function(before, symbols).is_some_and(|it| it.stays_out_of(gap))
        })
    }

    fn is_data_page(&mut self, page: u64) -> bool {
        *self.data_pages.entry(page).or_insert_with(|| holds_no_code(&mut self.functions, page))
    }
}

fn has_symbol(hints: &SymbolHints, addresses: &Range<u64>) -> bool {
    let all = [&hints.entries, &hints.objects, &hints.labels];
    all.iter().any(|symbols| !symbols.touching(addresses).is_empty())
}

fn holds_no_code(functions: &mut FunctionIndex<'_>, page: u64) -> bool {
    let addresses = page..page + PAGE;
    let touched = |(before, next): (Option<Function>, Option<u64>)| {
        before.is_some_and(|it| it.addresses.end > page) || next.is_some_and(|it| it < page + PAGE)
    };
    if !functions.elf.is_linked() || touched(functions.around(page, false)) {
        return false;
    }
    if !functions.code_sections().is_empty()
        && functions.code_sections().touching(&addresses).is_empty()
    {
        return true;
    }
    if touched(functions.around(page, true))
        || !functions.hints().entries.touching(&addresses).is_empty()
    {
        return false;
    }
    if functions.hints().objects.covering(page).is_some_and(|it| it.end >= addresses.end) {
        return true;
    }
    // Silence means something only in a file that lists its functions. Even then assembly
    // and the PLT can go unlisted, so the bytes must have no way to leave the page either.
    let end = functions.image.extent(page).map_or(page, |it| it.end.min(addresses.end));
    let holds_code = |address| functions.image.extent(address).is_some();
    let is_data = |bytes: Vec<u8>| !may_be_code(&bytes, page, functions.elf.end, holds_code);
    !functions.unwind.is_empty() && functions.image.read(&(page..end)).is_ok_and(is_data)
}
