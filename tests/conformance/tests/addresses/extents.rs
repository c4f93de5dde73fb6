//! Mappings that need further ranges of addresses.

use crate::*;

#[test]
fn twenty_thousand_mappings_fit_and_their_holes_are_used_again() {
    // They are most of what the domains of a process may have.
    in_child(|| {
        let fill = || {
            let rights = [PROT_READ, WRITABLE].into_iter().cycle().take(20_000);
            let mut all: Vec<usize> = Vec::with_capacity(20_000);
            all.extend(rights.map(|rights| try_map(PAGE, rights, ANONYMOUS, -1).unwrap()));
            let (hole, end) = (all[10_001], all[19_999]);
            unmap(hole, PAGE);
            let (wide, narrow) = (map_private(2 * PAGE), map_private(PAGE));
            all.sort_unstable();
            all.dedup();
            (all.len(), wide > end, narrow == hole, end)
        };
        let mut domain = Domain::builder().memory_limit(12_288 * PAGE).build().unwrap();
        let (count, passes_over, fills, end) = domain.call(fill).unwrap();
        assert!(count == 20_000 && passes_over && fills);
        fails_in(&mut domain, OutOfMemory, || map_private(12_288 * PAGE));
        assert_eq!(domain.call(|| raw(SYS_msync, [end, PAGE, 0])).unwrap(), ENOMEM);
    })
    .assert_finished();
}

fn reserve(length: usize) -> usize {
    try_map(length, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1).unwrap()
}

/// A writable terabyte, whose first and last bytes hold 7.
fn terabyte() -> usize {
    let start = map(TIB, ANONYMOUS | MAP_NORESERVE, -1);
    [start, start + TIB - 1].into_iter().for_each(|address| store(address, 7));
    start
}

fn ends(start: usize) -> [u8; 2] {
    [load(start), load(start + TIB - 1)]
}

fn is_mapped(page: usize) -> bool {
    raw(SYS_msync, [page, PAGE, MS_ASYNC as usize]) == 0
}

#[test]
fn reserved_terabyte_is_committed_piece_by_piece() {
    let outcome = as_the_kernel(|| {
        let start = reserve(TIB);
        let (middle, last) = (start + TIB / 2, start + TIB - PAGE);
        let fixed = (ANONYMOUS | MAP_FIXED) as usize;
        assert_eq!(raw(SYS_mmap, [middle, GIB, WRITABLE as usize, fixed]), 0);
        assert_eq!(raw(SYS_mprotect, [last, PAGE, WRITABLE as usize]), 0);
        store(middle, 1);
        store(last, 2);
        let before = [load(middle), load(last)];
        assert_eq!(raw(SYS_madvise, [start, TIB, MADV_DONTNEED as usize]), 0);
        let after = [load(middle), load(last)];
        unmap(start, TIB);
        (before, after)
    });
    assert_eq!(outcome, ([1, 2], [0, 0]));
}

#[test]
fn file_is_mapped_with_a_terabyte_to_grow_into() {
    for rights in [PROT_READ, WRITABLE] {
        let seen = as_the_kernel(|| {
            let mut file = numbered_file(1);
            let start = try_map(TIB, rights, MAP_SHARED, file.as_raw_fd()).unwrap();
            file.write_all(&[9]).unwrap();
            let larger = try_remap(start, TIB, 2 * TIB).unwrap();
            let seen = [load(larger), load(larger + PAGE)];
            unmap(larger, 2 * TIB);
            seen
        });
        assert_eq!(seen, [1, 9]);
    }
}

#[test]
fn further_addresses_serve_for_buffers_stacks_code_and_results() {
    extern "C" fn double(value: *mut c_void) -> *mut c_void {
        (value as usize * 2) as *mut c_void
    }
    let seen = as_the_kernel(|| unsafe {
        let start = terabyte();
        let (reader, writer) = std::io::pipe().unwrap();
        for round in 1..4 {
            let entry = (start + PAGE) as *mut pollfd;
            entry.write(pollfd { fd: reader.as_raw_fd(), events: POLLIN, revents: 0 });
            assert_eq!(write(writer.as_raw_fd(), start as _, 1), 1);
            assert_eq!(poll(entry, 1, 0), 1);
            assert_eq!(read(reader.as_raw_fd(), (start + round) as _, 1), 1);
        }
        assert_eq!(raw(SYS_uname, [start + 2 * PAGE]), 0);

        let (mut attributes, mut thread, mut doubled) = (std::mem::zeroed(), 0, null_mut());
        pthread_attr_init(&mut attributes);
        pthread_attr_setstack(&mut attributes, (start + GIB) as _, 1 << 20);
        assert_eq!(pthread_create(&mut thread, &attributes, double, 21 as _), 0);
        assert_eq!(pthread_join(thread, &mut doubled), 0);

        let code = start + 2 * GIB;
        (code as *mut u64).write(cfg_select! {
            target_arch = "x86_64" => { 0xc300_0000_05b8 } // mov eax, 5; ret
            _ => { 0xd65f_03c0_5280_00a0 } // mov w0, 5; ret
        });
        assert_eq!(raw(SYS_mprotect, [code, PAGE, (PROT_READ | PROT_EXEC) as usize]), 0);
        let function = std::mem::transmute::<usize, extern "C" fn() -> u32>(code);
        let seen = (load(start + 3), load(start + 2 * PAGE), doubled as usize);
        let returned = sdrad::translate(function).unwrap()();
        unmap(start, TIB);
        (seen, returned)
    });
    assert_eq!(seen, ((7, b'L', 42), 5));

    let (is_far, bytes) = inside(|| {
        // This leaves the first range no room for a large allocation.
        let first = map_private(PAGE);
        while reserve(4 << 20).abs_diff(first) < 16 * GIB {}
        let bytes = vec![4_u8; 8 << 20];
        ((bytes.as_ptr() as usize).abs_diff(first) > 16 * GIB, bytes)
    });
    assert!(is_far && bytes == vec![4; 8 << 20]);
}

#[test]
fn further_addresses_serve_in_each_mode() {
    for is_hardened in hardenings() {
        let builder = Domain::builder().hardened(is_hardened).host_access(HostAccess::None);
        let name = || {
            let start = terabyte();
            (raw(SYS_uname, [start]), ends(start))
        };
        assert_eq!(builder.build().unwrap().call(name).unwrap(), (0, [b'L', 7]));
    }
}

#[test]
fn memory_limit_of_a_hardened_domain_bounds_its_addresses() {
    for is_hardened in hardenings() {
        let mut domain = Domain::builder().hardened(is_hardened).memory_limit(GIB).build().unwrap();
        let outcome = domain.call(|| _ = reserve(TIB)).map_err(|error| error.kind());
        assert_eq!(outcome, if is_hardened { Err(OutOfMemory) } else { Ok(()) });
    }
}

#[test]
fn reset_and_drop_give_the_addresses_back() {
    in_child(|| {
        // Together they take more than a process has.
        let mut domains: Vec<Domain> = (0..16).map(|_| Domain::new()).collect();
        for (index, domain) in domains.iter_mut().enumerate() {
            let start = domain.call(|| reserve(10 * TIB)).unwrap();
            assert!(is_mapped(start + TIB));
            match index % 3 {
                0 => domain.reset().unwrap(),
                1 => crash(domain),
                _ => *domain = Domain::new(),
            }
            assert!(!is_mapped(start + TIB));
        }
    })
    .assert_finished();
}

#[test]
fn addresses_that_have_gone_back_to_the_host_are_closed_to_the_domain() {
    in_child(|| {
        let mut domain = Domain::new();
        let fill = |page: usize| unsafe {
            let zero = open(c"/dev/zero".as_ptr(), O_RDONLY);
            [(); 2].map(|()| failure(read(zero, page as _, 1)))
        };
        let page = domain.call(|| terabyte() + TIB / 2).unwrap();
        assert_eq!(domain.call(|| fill(page)).unwrap(), [0; 2]);
        domain.reset().unwrap();
        assert_eq!(raw(SYS_mmap, [page, PAGE, 3, (ANONYMOUS | MAP_FIXED_NOREPLACE) as usize]), 0);
        store(page, 9);
        assert_eq!(domain.call(|| (fill(page), load(page))).unwrap(), ([EFAULT; 2], 9));
        fails_in(&mut domain, AccessViolation, || store(page, 1));
        fails_in(&mut domain, SyscallDenied, || unmap(page, PAGE));
        assert_eq!(load(page), 9);
    })
    .assert_finished();
}

#[test]
fn addresses_that_were_the_hosts_start_as_zeros() {
    in_child(|| {
        let mut domain = Domain::new();
        // The kernel gives out the same addresses again, unless a thread of the runtime has taken some.
        let seen = (0..20).find_map(|_| {
            let page = domain.call(|| terabyte() + TIB / 2).unwrap();
            domain.reset().unwrap();
            let flags = (ANONYMOUS | MAP_FIXED_NOREPLACE) as usize;
            assert_eq!(raw(SYS_mmap, [page, PAGE, 3, flags]), 0);
            store(page, 9);
            assert_eq!(domain.call(|| load(page)).unwrap(), 9);
            unmap(page, PAGE);
            let again = || (page.wrapping_sub(terabyte()) < TIB).then(|| load(page));
            let seen = domain.call(again).unwrap();
            domain.reset().unwrap();
            seen
        });
        assert_eq!(seen, Some(0));
    })
    .assert_finished();
}

#[test]
fn further_addresses_are_closed_to_other_domains_and_have_guards() {
    let (mut owner, mut other) = (Domain::new(), Domain::new());
    let start = owner.call(terabyte).unwrap();
    fails_in(&mut other, AccessViolation, || load(start));
    fails_in(&mut other, AccessViolation, || store(start, 1));
    fails_in(&mut other, SyscallDenied, || unmap(start, PAGE));
    let leak = || {
        let (_reader, writer) = std::io::pipe().unwrap();
        [raw(SYS_write, [writer.as_raw_fd() as usize, start, 1]), raw(SYS_uname, [start])]
    };
    assert_eq!(other.call(leak).unwrap(), [EFAULT; 2]);
    // More domains than keys take the owner's away, and get it.
    let mut others: Vec<Domain> = (0..20).map(|_| Domain::new()).collect();
    others.iter_mut().for_each(|other| _ = fails_in(other, AccessViolation, || load(start)));
    assert_eq!(owner.call(|| ends(start)).unwrap(), [7; 2]);

    fails(AccessViolation, || store(terabyte() - 1, 1));
    fails(SyscallDenied, || unmap(terabyte() - PAGE, 2 * PAGE));
    fails(SyscallDenied, || unmap(terabyte(), TIB + 2 * GIB));
}

#[test]
fn child_reads_its_parents_further_addresses_and_cannot_write_them() {
    let seen = inside(|| {
        let (start, mut child) = (terabyte(), Domain::new());
        let written = child.call(|| store(start, 1)).unwrap_err().kind() == AccessViolation;
        (child.call(|| ends(start)).unwrap(), written)
    });
    assert_eq!(seen, ([7; 2], true));
}

#[test]
fn checkpoint_holds_a_terabyte() {
    let scratch = sdrad_fixtures::process::Scratch::new();
    std::fs::write(scratch.join("data"), [5; PAGE]).unwrap();
    let mut domain = Domain::new();
    let set_up = || {
        let file = File::open(scratch.join("data")).unwrap();
        [terabyte(), reserve(TIB), try_map(TIB, PROT_READ, MAP_SHARED, file.as_raw_fd()).unwrap()]
    };
    let all @ [written, reserved, shown] = domain.call(set_up).unwrap();
    domain.checkpoint().unwrap();
    for round in 0..8 {
        let change = || match round % 4 {
            0 => [0, TIB / 2].into_iter().for_each(|at| store(written + at, 1)),
            1 => assert_eq!(raw(SYS_madvise, [written, TIB, MADV_DONTNEED as usize]), 0),
            2 => _ = terabyte(),
            _ => all.into_iter().for_each(|start| unmap(start, TIB)),
        };
        domain.call(change).unwrap();
        domain.reset().unwrap();
        let look = || (ends(written), load(written + TIB / 2), is_mapped(reserved), load(shown));
        assert_eq!(domain.call(look).unwrap(), ([7; 2], 0, true, 5));
    }
}

#[test]
fn fork_beside_a_terabyte_leaves_it_as_it_was() {
    let run = || unsafe {
        let start = terabyte();
        let child = fork();
        if child == 0 {
            store(start, 1);
            store(start + TIB / 2, 1);
            _exit(0);
        }
        assert_eq!(waitpid(child, null_mut(), 0), child);
        (ends(start), load(start + TIB / 2))
    };
    let policy = sdrad::Policy::standard().allow_exec("/bin/true");
    assert_eq!(Domain::builder().policy(policy).build().unwrap().call(run).unwrap(), ([7; 2], 0));
}

#[test]
fn memory_limit_counts_what_is_writable_in_further_addresses() {
    let mut domain = Domain::builder().memory_limit(8 << 20).build().unwrap();
    let commit = |length| raw(SYS_mprotect, [reserve(TIB), length, WRITABLE as usize]);
    assert_eq!(domain.call(|| commit(4 << 20)).unwrap(), 0);
    fails_in(&mut domain, OutOfMemory, || [commit(3 << 20), commit(3 << 20), commit(3 << 20)]);
    fails_in(&mut domain, OutOfMemory, terabyte);
}

#[test]
fn leak_of_addresses_leaves_some_for_the_host_and_other_domains() {
    in_child(|| {
        let leak = || {
            let map = || try_map(TIB / 4, PROT_NONE, ANONYMOUS, -1);
            ((0..).take_while(|_| map().is_ok()).count() / 4, map())
        };
        let mut hoarder = Domain::new();
        let (terabytes, refusal) = hoarder.call(leak).unwrap();
        // AArch64 may have twice the addresses, and the first stack lies at their end.
        let scale = if unsafe { libc::getauxval(libc::AT_RANDOM) } >> 47 != 0 { 2 } else { 1 };
        assert!((40..=48).contains(&(terabytes / scale)) && refusal == Err(ENOMEM), "{terabytes}");
        assert_eq!(inside(|| ends(terabyte())), [7; 2]);
        unmap(reserve(16 * TIB), 16 * TIB);
    })
    .assert_finished();
}

mod slow_in_a_guest {
    use super::*;

    #[test]
    fn terabyte_moves_with_what_it_holds() {
        for rights in [PROT_NONE, WRITABLE] {
            let seen = as_the_kernel(|| {
                let start = terabyte();
                assert_eq!(raw(SYS_mprotect, [start, TIB, rights as usize]), 0);
                let larger = try_remap(start, TIB, 2 * TIB).unwrap();
                assert_eq!(raw(SYS_mprotect, [larger, 2 * TIB, PROT_READ as usize]), 0);
                let seen = [ends(larger), ends(larger + TIB)];
                unmap(larger, 2 * TIB);
                seen
            });
            assert_eq!(seen, [[7, 7], [0, 0]]);
        }
    }
}

mod slow {
    use super::*;

    #[test]
    fn many_small_domains_fit_beside_terabytes() {
        in_child(|| {
            // Each new process copies the mappings of all others, so a thousand take minutes.
            let count = if default_backend() == sdrad::Backend::Pku { 1000 } else { 150 };
            let start = |index: usize| {
                let mut domain = Domain::new();
                let start = domain.call(|| index.is_multiple_of(100).then(terabyte)).unwrap();
                (domain, start)
            };
            for (mut domain, start) in (0..count).map(start).collect::<Vec<_>>() {
                assert_eq!(domain.call(|| start.map(ends)).unwrap(), start.map(|_| [7; 2]));
            }
        })
        .assert_finished();
    }
}
