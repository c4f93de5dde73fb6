//! Host: what a reset costs, for each kind of program to measure in itself.

use std::fs;
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use sdrad::Domain;
use sdrad_fixtures::fx_store;

use super::{Side, Suite};

/// The pages that the closure of a small call dirties, its stack's included.
const BUDGET: usize = 8;
/// Enough resets for the pages that are no longer written to leave the hot set.
const SETTLE: usize = 3 * 1024;
/// Not zero, so that a reset has to copy each page from the snapshot.
const CLEAN: u8 = 1;

#[repr(align(4096))]
struct Page(AtomicU8);

static PAGES: [Page; 1536] = [const { Page(AtomicU8::new(CLEAN)) }; 1536];

/// Inside a domain: dirties the stack and `pages - 1` more. Returns whether those were clean.
fn dirty(pages: usize) -> bool {
    PAGES[..pages - 1].iter().fold(true, |all_clean, page| {
        let clean = page.0.load(Relaxed) == CLEAN;
        page.0.store(0, Relaxed);
        all_clean && clean
    })
}

fn then_reset(domain: &mut Domain, work: impl Fn() -> bool) {
    assert!(domain.call(work).expect("this machine runs domains"));
    domain.reset().expect("it resets");
}

/// How many pages each reset restores in the steady state. Those are the instance's only
/// writable ones, and they have the protection key of its stack.
fn hot_pages(work: impl Fn() -> bool) -> usize {
    let mut domain = Domain::new();
    (0..SETTLE).for_each(|_| then_reset(&mut domain, &work));
    let stack = domain.call(|| ptr::from_ref(black_box(&black_box(0_u8))).addr()).expect("it runs");
    let smaps = fs::read_to_string("/proc/self/smaps").expect("/proc is mounted");
    let keys = smaps.lines().filter_map(|line| line.strip_prefix("ProtectionKey:"));
    let address = |text: &str| usize::from_str_radix(text, 16).ok();
    let mappings = smaps.lines().filter_map(|line| {
        let (range, rights) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        Some((address(start)?..address(end)?, rights.starts_with("rw")))
    });
    let writable: Vec<(std::ops::Range<usize>, &str)> = mappings
        .zip(keys)
        .filter(|((_, writable), _)| *writable)
        .map(|((range, _), key)| (range, key))
        .collect();
    let key = writable.iter().find(|it| it.0.contains(&stack)).expect("the stack is hot").1;
    writable.iter().filter(|it| it.1 == key).map(|it| it.0.len() / size_of::<Page>()).sum()
}

/// A throwaway domain and a crash. The closure runs `extra`, and dirties the rest of the budget.
pub fn small_calls(suite: &mut Suite, program: &str, extra: impl Fn()) {
    if !crate::has_keys("resets by the page") {
        return;
    }
    let dirtying = |pages: usize| {
        extra();
        dirty(pages)
    };
    let used = hot_pages(|| dirtying(1)).saturating_sub(hot_pages(|| dirty(1)));
    let pages = BUDGET.saturating_sub(used).max(1);
    let work = || dirtying(pages);
    let restored = hot_pages(work);
    let mut report = |name: &str, subject: Side<'_>| {
        if let Some(turns) =
            suite.take_turns(&format!("{name}, with {program}"), [Side::bare_signal(), subject])
        {
            suite.add(
                turns
                    .row(|[_, subject]| subject)
                    .with("pages dirtied/restored", format!("{}/{restored}", pages + used)),
            );
        }
    };

    let throwaway = || assert!(Domain::new().call(work).expect("it succeeds"));
    report("A throwaway domain and its call", Side::of("domain", throwaway));
    let mut domain = Domain::new();
    let cycle = || {
        let crash = || {
            black_box(work());
            // SAFETY: the domain contains the store.
            unsafe { fx_store(8, 1) }
        };
        assert!(domain.call(crash).is_err());
        assert!(domain.call(work).expect("it succeeds"));
    };
    report("A crash and the next call", Side::of("domain", cycle));
}

/// A call that fills a fresh block, in a domain of its own.
pub fn large_allocation(suite: &mut Suite, program: &str) {
    let fill = || drop(black_box(vec![7_u8; 1 << 20]));
    let throwaway = Side::of("domain", || Domain::new().call(fill).expect("it succeeds"));
    let name = format!("A throwaway domain that fills 1 MiB, with {program}");
    suite.compare(&name, Side::of("the direct call", fill), throwaway);
}

/// The slope of a call and its reset, within the hot set's 1,024 pages and beyond them.
pub fn further_pages(suite: &mut Suite) {
    // Each side keeps its domain, so that it keeps its hot set.
    let side = |name: &'static str, pages: usize| {
        let mut domain = Domain::new();
        Side::of(name, move || then_reset(&mut domain, || dirty(pages)))
    };
    for (few, many) in [(BUDGET, 128), (1152, PAGES.len())] {
        let name =
            format!("Each page that a call writes and a reset restores, from {few} to {many}");
        let sides: [Side<'_>; 3] = [Side::bare_signal(), side("many", many), side("few", few)];
        if let Some(turns) = suite.take_turns(&name, sides) {
            suite.add(turns.row(|[_, more, less]| (more - less) / (many - few) as f64));
        }
    }
}
