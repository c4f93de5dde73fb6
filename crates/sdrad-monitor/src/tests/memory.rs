//! Host: mappings, faults and the snapshot.

use libc::*;
use sdrad_base::os::{self, WRITABLE, page_size};
use sdrad_base::{Error, ErrorKind};
use sdrad_platform::{Cause, Exit};

use super::fake::{Guest, forwarded};

const ANONYMOUS: usize = (MAP_PRIVATE | MAP_ANONYMOUS) as usize;

fn map(guest: &mut Guest, length: usize) -> Result<usize, Error> {
    guest
        .syscall(SYS_mmap, &[0, length, WRITABLE as usize, ANONYMOUS, usize::MAX])
        .map(|address| address as usize)
}

#[test]
fn mapping_is_made_within_the_arena() {
    let mut guest = Guest::new();
    let range = os::span(map(&mut guest, 3 * page_size()).unwrap(), 3 * page_size());
    assert!(os::encloses(&guest.task.instance.arena().usable, &range));
    assert_eq!(guest.guard.read::<u64>(range.end - 8), Some(0));
    assert_eq!(guest.syscall(SYS_munmap, &[range.start, range.len()]).unwrap(), 0);
    assert_eq!(guest.guard.read::<u64>(range.start), None);
    assert!(forwarded().is_empty());
}

#[test]
fn hosts_pages_cannot_be_remapped() {
    let mut guest = Guest::new();
    let hosts = vec![7_u8; 2 * page_size()];
    let page = os::page_up(os::address_of(&*hosts));
    for (number, arguments) in [
        (SYS_munmap, [page, page_size(), 0, 0, 0]),
        (SYS_mprotect, [page, page_size(), PROT_NONE as usize, 0, 0]),
        (SYS_madvise, [page, page_size(), MADV_DONTNEED as usize, 0, 0]),
        (SYS_mremap, [page, page_size(), 2 * page_size(), MREMAP_MAYMOVE as usize, 0]),
        (SYS_mmap, [page, page_size(), 0, ANONYMOUS | MAP_FIXED as usize, usize::MAX]),
    ] {
        assert_eq!(guest.syscall(number, &arguments).unwrap_err().kind(), ErrorKind::SyscallDenied);
    }
    assert!(hosts.iter().all(|byte| *byte == 7));
}

#[test]
fn reset_undoes_writes_and_mappings() {
    let mut guest = Guest::new();
    let (instance, word) = (guest.task.instance.clone(), guest.memory.start + page_size());
    assert!(instance.space().write(&guest.guard, word, &[1_u64]));
    instance.vm.memory(&guest.guard).take_snapshot().unwrap();

    // The first write to a page faults, and the monitor saves it.
    assert!(!instance.space().write(&guest.guard, word, &[2_u64]));
    guest.write_fault(word, Cause::Protection).unwrap();
    assert!(instance.space().write(&guest.guard, word, &[2_u64]));
    let added = map(&mut guest, page_size()).unwrap();

    instance.vm.memory(&guest.guard).restore().unwrap();
    assert_eq!(guest.guard.read::<u64>(word), Some(1));
    assert!(instance.mappings().is_free(&os::span(added, page_size())));
}

#[test]
fn memory_limit_ends_the_call() {
    let mut guest = Guest::new();
    guest.task.instance.vm.memory(&guest.guard).set_limit(Some(1 << 20), &[]).unwrap();
    map(&mut guest, 1 << 19).unwrap();
    assert_eq!(map(&mut guest, 1 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn each_exit_has_its_outcome() {
    let mut guest = Guest::new();
    let (hosts, below_the_stack) = (0_u8, guest.memory.start - 8);
    guest.stop(Exit::Interrupted).unwrap();
    let error = guest.write_fault(os::address_of(&hosts), Cause::Foreign).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AccessViolation);
    guest.task.cpu.registers.set_sp(below_the_stack);
    let error = guest.write_fault(below_the_stack, Cause::Protection).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StackOverflow);
}
