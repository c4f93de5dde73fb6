//! Host: adds an instance's coverage counts to the host's, before a reset would lose them.
//!
//! The counters are the domain's to write, so any value may be a lie. None is used as an address or
//! a length, and the worst that a domain can do is to report that code has run.

use std::ops::ControlFlow;

use sdrad_base::Error;
use sdrad_base::os::objects;
use sdrad_platform::MemoryGuard;
use sdrad_platform::coverage::{COUNTER, Counters};

use crate::instance::Instance;

/// No code runs this often, so a wild store has hit the counter.
const IMPOSSIBLE: u64 = 1 << 44;
/// How many counters are compared at once. Most have not changed.
const BLOCK: usize = 512;

/// An instance's copy of one file's counters.
struct Part {
    host: &'static Counters,
    base: usize,
    /// For each range, the counts in the snapshot. The host has had those.
    counted: Vec<Vec<u64>>,
}

/// Empty in a program without coverage, and for a private domain.
#[derive(Default)]
pub struct Coverage(Vec<Part>);

impl Coverage {
    /// Call this when the instance has booted, before its snapshot. What the constructors have
    /// counted is left out, since the host has run them too.
    pub fn start(instance: &Instance, guard: &MemoryGuard) -> Result<Coverage, Error> {
        let (program, mut parts) = (instance.program, Vec::new());
        for host in &program.coverage {
            let loaded = instance.mappings().objects().clone();
            let base = objects::visit(|object| {
                let is_copy = |it: &&_| object.base == host.base && program.is_copy_of(it, object);
                let copy = loaded.iter().find(is_copy);
                copy.map_or(ControlFlow::Continue(()), |it| ControlFlow::Break(it.range.start))
            });
            let Some(base) = base else { continue };
            if let Some(list) = host.gcov_list {
                instance.vm.memory(guard).write(base + list, &0_usize.to_ne_bytes())?;
            }
            if instance.discloses() {
                let read = |range: &std::ops::Range<usize>| {
                    let mut counts = vec![0; range.len() / COUNTER];
                    guard.read_into(base + range.start, &mut counts);
                    counts
                };
                parts.push(Part { host, base, counted: host.ranges.iter().map(read).collect() });
            }
        }
        Ok(Coverage(parts))
    }

    /// Adds what has been counted since the snapshot. The instance's threads must have stopped, and
    /// it must then be reset or dropped, or with `is_kept` become the snapshot.
    #[inline]
    pub fn collect(&mut self, guard: &MemoryGuard, is_kept: bool) {
        for part in &mut self.0 {
            part.collect(guard, is_kept);
        }
    }
}

impl Part {
    #[cold]
    fn collect(&mut self, guard: &MemoryGuard, is_kept: bool) {
        let mut buffer = vec![0_u64; BLOCK];
        for (range, counted) in self.counted.iter_mut().enumerate() {
            let start = self.base + self.host.ranges[range].start;
            for (first, old) in (0..).step_by(BLOCK).zip(counted.chunks_mut(BLOCK)) {
                let new = &mut buffer[..old.len()];
                if !guard.read_into(start + first * COUNTER, new) || new == old {
                    continue;
                }
                for (index, (new, old)) in (first..).zip(new.iter().zip(&*old)) {
                    let count = new.wrapping_sub(*old);
                    if (1..IMPOSSIBLE).contains(&count) {
                        self.host.add(range, index, count);
                    }
                }
                if is_kept {
                    old.copy_from_slice(new);
                }
            }
        }
    }
}
