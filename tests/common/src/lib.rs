//! Helpers that the test suites share.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use sdrad::{Backend, Builder, Domain, Error, ErrorKind, Transfer};
use sdrad_fixtures::{fx_count, fx_store};

pub fn cpu_has_keys() -> bool {
    let cpus = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    cpus.split_whitespace().any(|flag| flag == "ospke")
}

/// Whether this is `tests/qemu/guest`, where everything takes many times longer.
pub fn is_emulated() -> bool {
    std::env::var_os("SDRAD_TEST_KERNEL").is_some()
}

/// Whether this is that guest's Linux 6.1.
pub fn kernel_is_old() -> bool {
    std::env::var("SDRAD_TEST_KERNEL").is_ok_and(|kernel| kernel == "old")
}

fn process_is_asked_for() -> bool {
    std::env::var("SDRAD_BACKEND").is_ok_and(|name| name == "process")
}

/// The back end that a domain must get here if it asks for none.
pub fn default_backend() -> Backend {
    if process_is_asked_for() || !cpu_has_keys() { Backend::Process } else { Backend::Pku }
}

/// For tests with `with_keys` in their path, which `tests/run` gives a CPU that has keys.
pub fn keyed() -> Builder {
    Domain::builder().backend(Backend::Pku)
}

/// Whether `Auto` or `Pku` must give hardened domains here. If not, checks that it says why.
#[track_caller]
pub fn can_harden(backend: Backend) -> bool {
    if !kernel_is_old() || backend == Backend::Auto && default_backend() == Backend::Process {
        return true;
    }
    let error = Domain::builder().backend(backend).hardened(true).build().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("6.12"),
        "{error}"
    );
    false
}

/// The values of `hardened` to try.
pub fn hardenings() -> Vec<bool> {
    if can_harden(Backend::Auto) { vec![false, true] } else { vec![false] }
}

/// A multiple of every size that a page has on this CPU.
pub const PAGE: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4096 };

pub fn page_size() -> usize {
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

/// The errno of a libc call that failed, or 0.
pub fn failure(result: impl TryInto<i64>) -> i32 {
    if result.try_into().ok() == Some(-1) { errno() } else { 0 }
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

pub fn crash(domain: &mut Domain) {
    let error = domain.call(|| unsafe { fx_store(0, 1) }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AccessViolation, "{error}");
}

/// Checks twice that `f` fails with `kind`, and leaves the domain reset and usable.
#[track_caller]
pub fn fails_in<R: Transfer>(domain: &mut Domain, kind: ErrorKind, f: impl Fn() -> R) -> Error {
    let mut last = None;
    for _ in 0..2 {
        domain.call(|| unsafe { fx_count() }).unwrap();
        let error = domain.call(&f).err().expect("the call fails");
        assert_eq!(error.kind(), kind, "{error}");
        assert_eq!(domain.call(|| unsafe { fx_count() }).unwrap(), 1, "the domain is reset");
        last = Some(error);
    }
    last.unwrap()
}

#[track_caller]
pub fn fails<R: Transfer>(kind: ErrorKind, f: impl Fn() -> R) -> Error {
    fails_in(&mut Domain::new(), kind, f)
}

#[track_caller]
pub fn inside<R: Transfer>(f: impl Fn() -> R) -> R {
    Domain::new().call(f).unwrap()
}

pub fn map(length: usize, flags: i32, fd: i32) -> usize {
    let rights = libc::PROT_READ | libc::PROT_WRITE;
    let address = unsafe { libc::mmap(std::ptr::null_mut(), length, rights, flags, fd, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
}

pub fn map_private(length: usize) -> usize {
    map(length, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
}

/// Waits for something that must happen soon, however slow the machine is.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn install(signal: i32, handler: extern "C" fn(i32), flags: i32) {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

pub fn block_all_signals() {
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        assert_eq!(libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut()), 0);
    }
}

/// A small seeded generator (xorshift).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }
}

/// A proptest configuration that gives the same cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0x5d4ad),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A `fork` that runs no handlers.
///
/// # Safety
/// As for `fork`.
pub unsafe extern "C" fn raw_fork() -> i32 {
    unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32 }
}

/// Forks, runs `body` in the child, and returns whether it got to the end.
pub fn in_fork(fork: unsafe extern "C" fn() -> i32, body: impl FnOnce()) -> bool {
    let child = unsafe { fork() };
    if child == 0 {
        let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_ok();
        unsafe { libc::_exit(!passed as i32) };
    }
    let mut status = -1;
    unsafe { libc::waitpid(child, &mut status, 0) };
    status == 0
}

/// Makes the system call `$number` on x86-64. Other CPUs lack it, and there libc's function stands in.
#[macro_export]
macro_rules! old_call {
    ($number:ident or $function:ident($($argument:expr),*)) => {
        cfg_select! {
            target_arch = "x86_64" => { libc::syscall(libc::$number $(, $argument)*) }
            _ => { libc::$function($($argument as _),*) as i64 }
        }
    };
}
