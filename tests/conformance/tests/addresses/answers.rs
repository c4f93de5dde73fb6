//! Odd and invalid calls get the answer of the kernel.

use crate::*;

#[test]
fn invalid_range_gets_the_kernels_error() {
    let hosts = map_private(2 * PAGE);
    let errors = as_the_kernel(|| {
        let (own, mut errors) = (map_private(2 * PAGE), Vec::new());
        let endless = usize::MAX - PAGE + 1;
        let ranges = [
            (usize::MAX, PAGE),
            (hosts + 1, PAGE),
            (own + 1, PAGE),
            (own, endless),
            (hosts, endless),
        ];
        for (address, length) in ranges.into_iter().chain([(own, 0), (hosts, 0), (hosts + 1, 0)]) {
            errors.push([
                raw(SYS_munmap, [address, length]),
                raw(SYS_mprotect, [address, length, PROT_READ as usize]),
                raw(SYS_madvise, [address, length, MADV_DONTNEED as usize]),
                raw(SYS_msync, [address, length, MS_ASYNC as usize]),
                raw(SYS_mmap, [address.min(1 << 62), length, 0, (ANONYMOUS | MAP_FIXED) as usize]),
                raw(SYS_mremap, [address, length, 0]),
            ]);
        }
        errors
    });
    assert_eq!(errors[0], [EINVAL, EINVAL, EINVAL, EINVAL, ENOMEM, EINVAL]);
}

#[test]
fn invalid_flags_get_the_kernels_error() {
    let hosts = map_private(PAGE);
    as_the_kernel(|| {
        let (own, file) = (map_private(2 * PAGE), numbered_file(1));
        let fd = file.as_raw_fd();
        let mapping = |rights, flags, fd| try_map(PAGE, rights, flags, fd).err().unwrap_or(0);
        let shown = try_map(PAGE, WRITABLE, MAP_PRIVATE, fd).unwrap();
        vec![
            raw(SYS_madvise, [0, 0, 9999]),
            raw(SYS_madvise, [hosts, PAGE, 9999]),
            raw(SYS_madvise, [NOWHERE, PAGE, 9999]),
            raw(SYS_madvise, [shown, PAGE, MADV_FREE as usize]),
            raw(SYS_mprotect, [hosts, PAGE, 0x100]),
            raw(SYS_mprotect, [own, PAGE, WRITABLE as usize | 8]),
            raw(SYS_mprotect, [own, PAGE, (WRITABLE | PROT_GROWSDOWN) as usize]),
            raw(SYS_mremap, [hosts, PAGE, PAGE, 0x100]),
            raw(SYS_mremap, [own, PAGE, PAGE, MREMAP_FIXED as usize, hosts]),
            raw(SYS_mremap, [own, PAGE, PAGE, MOVE_TO as usize, hosts + 1]),
            raw(SYS_mremap, [own, 2 * PAGE, PAGE, MOVE_TO as usize, own + PAGE]),
            raw(SYS_msync, [own, 0, (MS_SYNC | MS_ASYNC) as usize]),
            raw(SYS_mincore, [NOWHERE + 1, PAGE, own]),
            raw(SYS_mmap, [0, PAGE, 0, ANONYMOUS as usize, 0, 1]),
            raw(SYS_mmap, [0, 0, 0, MAP_PRIVATE as usize, usize::MAX]),
            raw(SYS_mmap, [own + 1, PAGE, 0, (ANONYMOUS | MAP_FIXED_NOREPLACE) as usize]),
            mapping(PROT_READ | 0x100, ANONYMOUS, -1),
            mapping(PROT_READ, ANONYMOUS | MAP_SYNC, -1),
            mapping(PROT_READ, MAP_SHARED_VALIDATE | MAP_ANONYMOUS, -1),
            mapping(WRITABLE, MAP_SHARED_VALIDATE | MAP_SYNC, fd),
            mapping(WRITABLE, MAP_SHARED | MAP_SYNC, fd),
            mapping(PROT_READ, MAP_PRIVATE | MAP_HUGETLB, fd),
            mapping(PROT_READ, MAP_PRIVATE | MAP_GROWSDOWN, fd),
        ]
    });
}

fn calls_on(address: usize, length: usize) -> [i32; 5] {
    [
        raw(SYS_munmap, [address, length]),
        raw(SYS_mprotect, [address, length, PROT_READ as usize]),
        raw(SYS_madvise, [address, length, MADV_DONTNEED as usize]),
        raw(SYS_madvise, [address, length, MADV_WILLNEED as usize]),
        raw(SYS_mremap, [address, length, PAGE]),
    ]
}

#[test]
fn call_on_addresses_that_nobody_has_is_harmless() {
    for (address, length) in [(0, PAGE), (0, 64 << 20), (NOWHERE, PAGE), (NOWHERE, GIB)] {
        let errors = as_the_kernel(|| calls_on(address, length));
        assert_eq!(errors, [0, ENOMEM, ENOMEM, ENOMEM, EFAULT]);
    }
    assert_eq!(as_the_kernel(|| calls_on(1 << 62 | 1 << 54, PAGE))[..2], [EINVAL, ENOMEM]);
}

#[test]
fn range_that_is_only_partly_the_hosts_is_denied() {
    in_child(|| {
        let page = NOWHERE + GIB;
        assert_eq!(raw(SYS_mmap, [page, PAGE, 3, (ANONYMOUS | MAP_FIXED_NOREPLACE) as usize]), 0);
        store(page, 7);
        for before in [PAGE, GIB] {
            fails(SyscallDenied, || raw(SYS_munmap, [page - before, 2 * before]));
        }
        assert_eq!(load(page), 7);
    })
    .assert_finished();
}

#[test]
fn domain_that_cannot_read_the_host_cannot_search_for_it() {
    let mut domain = Domain::builder().host_access(HostAccess::None).build().unwrap();
    assert_eq!(domain.call(|| raw(SYS_munmap, [0, PAGE])).unwrap(), 0);
    fails_in(&mut domain, SyscallDenied, || raw(SYS_munmap, [NOWHERE, PAGE]));
}

#[test]
fn hint_about_the_callers_input_succeeds() {
    let hosts = map_private(PAGE);
    store(hosts, 7);
    let hints = [MADV_SEQUENTIAL, MADV_WILLNEED, MADV_NORMAL];
    let advise = || (hints.map(|it| raw(SYS_madvise, [hosts, PAGE, it as usize])), load(hosts));
    assert_eq!(as_the_kernel(advise), ([0; 3], 7));
}

#[test]
fn calls_across_a_hole_do_what_the_kernels_do() {
    // Another thread could fill the hole.
    in_child(|| {
        let outcome = as_the_kernel(|| {
            let pages = map_private(3 * PAGE);
            [0, 2].into_iter().for_each(|page| store(pages + page * PAGE, 7));
            unmap(pages + PAGE, PAGE);
            let advised = raw(SYS_madvise, [pages, 3 * PAGE, MADV_DONTNEED as usize]);
            let left = [0, 2].map(|page| load(pages + page * PAGE));
            (advised, left, try_remap(pages, 3 * PAGE, PAGE) == Ok(pages))
        });
        assert_eq!(outcome, (ENOMEM, [0, 0], true));
    })
    .assert_finished();
}

#[test]
fn private_mapping_grows_into_its_closed_file() {
    for rights in [PROT_READ, WRITABLE] {
        let seen = as_the_kernel(|| {
            let file = numbered_file(8);
            let first = try_map(3 * PAGE, rights, MAP_PRIVATE, file.as_raw_fd()).unwrap();
            drop(file);
            unmap(first, PAGE);
            if rights == WRITABLE {
                store(first + 2 * PAGE, 77);
            }
            let grown = try_remap(first + PAGE, 2 * PAGE, 4 * PAGE).unwrap();
            let shrunk = try_remap(grown, 4 * PAGE, 3 * PAGE).unwrap();
            let last = try_remap(shrunk, 3 * PAGE, 64 * PAGE).unwrap();
            if rights == WRITABLE {
                store(last + 6 * PAGE, 88);
            }
            (0..7).map(|page| load(last + page * PAGE)).collect::<Vec<_>>()
        });
        let (second, last) = if rights == WRITABLE { (77, 88) } else { (3, 8) };
        assert_eq!(seen, [2, second, 4, 5, 6, 7, last]);
    }
}

#[test]
fn reset_undoes_the_growth_of_a_files_mapping_and_none_grows_into_zeros() {
    let scratch = sdrad_fixtures::process::Scratch::new();
    std::fs::write(scratch.join("data"), [[1; PAGE], [2; PAGE]].concat()).unwrap();
    let mut domain = Domain::new();
    let open = || {
        let file = File::open(scratch.join("data")).unwrap();
        try_map(PAGE, WRITABLE, MAP_PRIVATE, file.as_raw_fd()).unwrap()
    };
    let page = domain.call(open).unwrap();
    domain.call(|| store(page, 7)).unwrap();
    domain.checkpoint().unwrap();
    let grow = || try_remap(page, PAGE, 2 * PAGE).map(|it| [load(it), load(it + PAGE)]);
    assert_eq!(domain.call(grow).unwrap(), Ok([7, 2]));
    domain.reset().unwrap();
    assert_eq!(domain.call(|| (load(page), grow())).unwrap(), (7, Err(ENOMEM)));
}

#[test]
fn old_length_of_zero_maps_shared_pages_again() {
    let seen = as_the_kernel(|| {
        let first = map(PAGE, MAP_SHARED | MAP_ANONYMOUS, -1);
        let second = try_remap(first, 0, PAGE).unwrap();
        store(second, 7);
        (first == second, load(first), try_remap(map_private(PAGE), 0, PAGE))
    });
    assert_eq!(seen, (false, 7, Err(EINVAL)));
}

/// Whether `length` bytes can be mapped as writable, and be made so later, with these `flags`.
fn commit(length: usize, flags: c_int) -> [Result<(), i32>; 2] {
    let at_once = try_map(length, WRITABLE, flags, -1).map(|pages| {
        store(pages + length - 1, 7);
        unmap(pages, length)
    });
    let later = try_map(length, PROT_NONE, flags, -1).and_then(|pages| {
        let errno = raw(SYS_mprotect, [pages, length, WRITABLE as usize]);
        unmap(pages, length);
        if errno == 0 { Ok(()) } else { Err(errno) }
    });
    [at_once, later]
}

#[test]
fn more_than_the_machine_has_is_given_only_without_a_reserve() {
    for mut domain in [Domain::new(), Domain::builder().memory_limit(TIB).build().unwrap()] {
        for flags in [ANONYMOUS, ANONYMOUS | MAP_NORESERVE] {
            for length in [40 * GIB, 900 * GIB] {
                assert_eq!(domain.call(|| commit(length, flags)).unwrap(), commit(length, flags));
            }
        }
    }
}

#[test]
fn search_for_a_streams_owner_follows_no_pointer_to_the_last_address() {
    let mut domain = Domain::new();
    let open = || {
        // An object's type is found 8 bytes below the address in its first word.
        vec![[7; 32], [unsafe { tmpfile() } as usize; 32]].leak();
    };
    domain.call(open).unwrap();
}
