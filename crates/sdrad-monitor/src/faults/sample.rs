//! Host: gives the host's profiler a sample of a thread that has stopped.

use sdrad_platform::runtime::stack;
use sdrad_platform::{MemoryGuard, profiler};

use super::capture::capture;
use crate::task::Task;

/// Call this at each stop while the host has a profiler.
#[cold]
pub fn take_sample(task: &Task, guard: &MemoryGuard) {
    if !task.is_caller() {
        profiler::admit_thread();
    }
    if profiler::is_due() {
        let _ = stack::with_room(|| {
            let capture = task.instance.discloses().then(|| capture(task, guard));
            guard.outside(|| profiler::deliver(task.instance.program, capture.as_deref()));
        });
    }
}
