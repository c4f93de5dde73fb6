//! Runs on the host. A secret is locked except inside a scope on one thread.

mod common;

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{fs, ptr, thread};

use common::{can_harden, eventually, fails_in, failure, in_fork, map_private, raw_fork};
use sdrad::{Backend, Domain, Error, ErrorKind, Secret};
use sdrad_fixtures::{fx_load, fx_store, in_child};

const WORDS: [u8; 16] = *b"swordfish-secret";
const PAGE: usize = 4096;
const ARCH_GET_GS: c_int = 0x1004;
/// More than there are keys.
const MANY: usize = 12;

/// The tests share a few keys, and some wait for a thread while they hold one.
fn alone() -> MutexGuard<'static, ()> {
    static KEYS: Mutex<()> = Mutex::new(());
    KEYS.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

fn address_of<T: ?Sized>(secret: &Secret<T>) -> usize {
    secret.with(|value| ptr::from_ref(value).expose_provenance()).unwrap()
}

fn words() -> (Secret<[u8; 16]>, usize) {
    let secret = Secret::new(WORDS).unwrap();
    let address = address_of(&secret);
    (secret, address)
}

/// Reads through the kernel, which heeds this thread's rights and survives a fault.
fn peek(address: usize) -> Option<[u8; 16]> {
    let (mut reader, writer) = io::pipe().unwrap();
    let written = unsafe { libc::write(writer.as_raw_fd(), address as *const c_void, 16) };
    if written != 16 {
        assert_eq!(failure(written), libc::EFAULT);
        return None;
    }
    let mut bytes = [0; 16];
    reader.read_exact(&mut bytes).unwrap();
    Some(bytes)
}

/// Whether the kernel can store a byte there for this thread.
fn poke(address: usize) -> bool {
    unsafe { libc::syscall(libc::SYS_getrandom, address, 1, 0) == 1 }
}

#[track_caller]
fn refused<R>(result: Result<R, Error>, kind: ErrorKind, text: &str) {
    let error = result.err().expect("it is refused");
    assert!(error.kind() == kind && error.to_string().contains(text), "{error}");
}

/// The value of `field` for the mapping at `address`.
fn mapping_field(address: usize, field: &str) -> String {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let holds = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let mut lines = maps.lines().skip_while(|line| holds(line) != Some(true));
    lines.find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
}

#[test]
fn value_is_locked_except_inside_a_scope() {
    let _alone = alone();
    let (mut secret, address) = words();
    assert_eq!(peek(address), None);
    assert_eq!(secret.with(|it| (*it, peek(address))).unwrap(), (WORDS, Some(WORDS)));
    assert!(!secret.with(|_| poke(address)).unwrap() && !poke(address));
    assert!(secret.with_mut(|_| poke(address)).unwrap());
    secret.with_mut(|it| it.fill(7)).unwrap();
    assert_eq!(secret.with(|it| *it).unwrap(), [7; 16]);
    assert_eq!(peek(address), None);
    assert_eq!(format!("{secret:?}"), "Secret { .. }");
}

#[test]
fn values_of_any_size_are_aligned_and_end_at_a_guard_page() {
    #[derive(Clone, Copy)]
    #[repr(align(4096))]
    struct Aligned(u8);

    let _alone = alone();
    let aligned = Secret::new(Aligned(9)).unwrap();
    assert_eq!((address_of(&aligned) % PAGE, aligned.with(|it| it.0).unwrap()), (0, 9));
    Secret::new(()).unwrap().with_mut(|()| ()).unwrap();
    for length in [0, 1, PAGE, PAGE + 1, 1 << 20] {
        let mut secret = Secret::zeroed(length).unwrap();
        let scope = secret.with_mut(|bytes| {
            assert!(*bytes == vec![0; length]);
            bytes.fill(1);
            let range = bytes.as_ptr_range();
            assert!(!poke(range.end as usize));
            assert!(!poke((range.end as usize - length.max(1)) / PAGE * PAGE - 1));
        });
        scope.unwrap();
    }
    for length in [1 << 60, isize::MAX as usize, usize::MAX] {
        refused(Secret::zeroed(length), ErrorKind::ResourceLimit, "cannot map");
    }
}

#[test]
fn over_read_faults_and_leaks_nothing() {
    /// A reply whose length the sender chose.
    fn echo(request: usize, length: usize) {
        for address in request..request + length {
            let byte = unsafe { fx_load(address) };
            if byte != 0 {
                io::stderr().write_all(&[byte]).unwrap();
            }
        }
    }

    let plain = in_child(|| {
        let memory = map_private(2 * PAGE);
        unsafe { *((memory + PAGE) as *mut [u8; 16]) = WORDS };
        echo(memory, 2 * PAGE);
    });
    plain.assert_finished();
    assert!(plain.stderr.contains("swordfish"));

    // From the memory below it, and from within its own page, which no guard page stops.
    for distance in [2 * PAGE, 64] {
        let protected = in_child(|| {
            let (_secret, address) = words();
            echo(address + 16 - distance, distance);
        });
        assert_eq!((protected.signal(), protected.stderr.as_str()), (Some(libc::SIGSEGV), ""));
    }
}

#[test]
fn scope_opens_only_its_own_secret_and_only_on_its_own_thread() {
    let _alone = alone();
    let ((first, first_address), (second, second_address)) = (words(), words());
    let seen = || [first_address, second_address].map(|address| peek(address).is_some());
    let step = Barrier::new(2);
    thread::scope(|threads| {
        let other = threads.spawn(|| (step.wait(), seen(), step.wait()).1);
        let scope = first.with(|_| {
            assert_eq!(seen(), [true, false]);
            second.with(|_| (assert_eq!(seen(), [true, true]), step.wait(), step.wait())).unwrap();
            first.with(|_| ()).unwrap();
            assert_eq!(seen(), [true, false]);
        });
        scope.unwrap();
        assert_eq!((other.join().unwrap(), seen()), ([false; 2], [false; 2]));
    });
}

#[test]
fn panic_in_a_scope_locks_the_secret_again() {
    let _alone = alone();
    let (mut secret, address) = words();
    let (mut capability, revoker) = secret.share_mut().unwrap();
    assert!(panic::catch_unwind(AssertUnwindSafe(|| secret.with_mut(|_| panic!()))).is_err());
    assert_eq!(peek(address), None);
    assert!(panic::catch_unwind(AssertUnwindSafe(|| capability.with_mut(|_| panic!()))).is_err());
    assert_eq!(peek(address), None);
    revoker.revoke().unwrap();
    assert_eq!(secret.with_mut(|it| *it).unwrap(), WORDS);
}

#[test]
fn signal_handler_finds_the_secret_locked() {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handler(_: c_int) {
        if peek(ADDRESS.load(SeqCst)).is_none() {
            ADDRESS.store(0, SeqCst);
        }
    }
    let outcome = in_child(|| {
        let (secret, address) = words();
        common::install(libc::SIGUSR1, handler, 0);
        for _ in 0..2 {
            ADDRESS.store(address, SeqCst);
            let after = secret.with(|it| (unsafe { libc::raise(libc::SIGUSR1) }, *it).1);
            assert_eq!((ADDRESS.load(SeqCst), after.unwrap()), (0, WORDS));
            // The second time, the runtime's handler stands in front.
            common::inside(|| ());
        }
    });
    outcome.assert_finished();
}

type Create = unsafe extern "C" fn(&mut u64, usize, extern "C" fn(usize) -> usize, usize) -> c_int;

unsafe extern "C" {
    fn thrd_create(thread: &mut u64, body: extern "C" fn(usize) -> usize, with: usize) -> c_int;
    fn thrd_join(thread: u64, result: &mut c_int) -> c_int;
}

extern "C" fn can_read(address: usize) -> usize {
    usize::from(peek(address) == Some(WORDS))
}

/// Whether a thread from the `pthread_create` that a look-up in `scope` finds can read there.
fn new_thread_can_read(scope: *mut c_void, address: usize) -> bool {
    let (mut thread, mut result) = (0, ptr::null_mut());
    unsafe {
        let create: Create = std::mem::transmute(libc::dlsym(scope, c"pthread_create".as_ptr()));
        assert_eq!(create(&mut thread, 0, can_read, address), 0);
        assert_eq!(libc::pthread_join(thread, &mut result), 0);
    }
    !result.is_null()
}

fn c11_thread_can_read(address: usize) -> bool {
    let (mut thread, mut result) = (0, -1);
    assert_eq!(unsafe { thrd_create(&mut thread, can_read, address) }, 0);
    assert_eq!(unsafe { thrd_join(thread, &mut result) }, 0);
    result == 1
}

#[test]
fn thread_started_inside_a_scope_starts_locked() {
    let _alone = alone();
    let (mut secret, address) = words();
    let scope = secret.with_mut(|value| {
        assert!(new_thread_can_read(libc::RTLD_NEXT, address), "libc's own passes the key on");
        assert!(!new_thread_can_read(libc::RTLD_DEFAULT, address));
        assert!(!c11_thread_can_read(address));
        assert_eq!(thread::spawn(move || peek(address)).join().unwrap(), None);
        value[0] = 0;
    });
    scope.unwrap();
    assert!(c11_thread_can_read(WORDS.as_ptr() as usize));
    assert!(common::inside(|| c11_thread_can_read(WORDS.as_ptr() as usize)));
}

#[test]
fn thread_that_a_cpp_library_starts_inside_a_scope_starts_locked() {
    let scratch = sdrad_fixtures::process::Scratch::new();
    let (source, library) = (scratch.join("spawn.cpp"), scratch.join("libspawn.so"));
    let text = "#include <thread>
        extern \"C\" long on_thread(long (*f)(long), long x) {
            std::thread([&] { x = f(x); }).join();
            return x;
        }";
    fs::write(&source, text).unwrap();
    let mut compiler = std::process::Command::new("c++");
    compiler.args(["-shared", "-fPIC", "-pthread", "-o"]).args([&library, &source]);
    assert!(compiler.status().unwrap().success());
    let on_thread: extern "C" fn(extern "C" fn(usize) -> usize, usize) -> usize = unsafe {
        let handle = libc::dlopen(common::c_path(&library).as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null());
        std::mem::transmute(libc::dlsym(handle, c"on_thread".as_ptr()))
    };

    let _alone = alone();
    let (secret, address) = words();
    assert_eq!(on_thread(can_read, WORDS.as_ptr() as usize), 1);
    assert_eq!(secret.with(|_| on_thread(can_read, address)).unwrap(), 0);
}

#[test]
fn capability_gives_another_thread_the_access_that_it_names() {
    let _alone = alone();
    let (mut secret, address) = words();
    let ((mut reader, _), (mut writer, _)) = (secret.share().unwrap(), secret.share_mut().unwrap());
    let other = thread::spawn(move || {
        assert_eq!(peek(address), None);
        assert_eq!(reader.with(|it| (*it, poke(address))).unwrap(), (WORDS, false));
        refused(reader.with_mut(|_| ()), ErrorKind::AccessViolation, "read-only");
        writer.with_mut(|it| it.fill(7)).unwrap();
        assert_eq!(peek(address), None);
    });
    other.join().unwrap();
    assert_eq!(secret.with(|it| *it).unwrap(), [7; 16]);
}

#[test]
fn store_through_a_read_only_capability_faults() {
    let store = |it: &[u8; 16]| unsafe { fx_store(it.as_ptr() as usize, 0) };
    in_child(|| Secret::new(WORDS).unwrap().with_mut(|it| store(it)).unwrap()).assert_finished();
    let outcome = in_child(|| {
        let secret = Secret::new(WORDS).unwrap();
        secret.share().unwrap().0.with(store).unwrap();
    });
    assert_eq!(outcome.signal(), Some(libc::SIGSEGV));
}

#[test]
fn revoke_waits_for_the_open_scope_and_ends_only_that_capability() {
    let _alone = alone();
    let (secret, address) = words();
    let ((capability, revoker), (other, _)) = (secret.share().unwrap(), secret.share().unwrap());
    let (inside, has_left) = (&Barrier::new(2), &AtomicBool::new(false));
    thread::scope(|threads| {
        threads.spawn(move || {
            let scope = capability.with(|value| {
                inside.wait();
                eventually(|| capability.with(|_| ()).is_err());
                thread::sleep(Duration::from_millis(20));
                assert_eq!(*value, WORDS);
                has_left.store(true, SeqCst);
            });
            scope.unwrap();
            refused(capability.with(|_| ()), ErrorKind::Stale, "revoked");
            assert_eq!(peek(address), None);
        });
        inside.wait();
        // The owner's own scope is not one to wait for.
        secret.with(|_| revoker.revoke()).unwrap().unwrap();
        assert!(has_left.load(SeqCst));
    });
    revoker.revoke().unwrap();
    assert_eq!(other.with(|it| *it).unwrap(), WORDS);
}

#[test]
fn thread_never_waits_for_its_own_scope() {
    let _alone = alone();
    let (mut secret, _) = words();
    let (mut capability, revoker) = secret.share_mut().unwrap();
    let open = "open already";
    refused(secret.with(|_| capability.with_mut(|_| ())).unwrap(), ErrorKind::Unsupported, open);
    refused(secret.with_mut(|_| capability.with(|_| ())).unwrap(), ErrorKind::Unsupported, open);
    refused(capability.with(|_| revoker.revoke()).unwrap(), ErrorKind::Unsupported, "outside");
    refused(capability.with(|_| ()), ErrorKind::Stale, "revoked");
    assert_eq!(secret.with_mut(|it| *it).unwrap(), WORDS);
}

#[test]
fn writers_exclude_all_other_scopes_while_the_key_comes_and_goes() {
    const ROUNDS: u64 = 2000;
    let _alone = alone();
    let mut secret = Secret::new([0_u64; 2]).unwrap();
    let others: Vec<_> = (0..MANY).map(|index| Secret::new(index).unwrap()).collect();
    thread::scope(|threads| {
        for _ in 0..3 {
            let (mut capability, _) = secret.share_mut().unwrap();
            threads.spawn(move || {
                for round in 0..ROUNDS {
                    let scope = capability.with_mut(|pair| {
                        pair[0] += 1;
                        if round % 64 == 0 {
                            thread::yield_now();
                        }
                        pair[1] += 1;
                    });
                    scope.unwrap();
                    let nested = capability.with(|a| capability.with(|b| assert_eq!(a[0], b[1])));
                    nested.unwrap().unwrap();
                }
            });
        }
        for index in (0..MANY).cycle().take(ROUNDS as usize) {
            assert_eq!(others[index].with(|it| *it).unwrap(), index);
        }
    });
    assert_eq!(secret.with(|it| *it).unwrap(), [3 * ROUNDS; 2]);
}

/// Makes a pipe hold the page itself, so that it shows what the page holds when it is read.
fn watch(address: usize) -> impl FnOnce() -> [u8; 16] {
    let (mut reader, writer) = io::pipe().unwrap();
    let range = libc::iovec { iov_base: address as *mut c_void, iov_len: 16 };
    assert_eq!(unsafe { libc::vmsplice(writer.as_raw_fd(), &range, 1, 0) }, 16);
    move || {
        let mut bytes = [1; 16];
        reader.read_exact(&mut bytes).unwrap();
        bytes
    }
}

#[test]
fn drop_wipes_the_pages_and_ends_the_capabilities() {
    let _alone = alone();
    let plain = map_private(PAGE);
    unsafe { *(plain as *mut [u8; 16]) = WORDS };
    let page = watch(plain);
    unsafe { libc::munmap(plain as *mut c_void, PAGE) };
    assert_eq!(page(), WORDS);

    // With its key, and after it has lost it.
    for rivals in [0, MANY] {
        let (secret, address) = words();
        let (page, (capability, _)) =
            (secret.with(|_| watch(address)).unwrap(), secret.share().unwrap());
        let _rivals: Vec<_> = (0..rivals).map(|_| words()).collect();
        drop(secret);
        assert_eq!(page(), [0; 16]);
        refused(capability.with(|_| ()), ErrorKind::Stale, "dropped");
    }

    let (secret, address) = words();
    let (capability, _) = secret.share().unwrap();
    let (page, (), seen) = capability.with(|it| (watch(address), drop(secret), *it)).unwrap();
    assert_eq!((seen, page()), (WORDS, [0; 16]));
}

#[test]
fn pages_stay_out_of_core_dumps_and_swap_and_leave_nothing_behind() {
    let outcome = in_child(|| {
        let has =
            |address, flag| mapping_field(address, "VmFlags:").split(' ').any(|it| it == flag);
        let (_secret, address) = words();
        assert!(has(address, "dd") && has(address, "lo"));

        let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &none) }, 0);
        let before = sdrad_fixtures::process::usage();
        (0..200).for_each(|_| assert_eq!(words().0.with(|it| *it).unwrap(), WORDS));
        let after = sdrad_fixtures::process::usage();
        assert_eq!((after.mappings, after.threads), (before.mappings, before.threads));

        let mut base: usize = 1;
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_GET_GS, &mut base) };
        assert_eq!(base, 0, "the thread is not armed, so its GS base is not set");
    });
    outcome.assert_finished();
}

#[test]
fn more_secrets_than_keys_keep_their_values_and_stay_apart() {
    let _alone = alone();
    let secrets: Vec<_> = (0..40_u8).map(|index| Secret::new([index; 16]).unwrap()).collect();
    let addresses: Vec<_> = secrets.iter().map(address_of).collect();
    for index in (0..40).chain((0..40).rev()) {
        let seen = || addresses.iter().filter_map(|address| peek(*address)).collect::<Vec<_>>();
        assert_eq!(secrets[index].with(|_| seen()).unwrap(), [[index as u8; 16]]);
    }
}

#[test]
fn threads_that_never_rest_between_scopes_all_get_their_turn() {
    let _alone = alone();
    let served = &AtomicUsize::new(0);
    thread::scope(|threads| {
        for _ in 0..MANY {
            threads.spawn(move || {
                let secret = Secret::new(()).unwrap();
                let first = secret.with(|()| served.fetch_add(1, SeqCst));
                first.inspect_err(|_| served.store(MANY, SeqCst)).unwrap();
                while served.load(SeqCst) < MANY {
                    secret.with(|()| thread::sleep(Duration::from_millis(5))).unwrap();
                }
            });
        }
    });
    assert_eq!(served.load(SeqCst), MANY);
}

#[test]
fn scope_past_the_last_key_gives_resource_limit() {
    fn nest(depth: usize) -> (usize, Error) {
        Secret::new(depth).unwrap().with(|_| nest(depth + 1)).unwrap_or_else(|error| (depth, error))
    }
    let outcome = in_child(|| {
        let (depth, error) = nest(0);
        assert_eq!(depth, 6);
        refused(Err::<(), _>(error), ErrorKind::ResourceLimit, "keep scopes short");
        assert_eq!(words().0.with(|it| *it).unwrap(), WORDS);
    });
    outcome.assert_finished();
}

#[test]
fn child_of_a_fork_gets_zeros_and_can_make_its_own_secrets() {
    let outcome = in_child(|| {
        let (secret, address) = words();
        let (capability, revoker) = secret.share().unwrap();
        for fork in [libc::fork, raw_fork] {
            let child = || {
                assert_eq!(peek(address), Some([0; 16]));
                let new: Vec<_> = (0..MANY).map(|_| words()).collect();
                assert!(new.iter().all(|(_, address)| peek(*address).is_none()));
                refused(secret.with(|_| ()), ErrorKind::Stale, "fork");
                refused(capability.with(|_| ()), ErrorKind::Stale, "fork");
                refused(revoker.revoke(), ErrorKind::Stale, "fork");
            };
            assert!(secret.with(|_| in_fork(fork, child)).unwrap());
        }
        assert_eq!(secret.with(|it| *it).unwrap(), WORDS);

        // Every key is in a scope of a thread that the child will not have.
        let step = Barrier::new(7);
        thread::scope(|threads| {
            for _ in 0..6 {
                threads.spawn(|| words().0.with(|_| (step.wait(), step.wait())).unwrap());
            }
            step.wait();
            let passed = in_fork(libc::fork, || drop(words()));
            step.wait();
            assert!(passed);
        });
    });
    outcome.assert_finished();
}

fn domains() -> Vec<Domain> {
    let mut builders = vec![common::keyed(), Domain::builder().backend(Backend::Process)];
    builders.push(common::keyed().private(true));
    if can_harden(Backend::Pku) {
        builders.push(common::keyed().hardened(true));
    }
    builders.into_iter().map(|builder| builder.build().unwrap()).collect()
}

#[test]
fn domain_that_is_called_inside_a_scope_cannot_read_the_secret() {
    let _alone = alone();
    let (mut secret, address) = words();
    let plain = Box::new(WORDS);
    let plain_address = plain.as_ptr() as usize;
    let as_result = |address: usize| unsafe { Vec::from_raw_parts(address as *mut u8, 16, 16) };
    for mut domain in domains() {
        assert_eq!(domain.call(|| unsafe { fx_load(plain_address) }).unwrap(), WORDS[0]);
        assert_eq!(domain.call(|| peek(plain_address)).unwrap(), Some(WORDS));
        let scope = secret.with_mut(|value| {
            fails_in(&mut domain, ErrorKind::AccessViolation, || unsafe { fx_load(address) });
            fails_in(&mut domain, ErrorKind::AccessViolation, || unsafe { fx_store(address, 0) });
            assert_eq!(domain.call(|| peek(address)).unwrap(), None);
            let as_path = || failure(unsafe { libc::open(address as *const _, libc::O_RDONLY) });
            assert_eq!(domain.call(as_path).unwrap(), libc::EFAULT);
            assert!(domain.call(|| as_result(address)).is_err());
            let on_thread = || thread::spawn(move || peek(address)).join().unwrap();
            assert_eq!(domain.call(on_thread).unwrap(), None);
            assert!(poke(address), "the scope is still open");
            *value = WORDS;
        });
        scope.unwrap();
        assert_eq!(peek(address), None);
    }
}

#[test]
fn secrets_are_refused_inside_a_domain_and_work_in_its_callbacks() {
    let _alone = alone();
    let (secret, address) = words();
    let (capability, revoker) = secret.share().unwrap();
    for mut domain in domains() {
        let attempts = || {
            let errors = [
                Secret::new(1).err(),
                secret.with(|_| ()).err(),
                secret.share().err(),
                capability.with(|_| ()).err(),
                revoker.revoke().err(),
            ];
            errors.map(|error| error.is_some_and(|it| it.kind() == ErrorKind::Unsupported))
        };
        assert_eq!(domain.call(attempts).unwrap(), [true; 5]);

        let mut call = || {
            let first = |()| secret.with(|it| it[0]).unwrap();
            sdrad::with_callback(first, |first| domain.call(|| (first.call(()), peek(address))))
        };
        assert_eq!(call().unwrap(), (WORDS[0], None));
        assert_eq!(secret.with(|_| call()).unwrap().unwrap(), (WORDS[0], None));
        assert_eq!(peek(address), None);
    }
}

#[test]
fn secrets_work_on_threads_that_run_beside_hardened_domains() {
    let _alone = alone();
    let (secret, address) = words();
    let ((capability, revoker), (done, is_done)) = (secret.share().unwrap(), mpsc::channel());
    let other = thread::spawn(move || {
        while let Ok(value) = capability.with(|it| *it) {
            assert_eq!((value, peek(address)), (WORDS, None));
            let _ = done.send(());
        }
    });
    is_done.recv().unwrap();
    drop(is_done);
    for mut domain in domains() {
        fails_in(&mut domain, ErrorKind::AccessViolation, || unsafe { fx_load(address) });
    }
    revoker.revoke().unwrap();
    other.join().unwrap();
}

#[test]
fn secrets_work_with_the_keys_that_domains_have_left() {
    let outcome = in_child(|| {
        let mut domains = domains();
        let secrets: Vec<_> = (0..MANY).map(|_| words()).collect();
        for (index, (secret, address)) in secrets.iter().enumerate() {
            let domain = &mut domains[index % 3];
            let scope = secret.with(|it| (domain.call(|| peek(*address)).unwrap(), *it));
            assert_eq!((scope.unwrap(), peek(*address)), ((None, WORDS), None));
        }
        let [a, b, c] = [0, 1, 2].map(|index| &secrets[index].0);
        a.with(|_| b.with(|_| c.with(|_| ()).unwrap()).unwrap()).unwrap();

        // A thread that has only used secrets can go on to call a domain.
        let thread = thread::spawn(move || {
            let (secret, address) = words();
            let load = || unsafe { fx_load(address) };
            secret.with(|_| fails_in(&mut domains[0], ErrorKind::AccessViolation, load)).unwrap();
        });
        thread.join().unwrap();
    });
    outcome.assert_finished();
}

#[test]
fn secrets_and_private_domains_take_turns_with_the_keys_and_stay_apart() {
    let _alone = alone();
    let make = || {
        let mut domain = common::keyed().private(true).build().unwrap();
        let own = domain.call(|| Box::leak(Box::new(WORDS)).as_ptr() as usize).unwrap();
        (words(), domain, own)
    };
    let mut all: Vec<_> = (0..4).map(|_| make()).collect();
    let addresses: Vec<usize> = all.iter().flat_map(|((_, at), _, own)| [*at, *own]).collect();
    let seen = || addresses.iter().copied().filter(|at| peek(*at).is_some()).collect::<Vec<_>>();
    for index in (0..4).cycle().take(12) {
        let ((secret, address), domain, own) = &mut all[index];
        let scope = secret.with(|_| (domain.call(seen).unwrap(), seen()));
        assert_eq!(scope.unwrap(), (vec![*own], vec![*address]));
        assert_eq!(seen(), []);
    }
}
