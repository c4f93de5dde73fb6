//! `#[isolate]` on methods and with settings, and `#[library]` with `load`.

use std::ffi::{CString, c_int};
use std::time::Duration;

use common::{c_path, crash};
use sdrad::ErrorKind::{AccessViolation, OutOfMemory, Panic, SyscallDenied, Timeout, Unsupported};
use sdrad::{Domain, HostAccess, Policy, Transfer, isolate};
use sdrad_fixtures::code::LOADED;

#[test]
fn several_mutable_arguments_are_written_back_together_or_not_at_all() {
    #[isolate]
    fn split(text: &str, words: &mut Vec<String>, limit: usize, count: &mut usize) {
        words.extend(text.split(' ').map(str::to_owned));
        *count += words.len();
        assert!(*count <= limit);
    }
    let (mut words, mut count) = (Vec::new(), 0);
    split("a b", &mut words, 2, &mut count).unwrap();
    assert_eq!(split("c", &mut words, 2, &mut count).unwrap_err().kind(), Panic);
    assert_eq!((words.join("+"), count), ("a+b".into(), 2));
}

#[derive(Debug, PartialEq, Transfer)]
struct Stack<T> {
    pub items: Vec<T>,
}

impl<T: Transfer + Clone> Stack<T> {
    #[isolate]
    fn of(item: T) -> Self {
        Self { items: vec![item] }
    }

    #[isolate]
    fn address(&self) -> (bool, usize) {
        (sdrad::in_domain(), self.items.as_ptr().addr())
    }

    #[isolate(stack_size = 1 << 20)]
    #[expect(unused_variables)]
    fn repeat(&mut self, index: usize, length: &mut usize, unused: ()) {
        self.items.push(self.items[0].clone());
        self.items.push(self.items[index].clone());
        *length = self.items.len();
    }

    #[isolate]
    fn into_last<U: From<T>>(mut self) -> Option<U> {
        self.items.pop().map(U::from)
    }
}

#[test]
fn methods_take_self_as_functions_take_arguments() {
    let (mut stack, mut length) = (Stack::of(7_u8).unwrap(), 0);
    assert_eq!(stack.address().unwrap(), (true, stack.items.as_ptr().addr()));
    stack.repeat(1, &mut length, ()).unwrap();
    assert_eq!(stack.repeat(9, &mut length, ()).unwrap_err().kind(), Panic);
    assert_eq!((&*stack.items, length), (&[7; 3][..], 3));
    assert_eq!(stack.into_last::<u64>().unwrap(), Some(7));
}

#[test]
fn attribute_sets_limits_and_a_policy_from_expressions() {
    #[isolate(timeout = patience)]
    fn hang(#[allow(unused_variables)] patience: Duration) {
        std::thread::sleep(Duration::from_secs(3600));
    }
    #[isolate(memory_limit = 8 << 20, policy = Policy::deny_all().allow_read("/dev/null"),)]
    fn work(bytes: usize, path: &str) -> bool {
        std::hint::black_box(vec![1_u8; bytes]);
        std::fs::File::open(path).is_ok()
    }
    assert_eq!(hang(Duration::from_millis(20)).unwrap_err().kind(), Timeout);
    assert!(work(1, "/dev/null").unwrap());
    assert_eq!(work(1, "/dev/zero").unwrap_err().kind(), SyscallDenied);
    assert_eq!(work(16 << 20, "/dev/null").unwrap_err().kind(), OutOfMemory);
}

#[test]
fn without_host_access_shared_references_are_copied() {
    #[isolate(host_access = HostAccess::None)]
    fn join(words: &[String], glue: &str, end: char) -> String {
        format!("{}{end}", words.join(glue))
    }
    assert_eq!(join(&["a".into(), "b".into()], &String::from("+"), '!').unwrap(), "a+b!");
}

#[sdrad::library(Loaded, load = sdrad_fixtures::code::LOADED)]
mod loaded {
    use std::ffi::{c_char, c_int, c_long};

    #[link(name = "a_library_that_does_not_exist")]
    unsafe extern "C" {
        pub static mut loaded_total: c_int;
        #[link_name = "loaded_total"]
        pub safe static TOTAL: c_int;

        pub safe fn loaded_constructed_at() -> c_long;
        pub fn loaded_create_at_end(path: *const c_char);
        #[link_name = "\u{1}loaded_add"]
        pub fn add(amount: c_int) -> c_int;
        #[cfg_attr(windows, link_name = "absent")]
        #[cfg_attr(unix, link_name = concat!("loaded_", "read"))]
        pub fn read<'a>(address: Option<&'a c_int>) -> c_int;
        pub fn loaded_apply(f: Option<unsafe extern "C" fn(c_int) -> c_int>, n: c_int) -> c_int;
        pub fn loaded_sum(count: c_int, ...) -> c_int;
        pub safe fn absent(loaded_sum: c_int) -> !;
        #[cfg(windows)]
        pub fn add(amount: Unknown);
    }

    pub mod nested {
        unsafe extern "C" {
            pub safe fn loaded_add(amount: i32) -> i32;
        }
    }
}

use loaded::Loaded;

fn is_in_host() -> bool {
    let path = CString::new(LOADED).unwrap();
    !unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD) }.is_null()
}

#[test]
fn library_starts_and_ends_in_the_domain_and_a_reset_does_not_load_it_again() {
    let mut library = Loaded::default();
    let constructed_at = library.loaded_constructed_at().unwrap();
    assert_ne!(constructed_at, 0);
    for _ in 0..2 {
        assert_eq!([library.add(2).unwrap(), library.add(3).unwrap()], [2, 5]);
        assert_eq!(unsafe { library.read(None) }.unwrap_err().kind(), AccessViolation);
        assert_eq!(library.loaded_constructed_at().unwrap(), constructed_at);
    }
    assert!(!is_in_host());

    let marker = std::env::temp_dir().join(format!("sdrad-loaded-{}", std::process::id()));
    unsafe { library.loaded_create_at_end(c_path(&marker).as_ptr()) }.unwrap();
    assert!(!marker.exists());
    drop(library);
    std::fs::remove_file(marker).expect("the destructor has made it");
}

#[test]
fn plain_items_work_in_any_domain_and_never_in_the_host() {
    let seen = Domain::new().call(|| unsafe {
        *libc::__errno_location() = 77;
        let first = (loaded::add(1), *libc::__errno_location());
        *loaded::loaded_total.as_ptr() += 10;
        loaded::loaded_apply(Some(loaded::add), 100);
        loaded::nested::loaded_add(1000);
        (first, loaded::read(loaded::TOTAL.as_ptr().as_ref()), loaded::loaded_sum(3, 1, 2, 3))
    });
    assert_eq!(seen.unwrap(), ((1, 77), 1111, 6));

    let panic = std::panic::catch_unwind(|| unsafe { loaded::loaded_sum(0) }).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("only domains load"));
    assert!(!is_in_host());
}

#[test]
fn missing_library_or_function_is_named_and_costs_no_state() {
    #[sdrad::library(Missing, load = "libsdrad-missing.so.9")]
    unsafe extern "C" {
        fn toupper(letter: c_int) -> c_int;
    }
    let error = Missing::new().toupper(97).unwrap_err();
    assert_eq!((error.kind(), error.was_reset()), (Unsupported, false));
    assert!(error.to_string().contains("cannot load `libsdrad-missing.so.9`"), "{error}");

    let mut library = Loaded::new();
    library.add(1).unwrap();
    let error = library.absent(0).unwrap_err();
    assert_eq!((error.kind(), error.was_reset()), (Unsupported, false));
    assert!(error.to_string().contains("libloaded.so` has no symbol `absent`"), "{error}");
    assert_eq!(unsafe { library.loaded_apply(Some(loaded::add), 1) }.unwrap(), 2);

    let error = library.call(|| -> u8 { loaded::absent(0) }).unwrap_err();
    assert!(error.panic_message().unwrap().contains("has no symbol `absent`"), "{error}");
}

#[test]
fn library_is_found_by_name_also_under_a_learned_policy_and_a_symbol_by_version() {
    #[sdrad::library(Zlib, load = "libz.so.1")]
    unsafe extern "C" {
        #[link_name = "compressBound@ZLIB_1.2.0"]
        fn bound(length: u64) -> u64;
    }
    let under = |policy| Zlib::from(Domain::builder().policy(policy).build().unwrap()).bound(0);
    let learning = Policy::learning();
    assert_eq!(under(learning.clone()).unwrap(), 13);
    assert_eq!(under(learning.learned()).unwrap(), 13);
}

#[test]
fn domain_that_is_in_use_keeps_its_state_and_so_does_a_child() {
    let check = || {
        let mut domain = Domain::new();
        let kept = domain.create(|| 7).unwrap();
        let mut library = Loaded::from(domain);
        assert_eq!([library.add(1).unwrap(), library.call_on(&kept, |n| *n).unwrap()], [1, 7]);
        let [first, second] = [(); 2].map(|()| {
            crash(&mut library);
            library.loaded_constructed_at().unwrap()
        });
        assert_eq!(first, second);
    };
    check();
    Domain::new().call(check).unwrap();
}

#[test]
fn narrow_policy_must_allow_the_file_and_the_error_says_so() {
    let under = |policy| {
        let builder = Domain::builder().policy(policy).host_access(HostAccess::None);
        Loaded::from(builder.build().unwrap()).add(1)
    };
    assert_eq!(under(Policy::deny_all().allow_read(LOADED)).unwrap(), 1);
    let error = under(Policy::deny_all()).unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), SyscallDenied);
    assert!(text.contains("libloaded.so") && text.contains("`load`"), "{text}");
}
