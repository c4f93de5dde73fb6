//! A plug-in with one domain. Each step prints a line.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Debug;
use std::fs::File;
use std::hint::black_box;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use sdrad::{Domain, Error, ErrorKind, Secret, with_callback};

unsafe extern "C" {
    safe static host_version: c_int;
    safe fn host_answer() -> c_int;
    safe static host_note: AtomicUsize;
    fn host_run_other(step: *const c_char);
    safe fn host_read_note_on_a_thread();
    safe fn neighbour_count() -> c_int;
}

static DOMAIN: LazyLock<Mutex<Domain>> = LazyLock::new(Mutex::default);
static LEVEL: AtomicUsize = AtomicUsize::new(0);
static IS_CONSTRUCTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        IS_CONSTRUCTED.store(true, Relaxed);
    }
    construct
};

struct Farewell;

impl Drop for Farewell {
    fn drop(&mut self) {
        println!("destroyed inside: {}", sdrad::in_domain());
    }
}

fn crash() {
    // SAFETY: it is meant to fault.
    unsafe { libc::atoi(black_box(std::ptr::without_provenance(8))) };
}

fn spin() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(100) {}
}

fn run_other(step: &CStr) {
    // SAFETY: it is a C string.
    unsafe { host_run_other(step.as_ptr()) }
}

/// Whether the kernel will copy the byte at `address`, in a call that may wait.
fn can_send(address: usize) -> bool {
    let (_reader, writer) = std::io::pipe().expect("there are descriptors");
    // SAFETY: the kernel only reads the byte.
    unsafe { libc::write(writer.as_raw_fd(), address as *const c_void, 1) == 1 }
}

fn hardened() -> Result<(sdrad::Backend, Result<(), ErrorKind>), Error> {
    let mut domain = Domain::builder().hardened(true).build()?;
    Ok((domain.protection()?.backend, domain.call(crash).map_err(|it| it.kind())))
}

fn pass_cpu_limit() -> Result<(), Error> {
    let mut domain = Domain::builder().cpu_limit(Duration::from_millis(50)).build()?;
    domain.call(|| while black_box(true) {})
}

fn start_thread() -> Option<u8> {
    std::thread::spawn(|| 7).join().ok()
}

fn own_file() -> String {
    // SAFETY: `dladdr` fills in the record, with a C string for the name.
    unsafe {
        let mut found = std::mem::zeroed();
        assert_ne!(libc::dladdr(own_file as *const c_void, &mut found), 0);
        CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned()
    }
}

fn report(result: Result<impl Debug, Error>) {
    match result {
        Ok(value) => println!("{value:?}"),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("{}", error.to_string().lines().next().unwrap_or_default());
        }
        Err(error) => println!("{:?}", error.kind()),
    }
}

/// Replaces the domain. The frame of `plugin_run` is too large for a small stack.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_drop() {
    *DOMAIN.lock().expect("no step panics") = Domain::new();
}

/// # Safety
/// `step` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn plugin_run(step: *const c_char) {
    let domain = &mut *DOMAIN.lock().expect("no step panics");
    let note = host_note.load(Relaxed);
    // SAFETY: passed on to the caller.
    match unsafe { CStr::from_ptr(step) }.to_bytes() {
        b"quiet-crash" => {
            assert_eq!(domain.call(crash).map_err(|it| it.kind()), Err(ErrorKind::AccessViolation));
        }
        b"quiet-count" => _ = domain.call(|| neighbour_count()),
        b"backend" => report(domain.protection().map(|it| it.backend)),
        b"hardened" => report(hardened()),
        b"other-in-callback" => report(with_callback(
            |()| run_other(c"crash"),
            |other| domain.call(|| (other.call(()), std::process::id() > 0, neighbour_count())),
        )),
        b"leave-note" => {
            let address = domain.call(|| Box::into_raw(Box::new(7_u8)).expose_provenance());
            report(address.map(|it| host_note.store(it, Relaxed)));
        }
        // SAFETY: the domain contains any fault.
        b"read-note" => report(domain.call(|| unsafe { (note as *const u8).read_volatile() })),
        b"send-note" => report(domain.call(|| can_send(note))),
        b"open" => {
            let open = || File::open("liblate.so").map(IntoRawFd::into_raw_fd).unwrap_or(-1);
            report(domain.call(open).map(|it| host_note.swap(it as usize, Relaxed) == it as usize));
        }
        // SAFETY: the buffer has that size.
        b"read-noted" => report(
            domain.call(|| unsafe { libc::read(note as c_int, [0_u8].as_mut_ptr().cast(), 1) }),
        ),
        // SAFETY: the library has no constructor.
        b"load" => {
            report(domain.call(|| unsafe {
                libc::dlopen(c"./liblate.so".as_ptr(), libc::RTLD_NOW).is_null()
            }))
        }
        b"open-to-write" => {
            report(domain.call(|| File::options().write(true).open("liblate.so").is_ok()))
        }
        b"secret" => report(Secret::new(7_u8).and_then(|secret| {
            secret.with(|value| {
                host_note.store(std::ptr::from_ref(value).expose_provenance(), Relaxed);
                host_read_note_on_a_thread();
            })
        })),
        b"private" => {
            report(Domain::builder().private(true).build().and_then(|mut it| it.call(|| 7)))
        }
        // SAFETY: the handler only exits.
        b"own-handler" => {
            _ = unsafe { libc::signal(libc::SIGSEGV, libc::_exit as *const () as usize) }
        }
        b"count" => report(domain.call(|| neighbour_count())),
        b"crash" => report(domain.call(crash)),
        b"crash-outside" => crash(),
        b"panic" => report(domain.call(|| assert!(black_box(false)))),
        b"spin" => report(domain.call(spin)),
        b"constructed" => report(domain.call(|| IS_CONSTRUCTED.load(Relaxed))),
        b"missed-set-up" => {
            LEVEL.store(3, Relaxed);
            report(domain.call(|| LEVEL.load(Relaxed)));
        }
        b"configure" => {
            sdrad::configure(|| LEVEL.store(3, Relaxed));
            report(domain.call(|| LEVEL.load(Relaxed)));
        }
        b"same-file" => report(domain.call(own_file).map(|inside| inside == own_file())),
        b"thread" => report(domain.call(start_thread)),
        b"thread-callback" => report(with_callback(
            |()| host_answer(),
            |ask| domain.call(|| std::thread::scope(|it| it.spawn(|| ask.call(())).join().ok())),
        )),
        b"cpu-limit" => report(pass_cpu_limit()),
        b"nice" => {
            // SAFETY: the call takes no pointer.
            let lower = || unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) };
            report(domain.call(|| (lower(), start_thread())));
        }
        b"child" => report(domain.call(|| Domain::new().call(crash).map_err(|it| it.kind()))),
        b"host-function" => report(domain.call(|| host_answer())),
        b"host-data" => report(domain.call(|| *black_box(&host_version))),
        b"callback" => {
            report(with_callback(|()| host_answer(), |ask| domain.call(|| ask.call(()))))
        }
        b"keep" => report(domain.create(|| Farewell).map(std::mem::forget)),
        b"backtrace" => report(Ok(format!("{:?}", domain.call(crash)).contains("plugin::crash"))),
        other => panic!("unknown step {}", other.escape_ascii()),
    }
}
