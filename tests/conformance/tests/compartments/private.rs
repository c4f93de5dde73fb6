//! Neither the host nor another domain can read a private domain.

use sdrad::{Backend, Domain, ErrorKind};

#[test]
fn process_back_end_says_why_it_has_none() {
    let error = Domain::builder().backend(Backend::Process).private(true).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("the host maps their memory"), "{error}");
}

#[cfg(target_arch = "x86_64")]
mod with_keys {
    use std::arch::asm;
    use std::fs::File;
    use std::hint::black_box;
    use std::io::Read;
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::os::unix::fs::FileExt;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use sdrad::ErrorKind::{AccessViolation, Panic, SyscallDenied, Timeout, Unsupported};
    use sdrad::{Builder, HostAccess, Policy};
    use sdrad_fixtures::code::mappings;
    use sdrad_fixtures::registers::Registers;
    use sdrad_fixtures::{fx_load, fx_registers_survive, fx_store, in_child};

    use super::*;
    use common::*;

    fn builder(private: bool) -> Builder {
        keyed().private(private)
    }

    fn private() -> Domain {
        builder(true).build().unwrap()
    }

    /// The secret of these tests. The host knows only its complement, so that a search of the
    /// host's memory does not find the test's own copy.
    const COMPLEMENT: u64 = 0x8c9a_9c8d_9a8b_dede;

    fn secret() -> u64 {
        !black_box(COMPLEMENT)
    }

    #[test]
    fn refusal_by_the_process_back_end_takes_no_keys() {
        let keys_after = |refusal: bool| {
            let outcome = in_child(|| {
                if refusal {
                    Domain::builder().backend(Backend::Process).private(true).build().unwrap_err();
                }
                print!("{}", keyed().build().unwrap().protection().unwrap().keys);
            });
            outcome.assert_finished();
            outcome.stdout
        };
        assert_eq!(keys_after(true), keys_after(false));
    }

    fn keep_secret(domain: &mut Domain) -> usize {
        domain.call(|| vec![secret(); 512].leak().as_ptr() as usize).unwrap()
    }

    /// How often the secret stands in memory that this thread can read. The kernel does the
    /// reading, with the thread's rights.
    fn copies_in_reach() -> usize {
        // On Linux 6.1 each write that faults takes a slot of a pipe, until it blocks.
        let file = unsafe { File::from_raw_fd(libc::memfd_create(c"copy".as_ptr(), 0)) };
        let (mut page, mut found) = (vec![0_u8; 4096], 0);
        let own = page.as_ptr() as usize & !4095;
        for (range, ..) in mappings().into_iter().filter(|it| it.1.starts_with("rw")) {
            let mut resident = vec![0; range.len() / 4096];
            unsafe { libc::mincore(range.start as _, range.len(), resident.as_mut_ptr()) };
            for (address, _) in range.step_by(4096).zip(resident).filter(|it| it.1 & 1 != 0) {
                if address.wrapping_sub(own) > 4096
                    && unsafe { libc::pwrite(file.as_raw_fd(), address as _, 4096, 0) } == 4096
                {
                    file.read_exact_at(&mut page, 0).unwrap();
                    let words = page.as_chunks::<8>().0.iter();
                    let is_it = |word: &&[u8; 8]| word.map(|b| !b) == COMPLEMENT.to_ne_bytes();
                    found += words.filter(is_it).count();
                    page.fill(0);
                }
            }
        }
        found
    }

    #[test]
    fn host_cannot_read_it_whether_it_has_a_key_or_not() {
        for (is_private, parked) in [(false, false), (true, false), (true, true)] {
            let outcome = in_child(|| {
                let mut domain = builder(is_private).build().unwrap();
                let address = keep_secret(&mut domain);
                let others: Vec<Domain> =
                    (0..if parked { 7 } else { 0 }).map(|_| private()).collect();
                assert_eq!(unsafe { fx_load(address) }, secret() as u8);
                drop(others);
            });
            assert_eq!(outcome.signal(), is_private.then_some(libc::SIGSEGV));
            assert_eq!(outcome.finished, !is_private);
        }
    }

    #[test]
    fn neither_a_callback_nor_its_thread_nor_a_handler_can_read_it() {
        static ADDRESS: AtomicUsize = AtomicUsize::new(0);
        static READS: AtomicUsize = AtomicUsize::new(0);
        static TRIES: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn try_to_read(_: i32) {
            let path = ADDRESS.load(SeqCst) as *const libc::c_char;
            READS.fetch_add(
                (failure(unsafe { libc::access(path, 0) }) != libc::EFAULT).into(),
                SeqCst,
            );
            TRIES.fetch_add(1, SeqCst);
        }
        for is_private in [false, true] {
            in_child(|| {
                install(libc::SIGUSR1, try_to_read, 0);
                let mut domain = builder(is_private).build().unwrap();
                ADDRESS.store(keep_secret(&mut domain), SeqCst);
                let (caller, tries) = (unsafe { libc::pthread_self() }, &TRIES);
                let in_host = |()| {
                    try_to_read(0);
                    std::thread::spawn(|| try_to_read(0)).join().unwrap();
                    std::thread::spawn(move || {
                        std::thread::sleep(Duration::from_millis(20));
                        unsafe { libc::pthread_kill(caller, libc::SIGUSR1) }
                    });
                };
                sdrad::with_callback(in_host, |callback| {
                    domain.call(|| {
                        callback.call(());
                        while tries.load(SeqCst) < 3 {}
                    })
                })
                .unwrap();
                try_to_read(0);
                assert_eq!(READS.load(SeqCst), if is_private { 0 } else { 4 });
            })
            .assert_finished();
        }
    }

    #[test]
    fn no_other_domain_can_read_it_nor_have_the_kernel_do_so() {
        let mut domain = private();
        let address = keep_secret(&mut domain);
        for other in [builder(false), builder(true), Domain::builder().backend(Backend::Process)] {
            let mut other = other.build().unwrap();
            fails_in(&mut other, AccessViolation, || unsafe { fx_load(address) });
            let errnos = other.call(|| unsafe {
                let (_reader, writer) = std::io::pipe().unwrap();
                let written = failure(libc::write(writer.as_raw_fd(), address as _, 8));
                [written, failure(libc::access(address as _, 0))]
            });
            assert_eq!(errnos.unwrap(), [libc::EFAULT; 2]);
        }
        assert_eq!(
            domain.call(|| unsafe { *(address as *const u64) == secret() }).ok(),
            Some(true)
        );
    }

    #[test]
    fn only_declared_results_cross() {
        let mut domain = private();
        let key = domain.create(|| vec![7_u8; 100_000]).unwrap();
        let copy = domain.call_on(&key, |key| (key.clone(), key.as_ptr())).unwrap();
        assert_eq!(copy.0, [7; 100_000]);
        assert_eq!(domain.read(copy.1).unwrap_err().kind(), Unsupported);
        assert_eq!(domain.read_c_str(copy.1.cast()).unwrap_err().kind(), Unsupported);

        let mut buffer = domain.buffer(3).unwrap();
        domain.call_into(&mut buffer, |bytes| bytes.fill(1)).unwrap();
        assert_eq!(domain.view(&buffer).unwrap(), [1; 3]);
        assert_eq!(domain.call(|| unsafe { libc::close(-1) }).unwrap(), -1);
        assert_eq!(domain.errno(), libc::EBADF);
    }

    /// Puts the secret in every register that it can, and then runs `$code`.
    macro_rules! with_secret_in_registers {
        ($($code:literal),*) => {
            unsafe {
                asm!(
                    "not rdx", "movq xmm0, rdx", "punpcklqdq xmm0, xmm0",
                    ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                    "movaps xmm\\n, xmm0", ".endr",
                    ".irp r, rax, rcx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15",
                    "mov \\r, rdx", ".endr",
                    $($code,)*
                    inout("rdx") COMPLEMENT => _, out("r12") _, out("r13") _, out("r14") _,
                    out("r15") _, clobber_abi("C"),
                )
            }
        };
    }

    #[test]
    fn registers_are_cleared_on_exit() {
        for is_private in [false, true] {
            let mut domain = builder(is_private).build().unwrap();
            domain.call(|| with_secret_in_registers!()).unwrap();
            let (low, high): (u64, u64);
            unsafe { asm!("movq {}, xmm11", "movq {}, xmm15", out(reg) low, out(reg) high) };
            assert_eq!([!low, !high].map(|it| it == COMPLEMENT), [!is_private; 2]);
        }
    }

    #[test]
    fn widest_registers_are_cleared_on_exit() {
        in_child(|| {
            let registers = Registers::enable();
            let seen = |is_private: bool| {
                let mut domain = builder(is_private).build().unwrap();
                [(); 3].map(|()| {
                    domain.call(|| registers.mark()).unwrap();
                    registers.marked()
                })
            };
            assert_eq!(seen(true), [0; 3]);
            assert_eq!(seen(false)[2] & registers.lasting(), registers.lasting());
        })
        .assert_finished();
    }

    #[test]
    fn no_trap_checkpoint_or_error_leaves_a_copy_where_the_host_can_read_it() {
        extern "C" fn handler(_: i32) {}
        for is_private in [false, true] {
            in_child(|| {
                let limited = builder(is_private).timeout(Duration::from_secs(1));
                let mut domain = limited.build().unwrap();
                keep_secret(&mut domain);
                domain.checkpoint().unwrap();
                let mut counts = Vec::new();
                let address = keep_secret(&mut domain);
                let traps = || {
                    // A first write, a system call, and a signal for its own handler.
                    unsafe { fx_store(address - 4096, fx_load(address - 4096)) };
                    with_secret_in_registers!("mov eax, 39", "syscall");
                    install(libc::SIGTRAP, handler, 0);
                    with_secret_in_registers!("int3");
                };
                domain.call(traps).unwrap();
                domain
                    .call(|| {
                        std::thread::spawn(|| with_secret_in_registers!("int3")).join().is_ok()
                    })
                    .unwrap();
                counts.push(copies_in_reach());
                let crash =
                    domain.call(|| with_secret_in_registers!("push rdx", "ud2")).unwrap_err();
                counts.push(copies_in_reach());
                let timeout = domain.call(|| with_secret_in_registers!("2: jmp 2b")).unwrap_err();
                counts.push(copies_in_reach());
                assert_eq!(timeout.kind(), Timeout);
                assert!(counts.iter().all(|count| (*count == 0) == is_private), "{counts:?}");
                drop(crash);
            })
            .assert_finished();
        }
    }

    #[test]
    fn no_handler_of_the_hosts_ever_sees_its_registers() {
        static SIGNALS: AtomicUsize = AtomicUsize::new(0);
        static SEEN: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn handler(_: i32, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
            let floats = unsafe { (*context.uc_mcontext.fpregs)._xmm[13].element };
            let words = [floats[0], context.uc_mcontext.gregs[libc::REG_R10 as usize] as u32];
            SEEN.fetch_add(words.map(|word| !word).contains(&(COMPLEMENT as u32)).into(), SeqCst);
            SIGNALS.fetch_add(1, SeqCst);
        }
        for is_private in [false, true] {
            in_child(|| {
                let handler: extern "C" fn(i32) =
                    unsafe { std::mem::transmute(handler as *const ()) };
                install(libc::SIGUSR1, handler, libc::SA_SIGINFO);
                let mut domain = builder(is_private).build().unwrap();
                interrupt_often();
                while SIGNALS.load(SeqCst) < if is_emulated() { 300 } else { 10_000 } {
                    (0..20).for_each(|_| domain.call(|| with_secret_in_registers!()).unwrap());
                    domain.call(|| with_secret_in_registers!("mov eax, 39", "syscall")).unwrap();
                }
                assert_eq!(SEEN.load(SeqCst) == 0, is_private);
            })
            .assert_finished();
        }
    }

    /// Sends this thread `SIGUSR1` from now on.
    fn interrupt_often() {
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR1);
        let period =
            libc::timespec { tv_sec: 0, tv_nsec: if is_emulated() { 2_000_000 } else { 50_000 } };
        unsafe {
            let (mut timer, often) =
                (std::ptr::null_mut(), libc::itimerspec { it_interval: period, it_value: period });
            event.sigev_notify_thread_id = libc::gettid();
            assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
            libc::timer_settime(timer, 0, &often, std::ptr::null_mut());
        }
    }

    #[test]
    fn signal_during_a_callback_leaves_the_calls_frames_alone() {
        static SIGNALS: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn handler(_: i32) {
            SIGNALS.fetch_add(1, SeqCst);
        }
        in_child(|| {
            install(libc::SIGUSR1, handler, 0);
            let mut domain = private();
            interrupt_often();
            let goes_on = |()| SIGNALS.load(SeqCst) < if is_emulated() { 300 } else { 5000 };
            let is_intact = sdrad::with_callback(goes_on, |goes_on| {
                domain.call(|| {
                    let canary = black_box([7_u8; 256]);
                    while goes_on.call(()) {}
                    *black_box(&canary) == [7; 256]
                })
            });
            assert!(is_intact.unwrap());
        })
        .assert_finished();
    }

    #[test]
    fn wiping_neither_opens_closed_pages_nor_takes_memory() {
        let mut domain = private();
        fails_in(&mut domain, AccessViolation, || unsafe {
            let page = map_private(4096);
            fx_store(page, 1);
            libc::mprotect(page as _, 4096, libc::PROT_NONE);
            libc::madvise(page as _, 4096, libc::MADV_DONTNEED);
            fx_store(page, 1);
        });

        let faults = || unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::getrusage(libc::RUSAGE_THREAD, &mut usage), usage.ru_minflt).1
        };
        let only_read = || unsafe {
            let start = map_private(4096 * 4096);
            libc::madvise(start as _, 4096 * 4096, libc::MADV_NOHUGEPAGE);
            (0..4096).for_each(|page| _ = fx_load(start + 4096 * page));
        };
        domain.call(only_read).unwrap();
        let before = faults();
        domain.reset().unwrap();
        assert!(faults() - before < 1000);
    }

    #[test]
    fn interrupted_code_goes_on_with_its_registers() {
        let stop = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            // More of them than keys, so that each is interrupted.
            let workers: Vec<_> = (0..8)
                .map(|_| {
                    scope.spawn(|| {
                        let mut domain = private();
                        while domain.stats().key_misses < 2 && stop.load(SeqCst) == 0 {
                            let survived =
                                domain.call(|| unsafe { fx_registers_survive(3_000_000) });
                            assert_eq!(survived.unwrap(), 1);
                        }
                        stop.store(1, SeqCst);
                    })
                })
                .collect();
            drop(workers);
        });
    }

    #[test]
    fn crash_reports_leave_the_contents_out() {
        let word = || black_box("terces").chars().rev().collect::<String>();
        for is_private in [false, true] {
            let mut domain = builder(is_private).policy(Policy::deny_all()).build().unwrap();
            let errors = [
                fails_in(&mut domain, Panic, || -> () { panic!("{}", word()) }),
                fails_in(&mut domain, SyscallDenied, || {
                    std::fs::read(format!("/{}", word())).is_ok()
                }),
                fails_in(&mut domain, AccessViolation, || unsafe { fx_load(0x5ec2e7) }),
                fails_in(&mut domain, AccessViolation, || unsafe {
                    libc::write(2, word().as_ptr().cast(), 6);
                    fx_load(0)
                }),
            ];
            for error in &errors {
                let text = format!("{error:?}").replace("secrets", "");
                assert_eq!(
                    text.contains("secret") || text.contains("5ec2e7"),
                    !is_private,
                    "{text}"
                );
                assert!(error.location().is_some());
                assert_eq!(error.backtrace().unwrap().frames().len() == 1, is_private, "{text}");
            }
            assert_eq!(errors[2].address().is_none(), is_private);
        }
    }

    /// Hands the pages themselves to a pipe, which keeps them after they are unmapped.
    fn pin(address: usize) -> std::io::PipeReader {
        let (reader, writer) = std::io::pipe().unwrap();
        let (page, rights): (libc::iovec, u32);
        page = libc::iovec { iov_base: address as _, iov_len: 4096 };
        unsafe {
            asm!("rdpkru", out("eax") rights, in("ecx") 0, out("edx") _);
            sdrad_sys::sdrad_set_pkru(0);
            assert_eq!(libc::vmsplice(writer.as_raw_fd(), &page, 1, 0), 4096);
            sdrad_sys::sdrad_set_pkru(rights);
        }
        reader
    }

    #[test]
    fn memory_is_wiped_before_it_is_given_back() {
        for is_private in [false, true] {
            for way in ["reset", "crash", "drop", "munmap", "madvise", "small stack"] {
                let mut domain = builder(is_private).build().unwrap();
                let fill = || {
                    let address = map_private(4096);
                    unsafe { std::ptr::write_bytes(address as *mut u8, 0x5a, 4096) };
                    address
                };
                let address = domain.call(fill).unwrap();
                let mut pinned = pin(address);
                match way {
                    "reset" => domain.reset().unwrap(),
                    "crash" => crash(&mut domain),
                    "drop" => (domain.checkpoint().unwrap(), drop(domain)).1,
                    // The thread cannot be armed, so the reset discards the instance.
                    "small stack" => std::thread::scope(|scope| {
                        let thread = std::thread::Builder::new().stack_size(36 << 10);
                        thread.spawn_scoped(scope, || _ = domain.reset()).unwrap();
                    }),
                    "munmap" => _ = domain.call(|| unsafe { libc::munmap(address as _, 4096) }),
                    _ => {
                        _ = domain.call(|| unsafe {
                            libc::madvise(address as _, 4096, libc::MADV_DONTNEED)
                        })
                    }
                }
                let mut page = [1; 4096];
                pinned.read_exact(&mut page).unwrap();
                assert_eq!(page, [if is_private { 0 } else { 0x5a }; 4096], "{way}");
            }
        }
    }

    /// The monitor follows the list with the sealed keys open, so it could read any secret.
    #[test]
    fn robust_list_is_not_followed_out_of_the_domain() {
        let (mut domain, page) = (private(), map_private(4096));
        let is_touched = || {
            let mut state = 0;
            assert_eq!(unsafe { libc::mincore(page as _, 1, &mut state) }, 0);
            state & 1 != 0
        };
        let forge = move || unsafe {
            libc::syscall(libc::SYS_set_robust_list, Box::leak(Box::new([page, 0, 0])).as_ptr(), 24)
        };
        assert_eq!(domain.call(forge).unwrap(), 0);
        domain.reset().unwrap();
        assert!(!is_touched());
        unsafe { (page as *const u8).read_volatile() };
        assert!(is_touched());
    }

    #[test]
    fn core_dumps_leave_all_of_it_out() {
        for is_private in [false, true] {
            let mut domain = builder(is_private).build().unwrap();
            let places = || {
                static GLOBAL: AtomicUsize = AtomicUsize::new(1);
                let (local, mapping) = (black_box(0), map_private(4096));
                unsafe { libc::madvise(mapping as _, 4096, libc::MADV_DODUMP) };
                let heap = Box::into_raw(Box::new(0)) as usize;
                let large = vec![1_u8; 64 << 20].leak().as_ptr() as usize;
                [GLOBAL.as_ptr() as usize, &raw const local as usize, mapping, heap, large]
            };
            for _ in 0..2 {
                let places = domain.call(places).unwrap();
                let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
                for address in places {
                    let holds = |line: &str| {
                        let mut ends =
                            line.split([' ', '-']).map(|it| usize::from_str_radix(it, 16));
                        matches!((ends.next(), ends.next()), (Some(Ok(a)), Some(Ok(b))) if (a..b).contains(&address))
                    };
                    let mut lines = smaps.lines().skip_while(|line| !holds(line));
                    let flags = lines.find(|line| line.starts_with("VmFlags")).unwrap();
                    assert_eq!(flags.contains(" dd"), is_private, "{address:#x}");
                }
                crash(&mut domain);
            }
        }
    }

    #[test]
    fn it_combines_with_the_other_protections_but_starts_no_programs() {
        let hardened = can_harden(Backend::Pku);
        let strict = builder(true).hardened(hardened).host_access(HostAccess::None);
        let mut domain = strict.build().unwrap();
        assert_eq!(domain.call_with("four", |text| format!("{text}!")).unwrap(), "four!");
        crash(&mut domain);
        let protection = domain.protection().unwrap();
        assert!(protection.private && protection.host_access == HostAccess::None, "{protection}");

        let error = builder(true).policy(Policy::standard().allow_exec("/bin/sh")).build();
        assert!(error.unwrap_err().to_string().contains("private domain cannot start programs"));
    }
}
