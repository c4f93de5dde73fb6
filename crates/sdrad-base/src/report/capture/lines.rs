//! Host: files, lines and inlined calls, from DWARF.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use addr2line::Context;
use gimli::{Dwarf, EndianArcSlice, LittleEndian, SectionId};
use sdrad_scan::elf::Elf;

use super::cache::{self, Cache};
use super::source::Source;
use super::{elf, symbols};
use crate::report::backtrace::Line;

const MAX_INLINED: usize = 64;

static CACHE: Cache<Lines> = Cache::new(256 << 20);

type Section = EndianArcSlice<LittleEndian>;

pub struct Lines {
    dwarf: Arc<Dwarf<Section>>,
    /// Parses more of `dwarf` as it is asked.
    context: Mutex<Context<Section>>,
}

impl Lines {
    pub fn of(source: &Source) -> Option<Arc<Lines>> {
        CACHE.get(source.version, || source.read(|file| Lines::read(&elf::open(file)?)))
    }

    fn read(elf: &Elf<'_>) -> Option<(Lines, usize)> {
        let mut size: usize = 0;
        let load = |id: SectionId| -> Result<Section, ()> {
            let bytes = match id {
                // Large, and only about variables, types and macros.
                SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacinfo
                | SectionId::DebugMacro
                | SectionId::DebugTypes => Cow::default(),
                _ => elf.section_named(id.name()).and_then(|s| elf.contents(s)).unwrap_or_default(),
            };
            size += bytes.len();
            Ok(Section::new(bytes.into(), LittleEndian))
        };
        let dwarf = Arc::new(Dwarf::load(load).ok()?);
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf)).ok()?;
        Some((Lines { dwarf, context: Mutex::new(context) }, size))
    }

    /// For each offset, the calls that are in progress there, innermost first.
    pub fn find(&self, offsets: &[u64]) -> Vec<Vec<Line>> {
        let find_all = |context: &Context<Section>| -> Vec<Vec<Line>> {
            offsets.iter().map(|offset| find(context, *offset)).collect()
        };
        match cache::try_lock(&self.context) {
            Some(context) => find_all(&context),
            None => Context::from_arc_dwarf(Arc::clone(&self.dwarf))
                .map_or(Vec::new(), |context| find_all(&context)),
        }
    }
}

fn find(context: &Context<Section>, offset: u64) -> Vec<Line> {
    let Ok(mut frames) = context.find_frames(offset).skip_all_loads() else {
        return Vec::new();
    };
    std::iter::from_fn(|| frames.next().ok()?)
        .take(MAX_INLINED)
        .map(|frame| Line {
            function: frame.function.map(|function| symbols::demangle(&function.name)),
            file: frame.location.as_ref().and_then(|at| at.file).map(symbols::printable),
            number: frame.location.and_then(|at| at.line),
        })
        .collect()
}
