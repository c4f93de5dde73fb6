//! Host: chooses the cheapest fix that works for each site.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::iter;
use std::ops::Range;

use super::assembler::{Assembler, INT3};
use super::check::is_refused;
use super::detour::{self, NEAR, SHORT};
use super::original::Original;
use super::reencode::equivalents;
use super::refusal::refusal;
use super::view::{View, offsets};
use super::{Fix, Patch, Rewrite, Role};
use crate::arch::{Class, PAGE, Site, SyscallSite};

/// The gaps to try before a detour, since the jumps to it and from it can hold patterns
/// too. The long ones change the second byte of a displacement.
const GAPS: [usize; 6] = [1, 2, 3, 19, 300, 600];

/// Fixes `sites`, with new code at the page `detours`. That is relative, like the sites'
/// addresses, wraps around if it lies below the object, and is within 1 GiB of each site.
pub fn rewrite(sites: &[Site], detours: u64, role: Role) -> Rewrite {
    rewrite_with_patched_calls(sites, &[], &[], detours, role)
}

/// As [`rewrite`], and leads each of `syscall_sites` to the code `onward`, with the arguments of
/// its `syscall` in place and the address after that in rcx.
pub fn rewrite_with_patched_calls(
    sites: &[Site],
    syscall_sites: &[SyscallSite],
    onward: &[u8],
    detours: u64,
    role: Role,
) -> Rewrite {
    let mut plan = Plan {
        role,
        code: Assembler::relative(detours),
        view: View::default(),
        traps: Vec::new(),
        data_pages: sites.iter().filter_map(|site| site.data_page).collect(),
    };
    let fixes: Vec<Option<Fix>> = sites.iter().map(|site| plan.fix(site)).collect();
    let patched_calls = plan.code.here().wrapping_sub(detours) as usize;
    for syscall_site in syscall_sites {
        plan.patched_call(syscall_site, onward);
    }

    // Only the last scan counts: a site keeps its page if its pattern is seen to be gone.
    let mut result = Rewrite { patched_calls, ..Rewrite::default() };
    let mut view = View::default();
    if let Some(code) = plan.code.finish() {
        (result.detours, result.checked) = code;
        (view, result.traps) = (plan.view, plan.traps);
    }
    let mut non_executable = BTreeSet::new();
    for (site, fix) in sites.iter().zip(fixes) {
        let fix = fix.filter(|_| view.is_clean(&site.window, &site.pattern));
        result.fixes.push(fix.unwrap_or_else(|| make_non_executable(site, &mut non_executable)));
    }
    result.patches = view.patches;
    result.non_executable = non_executable.into_iter().collect();
    result
}

fn make_non_executable(site: &Site, non_executable: &mut BTreeSet<u64>) -> Fix {
    let [first, last] =
        [site.pattern.start, site.pattern.end.saturating_sub(1)].map(|byte| byte & !(PAGE - 1));
    let (page, fix) = match site.data_page {
        Some(page) if page == first || page == last => (page, Fix::NoExecute),
        _ if non_executable.contains(&last) => (last, Fix::Translated),
        _ => (first, Fix::Translated),
    };
    non_executable.insert(page);
    fix
}

struct Plan {
    role: Role,
    code: Assembler,
    view: View,
    traps: Vec<(u64, u64)>,
    /// Pages that lose the right to execute, so their padding is of no use.
    data_pages: BTreeSet<u64>,
}

impl Plan {
    fn fix(&mut self, site: &Site) -> Option<Fix> {
        // No pattern overlaps a patch, so one that was made for a neighbour has done the job.
        if let Some(fix) = self.view.fix_in(&site.pattern) {
            return Some(fix);
        }
        if site.class == Class::Data {
            return None;
        }
        let originals: Vec<Original<'_>> =
            site.instructions.iter().filter_map(|range| decode(site, range)).collect();
        (originals.iter().find_map(|original| self.in_place(site, original)))
            .or_else(|| originals.iter().find_map(|original| self.near(site, original)))
            .or_else(|| originals.iter().find_map(|original| self.short(site, original)))
            .or_else(|| originals.iter().find_map(|original| self.trap(site, original)))
    }

    /// The last resort in the host, whose code cannot be translated.
    fn trap(&mut self, site: &Site, original: &Original<'_>) -> Option<Fix> {
        let role = Some(self.role).filter(|role| *role != Role::Domain)?;
        let target = Cell::new(0);
        let fix = self.detour(site, original, |code| {
            target.set(code.here());
            Some([detour::trap(code, original, role)?])
        })?;
        self.traps.push((original.instruction.ip(), target.get()));
        Some(fix)
    }

    /// If this fails, the system call is still made, by a trap.
    fn patched_call(&mut self, syscall_site: &SyscallSite, onward: &[u8]) -> Option<()> {
        self.view.fix_in(&syscall_site.instructions).is_none().then_some(())?;
        let after = syscall_site.instructions.start + SHORT as u64;
        let hop = syscall_site.padding.iter().find_map(|padding| self.hop(padding, after));
        iter::once(None).chain(hop.map(Some)).find_map(|hop| {
            self.code.attempt(|code| {
                code.fill(INT3, 1 + (15 - code.here() % 16) as usize);
                let patches = detour::patched_call(code, syscall_site, onward, hop)?;
                self.view.apply(&syscall_site.window, &patches, Fix::Detoured)
            })
        })
    }

    fn in_place(&mut self, site: &Site, original: &Original<'_>) -> Option<Fix> {
        let address = original.instruction.ip();
        let kind = original.kind();
        if let Some(kind) = kind {
            is_refused(kind, self.role).then_some(())?;
            let patch = Patch { address, bytes: refusal(kind).to_vec() };
            let patch = detour::padded(patch, original);
            return self.view.apply(&site.window, &[patch], Fix::Refused).and(Some(Fix::Refused));
        }
        equivalents(original)
            .find_map(|bytes| {
                self.view.apply(&site.window, &[Patch { address, bytes }], Fix::Reencoded)
            })
            .and(Some(Fix::Reencoded))
    }

    fn near(&mut self, site: &Site, original: &Original<'_>) -> Option<Fix> {
        let role = self.role;
        self.detour(site, original, |code| Some([detour::near(code, original, role)?]))
    }

    fn short(&mut self, site: &Site, original: &Original<'_>) -> Option<Fix> {
        if !(SHORT..NEAR).contains(&original.bytes.len()) {
            return None;
        }
        let role = self.role;
        let after = original.instruction.ip() + SHORT as u64;
        let hops: Vec<u64> = (site.padding.iter())
            .filter_map(|padding| self.hop(padding, after))
            .take(GAPS.len())
            .collect();
        hops.into_iter().find_map(|hop| {
            self.detour(site, original, |code| detour::short(code, original, role, hop))
        })
    }

    /// The first room for a near jump in `padding` that a short jump ending at `after` reaches.
    fn hop(&self, padding: &Range<u64>, after: u64) -> Option<u64> {
        let first = padding.start.max(after.saturating_sub(128));
        let last = padding.end.checked_sub(NEAR as u64)?.min(after.saturating_add(127));
        (first..=last).find(|&hop| {
            let end = hop + NEAR as u64;
            self.view.fix_in(&(hop..end)).is_none()
                && [hop, end - 1]
                    .iter()
                    .all(|byte| !self.data_pages.contains(&(byte & !(PAGE - 1))))
        })
    }

    fn detour<const N: usize>(
        &mut self,
        site: &Site,
        original: &Original<'_>,
        emit: impl Fn(&mut Assembler) -> Option<[Patch; N]>,
    ) -> Option<Fix> {
        let fix = if original.kind().is_some() { Fix::Checked } else { Fix::Detoured };
        GAPS.into_iter().find_map(|gap| {
            self.code.attempt(|code| {
                code.fill(INT3, gap);
                self.view.apply(&site.window, &emit(code)?, fix).and(Some(fix))
            })
        })
    }
}

/// The instruction in `range`, if the window agrees and it overlaps the pattern.
fn decode<'a>(site: &'a Site, range: &Range<u64>) -> Option<Original<'a>> {
    let bytes = &site.window.bytes[offsets(&site.window, range)?];
    let overlaps = range.start < site.pattern.end && site.pattern.start < range.end;
    Original::decode(bytes, range.start).filter(|it| overlaps && it.bytes.len() == bytes.len())
}
