//! Host: ends the call of a growing domain before the kernel's out-of-memory killer ends the
//! process.
//!
//! Linux overcommits memory, and libraries rely on that. So no mapping is refused for its size.
//! Instead a thread watches what is really left, for as long as some domain is large.

use std::ffi::c_int;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use sdrad_base::os::{self, ForkLock, Rank};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::interrupt::State;
use sdrad_platform::worker::{self, Worker};

use crate::instance::Instance;

/// A domain is watched once it has made this much writable.
pub const LARGE: usize = 32 << 20;
/// The bytes that a process can fault in during a second, at most.
const FASTEST: f64 = 8e9;

struct Watched {
    /// Each instance, with its resident size in the last round, if memory was scarce then.
    list: Vec<(Weak<Instance>, Option<usize>)>,
    /// The process in which the thread runs, or 0.
    owner: c_int,
}

static WATCHED: ForkLock<Watched> =
    ForkLock::new(Rank::MemoryPressure, Watched { list: Vec::new(), owner: 0 });

/// The memory of the machine, or of the tightest control group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Supply {
    free: usize,
    /// What must stay free for the host.
    reserve: usize,
}

/// The number after `name` in a table such as `/proc/meminfo`.
fn field(table: &str, name: &str) -> Option<usize> {
    table.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

impl Supply {
    fn new(total: usize, free: usize) -> Supply {
        Supply { free, reserve: (total / 16).clamp(LARGE, 1 << 30).min(total / 4) }
    }

    fn spare(self) -> usize {
        self.free.saturating_sub(self.reserve)
    }

    /// `files` are the names of the limit and the usage, and the prefix of the fields in the table.
    fn of_group(folder: &Path, [limit, usage, prefix]: [&str; 3]) -> Option<Supply> {
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let (limit, usage) = (field(&read(limit)?, "")?, field(&read(usage)?, "")?);
        let table = read("memory.stat")?;
        let cached = |kind: &str| field(&table, &format!("{prefix}{kind}_file ")).unwrap_or(0);
        let free = (limit + cached("active") + cached("inactive")).saturating_sub(usage);
        Some(Supply::new(limit, free))
    }

    fn now() -> Option<Supply> {
        let table = fs::read_to_string("/proc/meminfo").ok()?;
        let bytes = |name: &str| field(&table, name).map(|kib| kib << 10);
        let mut all =
            vec![Supply::new(bytes("MemTotal:")?, bytes("MemAvailable:")? + bytes("SwapFree:")?)];
        for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
            let (root, group, files) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => ("", group, ["memory.max", "memory.current", ""]),
                [_, "memory", group] => {
                    ("memory", group, ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"])
                }
                _ => continue,
            };
            let root = Path::new("/sys/fs/cgroup").join(root);
            let groups = Path::new(group.trim_start_matches('/')).ancestors();
            all.extend(groups.filter_map(|group| Supply::of_group(&root.join(group), files)));
        }
        all.into_iter().min_by_key(|supply| supply.spare())
    }
}

pub fn exhausted() -> Error {
    Error::new(ErrorKind::OutOfMemory, "domain kept growing while memory was about to run out")
        .help("look for a leak, or set `Builder::memory_limit` to stop it sooner")
}

/// Fails unless the monitor can fill `bytes` of new memory at once, which nothing could interrupt.
pub fn check_room(bytes: usize) -> Result<(), Error> {
    let is_short = bytes >= LARGE / 4 && Supply::now().is_some_and(|it| it.spare() < bytes);
    if is_short { Err(exhausted()) } else { Ok(()) }
}

/// Call this without the instance's lock on its memory.
pub fn watch(instance: &Arc<Instance>) -> Result<(), Error> {
    let mut watched = WATCHED.lock();
    if !watched.list.iter().any(|(other, _)| other.as_ptr() == Arc::as_ptr(instance)) {
        watched.list.push((Arc::downgrade(instance), None));
    }
    if watched.owner != os::pid() {
        Worker::spawn(c"sdrad-memory", || {
            while let Some(pause) = round() {
                std::thread::sleep(pause);
            }
        })?;
        watched.owner = os::pid();
    }
    Ok(())
}

/// Returns how soon to look again, or `None` if no domain is large any more.
fn round() -> Option<Duration> {
    let supply = worker::apart(Supply::now).unwrap_or(Supply::new(usize::MAX, usize::MAX));
    let mut watched = WATCHED.lock();
    watched.list.retain_mut(|(instance, before)| {
        let Some(instance) = instance.upgrade().filter(|it| !it.space().is_orphaned()) else {
            return false;
        };
        let now = (supply.spare() < supply.reserve).then(|| instance.vm.resident_size());
        let is_busy = instance.space().caller.call().is_some() || instance.threads.any_live();
        let is_growing = before.map_or(is_busy, |before| now > Some(before));
        if supply.spare() == 0 && is_growing && now > Some(supply.free) {
            instance.starved.store(true, SeqCst);
            instance
                .threads
                .all()
                .iter()
                .for_each(|thread| _ = thread.control.request_interrupt(State::InMonitor));
        }
        *before = now;
        instance.mappings().writable_size() >= LARGE
    });
    if watched.list.is_empty() {
        watched.owner = 0;
        return None;
    }
    Some(Duration::from_secs_f64((supply.spare() as f64 / FASTEST).clamp(0.003, 0.5)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_groups_cache_counts_as_free_and_no_limit_is_no_supply() {
        let folder = std::env::temp_dir().join(format!("sdrad-group-{}", os::pid()));
        fs::create_dir_all(&folder).unwrap();
        let supply = |limit| {
            let table = "file 9\ninactive_file 300\nactive_file 20\n";
            for (name, text) in [("max", limit), ("now", "1073741000\n"), ("memory.stat", table)] {
                fs::write(folder.join(name), text).unwrap();
            }
            Supply::of_group(&folder, ["max", "now", ""])
        };
        assert_eq!(supply("1073741824\n"), Some(Supply { free: 824 + 320, reserve: 64 << 20 }));
        assert_eq!(supply("max\n"), None);
        fs::remove_dir_all(&folder).unwrap();
    }
}
