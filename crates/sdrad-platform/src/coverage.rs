//! Host: the coverage counters of the executable and its libraries, from LLVM and from gcc.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rangemap::RangeSet;
use sdrad_scan::elf::{Elf, Source};

/// The size of a counter.
pub const COUNTER: usize = size_of::<u64>();

/// What an instance boots with. LLVM's runtime would otherwise empty the host's profile as it
/// starts, and a library's would add to the profile at the instance's exit.
pub(crate) const VARIABLES: [&str; 2] =
    ["LLVM_PROFILE_FILE=/dev/null", "__LLVM_PROFILE_RT_INIT_ONCE=1"];

/// The counters of one file. All addresses are offsets from the file's base.
pub struct Counters {
    /// The file's base in the host.
    pub base: usize,
    pub ranges: Vec<Range<usize>>,
    /// The word that leads gcc's runtime to the counters that it writes at exit.
    pub gcov_list: Option<usize>,
    /// LLVM's counters, and the word that says how far its continuous mode has moved them.
    llvm: Option<(Range<usize>, Option<usize>)>,
}

impl Counters {
    /// `None` if `file` has none.
    ///
    /// # Safety
    /// The host has loaded `file` at `base`, and keeps it there for as long as it adds counts.
    pub(crate) unsafe fn of(file: &File, base: usize, has_gcov: bool) -> Option<Counters> {
        let elf = Elf::open(Source::File(file)).ok()?;
        let narrow = |range: Range<u64>| range.start as usize..range.end as usize;
        let section = elf.section_named("__llvm_prf_cnts").map(|it| narrow(it.addresses()));
        if section.is_none() && !has_gcov {
            return None;
        }
        let (symbols, names) = elf.symbol_table(".symtab").unwrap_or_default();
        let (mut arcs, mut gcov_list, mut bias) = (RangeSet::new(), None, None);
        for symbol in symbols.iter().filter(|it| !it.addresses.is_empty()) {
            let range = narrow(symbol.addresses.clone());
            match names.get(symbol.name, 32).unwrap_or_default() {
                b"__gcov_root" => gcov_list = Some(range.start),
                b"__llvm_profile_counter_bias" => bias = Some(range.start),
                name if name.starts_with(b"__gcov0.") => arcs.insert(range),
                _ => {}
            }
        }
        // Counts are either added here or written by the domain, and never both.
        let gcov_list = gcov_list.filter(|_| !arcs.is_empty());
        let ranges = (arcs.into_iter().filter(|_| gcov_list.is_some()).chain(section.clone()))
            .filter(|it| !it.is_empty() && (it.start | it.end).is_multiple_of(COUNTER))
            .collect::<Vec<_>>();
        let llvm = section.map(|section| (section, bias));
        (!ranges.is_empty()).then_some(Counters { base, ranges, gcov_list, llvm })
    }

    pub(crate) fn is_llvms(&self) -> bool {
        self.llvm.is_some()
    }

    /// Adds `count` to the host's counter at `index` in the range numbered `range`.
    pub fn add(&self, range: usize, index: usize, count: u64) {
        let offset = self.ranges[range].clone().step_by(COUNTER).nth(index).expect("it exists");
        // SAFETY: the caller of `of` keeps the file loaded, and the file's own tables name these
        // aligned words of its data. No Rust reference points to them.
        let word = |offset: usize| unsafe {
            AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.base.wrapping_add(offset)))
        };
        let bias = match &self.llvm {
            Some((section, Some(bias))) if section.contains(&offset) => word(*bias).load(Relaxed),
            _ => 0,
        };
        word(offset.wrapping_add(bias as usize)).fetch_add(count, Relaxed);
    }
}
