//! Host: an error leads to the bug.

use std::ffi::{CString, c_int, c_void};
use std::fmt::{Debug, Write};
use std::hint::black_box;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs, mem, ptr, thread};

use sdrad::{Domain, Error, ErrorKind, Frame};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

const FAULTS_C: &str = include_str!("../../fixtures/c/faults.c");

/// Fails twice, with a good call between, and gives the second error.
fn crash(f: impl Fn()) -> Error {
    let mut domain = Domain::new();
    let first = domain.call(&f).unwrap_err();
    assert_eq!(domain.call(|| 7).unwrap(), 7);
    let second = domain.call(&f).unwrap_err();
    assert_eq!(names(&first), names(&second));
    second
}

fn frames(error: &Error) -> &[Frame] {
    error.backtrace().expect("the domain was running").frames()
}

fn names(error: &Error) -> Vec<&str> {
    frames(error).iter().map(|frame| frame.function().unwrap_or("?")).collect()
}

#[track_caller]
fn assert_calls(error: &Error, wanted: &[&str]) {
    let mut names = names(error).into_iter();
    assert!(wanted.iter().all(|name| names.any(|found| found == *name)), "{wanted:?}: {error:?}");
}

fn line_of(source: &str, text: &str) -> Option<u32> {
    source.lines().zip(1..).find(|(line, _)| line.trim() == text).map(|(_, number)| number)
}

#[inline(never)]
fn rust_caller() {
    // SAFETY: only ever run in a domain.
    unsafe { fx_store_nested(8) };
    black_box(());
}

#[test]
fn backtrace_has_c_and_rust_frames_with_lines() {
    let error = crash(rust_caller);
    assert_eq!(
        names(&error)[..4],
        ["fx_store", "store_inner", "fx_store_nested", "reports::rust_caller"]
    );
    let frames = frames(&error);
    let statements =
        ["*(volatile uint8_t *)address = value;", "fx_store(address, 1);", "store_inner(address);"];
    assert_eq!(frames[0].location(), error.location());
    // Cargo strips all lines from a release build, even those of C.
    if cfg!(debug_assertions) {
        for (frame, statement) in frames.iter().zip(statements) {
            assert!(frame.file().unwrap().ends_with("c/faults.c"), "{frame:?}");
            assert_eq!(frame.line(), line_of(FAULTS_C, statement));
        }
        assert!(frames[3].file().unwrap().ends_with(file!()));
        let line = line_of(include_str!("reports.rs"), "unsafe { fx_store_nested(8) };");
        assert_eq!(frames[3].line(), line);
    }
    assert_eq!(names(&error).last(), Some(&"sdrad_instance_call"));
}

#[test]
fn display_is_brief_and_debug_has_the_backtrace() {
    let error = crash(rust_caller);
    let location = error.location().unwrap();
    let brief = format!("domain wrote to a null pointer at 0x8\n  in fx_store ({location})");
    assert_eq!(error.to_string(), brief);
    let backtrace = error.backtrace().unwrap().to_string();
    assert_eq!(
        format!("{error:?}"),
        format!("AccessViolation: {brief}\n  backtrace:\n{backtrace}")
    );
    assert!(backtrace.contains("1: store_inner ("));
    assert!(backtrace.contains("faults.c:") || !cfg!(debug_assertions), "{backtrace}");
    assert!(!backtrace.contains("no more frames"), "{backtrace}");
}

#[test]
fn backtrace_is_made_once_and_outlives_its_domain_and_thread() {
    fn shareable(_: &(impl Send + Sync + 'static)) {}
    let error = thread::spawn(|| Domain::new().call(rust_caller).unwrap_err()).join().unwrap();
    shareable(&error);
    assert!(ptr::eq(error.backtrace().unwrap(), error.backtrace().unwrap()));
    assert_eq!(names(&error)[0], "fx_store");
}

#[test]
fn error_before_entry_has_no_backtrace() {
    let mut domain = Domain::builder().rewind_limit(1).build().unwrap();
    domain.call(rust_caller).unwrap_err();
    let error = domain.call(|| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Disabled);
    assert!(error.backtrace().is_none());
}

#[test]
fn failed_assert_gives_its_text_and_its_caller() {
    // SAFETY: in a domain.
    let error = crash(|| unsafe { fx_assert(1) });
    assert!(error.last_words().unwrap().contains("Assertion `value == 42' failed"), "{error}");
    assert_calls(&error, &["abort", "fx_assert"]);
    let text = error.to_string();
    let lines: Vec<&str> = text.lines().collect();
    assert!(lines[1].starts_with("  in ") && lines[1].contains("libc"), "{text}");
    assert!(lines[2].starts_with("  called from fx_assert ("), "{text}");
    assert!(lines[3].starts_with("  said: "), "{text}");
}

#[test]
fn double_free_gives_the_heap_message() {
    // SAFETY: in a domain.
    let error = crash(|| unsafe { fx_double_free() });
    assert!(error.last_words().unwrap().contains("double free"), "{error}");
    assert_calls(&error, &["abort", "fx_double_free"]);
}

#[test]
fn panic_has_the_frames_that_led_to_it() {
    #[inline(never)]
    fn give_up() {
        assert!(black_box(false), "no luck");
    }
    let error = crash(give_up);
    assert_eq!(error.panic_message(), Some("no luck"));
    let give_up = "reports::panic_has_the_frames_that_led_to_it::give_up";
    assert_calls(&error, &["core::panicking::panic_fmt", give_up]);
}

#[test]
fn crash_in_a_thread_shows_that_thread() {
    extern "C" fn worker(_: *mut c_void) -> *mut c_void {
        rust_caller();
        ptr::null_mut()
    }
    // SAFETY: in a domain.
    let error = crash(|| unsafe {
        let mut thread = 0;
        libc::pthread_create(&mut thread, ptr::null(), worker, ptr::null_mut());
        libc::pthread_join(thread, ptr::null_mut());
    });
    assert!(error.to_string().starts_with("in a thread that it started"), "{error}");
    assert_calls(&error, &["fx_store", "reports::crash_in_a_thread_shows_that_thread::worker"]);
    assert!(!names(&error).contains(&"sdrad_instance_call"));
}

#[test]
fn timeout_shows_where_the_call_was_stuck() {
    #[inline(never)]
    fn wait_for_ever() {
        loop {
            thread::sleep(Duration::from_secs(1000));
        }
    }
    let mut domain = Domain::builder().timeout(Duration::from_millis(500)).build().unwrap();
    let error = domain.call(wait_for_ever).unwrap_err();
    assert_calls(&error, &["reports::timeout_shows_where_the_call_was_stuck::wait_for_ever"]);
}

#[test]
fn call_through_a_bad_pointer_shows_the_caller() {
    static DATA: [u8; 16] = [0; 16];
    for target in [Some(0), Some(0x1234_5678), None] {
        // SAFETY: in a domain.
        let error = crash(|| unsafe { fx_jump(target.unwrap_or(DATA.as_ptr().addr())) });
        assert_eq!(names(&error)[..2], ["?", "fx_jump"], "{error:?}");
        assert_eq!(names(&error).last(), Some(&"sdrad_instance_call"));
    }
    // SAFETY: in a domain.
    let text = crash(|| unsafe { fx_jump(0) }).to_string();
    assert!(text.contains("\n  at 0x0\n  called from fx_jump ("), "{text}");
}

#[test]
fn stack_overflow_shows_the_recursion() {
    // SAFETY: in a domain.
    let error = crash(|| _ = unsafe { fx_recurse(usize::MAX) });
    assert_eq!(error.kind(), ErrorKind::StackOverflow);
    assert!(names(&error).iter().filter(|name| **name == "fx_recurse").count() > 50, "{error:?}");
    assert!(format!("{error:?}").lines().count() < 20, "{error:?}");
}

#[test]
fn backtrace_crosses_a_signal_handler() {
    extern "C" fn handler(_: c_int) {
        rust_caller();
    }
    // SAFETY: in a domain.
    let error = crash(|| unsafe {
        libc::signal(libc::SIGUSR1, handler as *const () as usize);
        libc::raise(libc::SIGUSR1);
    });
    assert_calls(&error, &["fx_store", "sdrad_instance_call"]);
}

#[test]
fn smashed_stack_ends_the_backtrace() {
    // SAFETY: in a domain.
    let error = crash(|| unsafe { fx_smash_stack() });
    assert!(error.last_words().unwrap().contains("stack smashing"));
    assert_calls(&error, &["abort", "fx_smash_stack"]);
    assert!(frames(&error).len() < 20 && format!("{error:?}").contains("no more frames"));
}

#[test]
fn any_stack_gives_a_bounded_backtrace() {
    let mut domain = Domain::new();
    for seed in 1..100_usize {
        let scramble = || {
            let mut stack = [0_usize; 4096];
            let (middle, mut state) = (stack[2048..].as_ptr().addr(), seed);
            let code = [fx_store as *const (), fx_recurse as *const (), libc::qsort as *const ()];
            for word in &mut stack {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
                let (choice, small) = (state >> 60, state >> 40 & 63);
                *word = match choice {
                    _ if seed == 1 => code[0].addr() + 1,
                    0 => state,
                    1 => usize::MAX - small,
                    2 => middle + 8 * small,
                    _ => code[choice % 3].addr() + small,
                };
            }
            let sp = [stack.as_ptr().addr(), middle + 3, usize::MAX - 4, 0][seed % 50 / 16];
            // SAFETY: in a domain, where the store to address 8 ends the call.
            unsafe {
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!("mov sp, {0}", "mov x29, {0}", "b {1}", in(reg) sp, sym fx_store,
                    in("x0") 8, in("x1") black_box(&stack), in("x30") stack[0], options(noreturn));
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!("mov rsp, {0}", "mov rbp, {0}", "jmp {1}", in(reg) sp, sym fx_store,
                    in("rdi") 8, in("rsi") black_box(&stack), options(noreturn));
            }
        };
        let error = domain.call::<()>(scramble).unwrap_err();
        assert_eq!(names(&error)[0], "fx_store");
        let mut places: Vec<_> = frames(&error).iter().map(Frame::location).collect();
        // On AArch64 a leaf returns through a register, so it cannot seem to have called itself.
        assert!(seed != 1 || (places.len() == 256) == cfg!(target_arch = "x86_64"));
        places.dedup();
        assert!(places.len() <= 256);
    }
}

const LIBRARY: &str = "
static inline __attribute__((always_inline)) void inlined(int *p) { *(volatile int *)p = 1; }
void before(void) {}
static __attribute__((noinline)) void hidden(int *p) { inlined(p); }
void entry(int *p) { hidden(p); }
";

fn library(scratch: &Scratch, name: &str, flags: &[&str]) -> PathBuf {
    let (path, source) = (scratch.join(name), scratch.join("library.c"));
    fs::write(&source, LIBRARY).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-O0", "-o"]).args([&path, &source]).args(flags);
    assert!(cc.status().expect("cc is installed").success());
    path
}

/// The error is not looked at, so nothing has read the file yet.
fn crash_in_library(path: &Path) -> Error {
    let path = CString::new(path.as_os_str().as_bytes()).unwrap();
    // SAFETY: in a domain.
    let run = || unsafe {
        let entry = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"entry".as_ptr());
        mem::transmute::<*mut c_void, extern "C" fn(usize)>(entry)(8);
    };
    Domain::new().call(run).unwrap_err()
}

#[test]
fn inlined_calls_have_frames_even_in_compressed_dwarf() {
    let scratch = Scratch::new();
    for (name, flags) in [("plain.so", ["-g", "-gdwarf-4"]), ("packed.so", ["-g", "-gz=zlib"])] {
        let error = crash_in_library(&library(&scratch, name, &flags));
        let found: Vec<_> = frames(&error).iter().map(|f| (f.function(), f.line())).collect();
        let wanted = [("inlined", 2), ("hidden", 4), ("entry", 5)];
        assert_eq!(found[..3], wanted.map(|(function, line)| (Some(function), Some(line))));
        assert!(error.to_string().contains(&format!("in hidden ({name}+0x")), "{error}");
    }
}

#[test]
fn stripped_library_names_only_what_it_exports() {
    let scratch = Scratch::new();
    let error = crash_in_library(&library(&scratch, "stripped.so", &["-s"]));
    assert_eq!(names(&error)[..2], ["?", "entry"]);
    assert!(error.to_string().contains("\n  in stripped.so+0x"), "{error}");
}

#[test]
fn changed_library_gives_no_symbols() {
    let scratch = Scratch::new();
    let other = fs::read(library(&scratch, "other.so", &["-g", "-Dhidden=wrong"])).unwrap();
    let changes: [&dyn Fn(&Path); 5] = [
        &|path| fs::rename(library(&scratch, "new.so", &["-Dhidden=wrong"]), path).unwrap(),
        &|path| fs::write(path, &other).unwrap(),
        &|path| fs::remove_file(path).and_then(|()| fs::write(path, &other)).unwrap(),
        &|path| fs::write(path, "").unwrap(),
        &|path| fs::remove_file(path).unwrap(),
    ];
    for change in changes {
        let path = library(&scratch, "changed.so", &["-g"]);
        assert_calls(&crash_in_library(&path), &["hidden"]);
        let error = crash_in_library(&path);
        // A file's times may lag the clock by a tick.
        thread::sleep(Duration::from_millis(50));
        change(&path);
        assert_eq!(names(&error), ["?"]);
        assert_eq!(error.location().unwrap().object().file_name(), path.file_name());
    }
}

#[test]
fn damaged_section_table_is_survived() {
    let scratch = Scratch::new();
    let whole = fs::read(library(&scratch, "whole.so", &["-g"])).unwrap();
    // The loader never looks at the section table, which comes last.
    let table = usize::from_le_bytes(whole[40..48].try_into().unwrap());
    for at in (table..whole.len()).step_by(29) {
        let (path, mut bytes) = (scratch.join(format!("{at}.so")), whole.clone());
        bytes[at] ^= 0x9d;
        fs::write(&path, bytes).unwrap();
        assert!(format!("{:?}", crash_in_library(&path)).contains(".so+0x"));
    }
}

#[test]
fn deleted_executable_keeps_its_symbols() {
    const IS_COPY: &str = "SDRAD_TEST_IS_COPY";
    let executable = env::current_exe().unwrap();
    if env::var_os(IS_COPY).is_some() {
        let error = Domain::new().call(rust_caller).unwrap_err();
        fs::remove_file(executable).unwrap();
        return assert_calls(&error, &["fx_store", "reports::rust_caller"]);
    }
    let scratch = Scratch::new();
    let copy = scratch.join("copy");
    // A descriptor of ours could leak into another test's child, and keep the file busy.
    assert!(Command::new("cp").args([&executable, &copy]).status().unwrap().success());
    let mut command = Command::new(&copy);
    command.args(["--exact", "deleted_executable_keeps_its_symbols"]).env(IS_COPY, "");
    let output = command.output().unwrap();
    assert!(output.status.success() && !copy.exists(), "{output:?}");
}

/// Keeps each event as its level and fields.
struct Recorder(Arc<Mutex<Vec<(Level, String)>>>);

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sdrad"
    }
    fn event(&self, event: &Event<'_>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(text, "{field}={value:?};").unwrap();
        });
        self.0.lock().unwrap().push((*event.metadata().level(), text));
    }
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn each_rewind_emits_one_event() {
    in_child(|| {
        let events = Arc::default();
        tracing::subscriber::set_global_default(Recorder(Arc::clone(&events))).unwrap();
        let mut domain = Domain::new();
        domain.call(rust_caller).unwrap_err();
        domain.call(|| ()).unwrap();
        domain.reset().unwrap();
        domain.call(|| std::process::abort()).unwrap_err();
        let wanted = [
            "message=domain wrote to a null pointer at 0x8;kind=AccessViolation;rewinds=1;",
            "message=domain aborted;kind=Abort;rewinds=2;",
        ];
        assert_eq!(*events.lock().unwrap(), wanted.map(|text| (Level::WARN, text.to_owned())));
    })
    .assert_finished();
}

#[test]
fn stats_count_what_one_domain_did() {
    let (mut domain, other) = (Domain::new(), Domain::new());
    domain.call(|| ()).unwrap();
    let before = domain.stats().system_calls;
    domain.call(|| (0..3).for_each(|_| thread::yield_now())).unwrap();
    assert_eq!(domain.stats().system_calls - before, 3);
    domain.call(rust_caller).unwrap_err();
    domain.reset().unwrap();
    let stats = domain.stats();
    assert_eq!((stats.calls, stats.rewinds, stats.resets), (3, 1, 2));
    assert_eq!(other.stats(), Default::default());
}
