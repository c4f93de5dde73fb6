//! Code that a domain generates keeps working. Each CPU's module has what is particular to it.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod cpu;

use std::ffi::c_int;
use std::hint::black_box;

use common::{crash, hardenings, map_private, page_size};
use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use sdrad::Domain;
use sdrad_fixtures::code::call;
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::usage;

const RUN: c_int = PROT_READ | PROT_EXEC;
const ALL: c_int = RUN | PROT_WRITE;

fn protect(address: usize, length: usize, rights: c_int) {
    assert_eq!(unsafe { libc::mprotect(address as _, length, rights) }, 0);
}

fn put(address: usize, code: &[u8]) {
    let code = black_box(code);
    unsafe { std::ptr::copy_nonoverlapping(code.as_ptr(), address as *mut u8, code.len()) };
    cpu::publish(address, code.len());
}

#[test]
fn code_may_write_its_own_page_without_leaking_mappings() {
    in_child(|| {
        let mut domain = Domain::new();
        let count = || unsafe {
            let page = map_private(page_size());
            protect(page, page_size(), ALL);
            put(page, cpu::COUNT_UP);
            call(page, page + 64, 200)
        };
        assert_eq!(domain.call(count).unwrap(), 200);
        let before = usage().mappings;
        assert_eq!(domain.call(count).unwrap(), 200);
        assert!(usage().mappings < before + 10);
    })
    .assert_finished();
}

#[test]
fn reset_brings_back_the_checkpoints_generated_code() {
    for hardened in hardenings() {
        // Other tests load a library into this host that hardening with keys refuses.
        let backend = if hardened { sdrad::Backend::Process } else { sdrad::Backend::Auto };
        let mut domain = Domain::builder().backend(backend).hardened(hardened).build().unwrap();
        let page = domain.call(|| map_private(page_size())).unwrap();
        let run = || unsafe { call(page, 0, 0) };
        let generate = |value: u32| {
            protect(page, page_size(), ALL);
            put(page, &cpu::returning(value));
            run()
        };
        assert_eq!(domain.call(|| generate(3)).unwrap(), 3);
        domain.checkpoint().unwrap();
        assert_eq!(domain.call(|| generate(4)).unwrap(), 4);
        crash(&mut domain);
        assert_eq!(domain.call(run).unwrap(), 3);
    }
}
