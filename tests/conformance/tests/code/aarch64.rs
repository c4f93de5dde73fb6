//! Signed return addresses, marked branch targets, tagged pointers, SVE and division mean what they
//! do outside a domain. These need a CPU that has them all, as the emulator's does.

use std::ffi::CString;
use std::hint::black_box;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use common::*;
use libc::{PROT_BTI, PROT_READ, PROT_WRITE, SIGILL};
use sdrad::ErrorKind::{AccessViolation, IllegalInstruction, Unsupported};
use sdrad::{Backend, Domain, Place, Policy, Secret, Syscall};
use sdrad_fixtures::code::{PROTECTED, call, symbol};
use sdrad_fixtures::{fx_divide, fx_load, fx_store, fx_wide_register_changes, in_child};

use super::{RUN, protect, put};

/// ldr w2, [x0]; add w2, w2, 1; str w2, [x0]; subs w1, w1, 1; b.ne back; mov w0, w2; ret
pub const COUNT_UP: &[u8] = b"\x02\0\x40\xb9\x42\x04\0\x11\x02\0\0\xb9\x21\x04\0\x71\
    \x81\xff\xff\x54\xe0\x03\x02\x2a\xc0\x03\x5f\xd6";
const TAG: usize = 0x5a << 56;

/// mov w0, value; ret
pub fn returning(value: u32) -> Vec<u8> {
    [0x5280_0000 | value << 5, 0xd65f_03c0].into_iter().flat_map(u32::to_le_bytes).collect()
}

pub fn publish(address: usize, length: usize) {
    unsafe extern "C" {
        fn __clear_cache(start: usize, end: usize);
    }
    unsafe { __clear_cache(address, address + length) };
}

#[test]
fn division_by_zero_gives_zero_as_outside() {
    let divide = || unsafe { [fx_divide(7, black_box(0)), fx_divide(i32::MIN, black_box(-1))] };
    assert_eq!((divide(), inside(divide)), ([0, i32::MIN], [0, i32::MIN]));
}

#[test]
fn backtrace_goes_through_signed_return_addresses() {
    let error =
        fails(AccessViolation, || unsafe { call(symbol(PROTECTED, c"protected_outer"), 8, 1) });
    let names: Vec<_> =
        error.backtrace().unwrap().frames().iter().map(|it| it.function()).collect();
    assert_eq!(names[..2], [Some("protected_store"), Some("protected_outer")]);
    assert!(
        names.iter().flatten().any(|name| name.contains("backtrace_goes_through")),
        "{names:?}"
    );
}

extern "C" fn land<const STATUS: i32>() {
    unsafe { libc::_exit(STATUS) }
}

#[test]
fn forged_return_address_is_refused_by_the_cpu() {
    // A signature may have only three bits, so an unsigned address often passes by chance.
    let landings = [land::<1>, land::<2>, land::<3>, land::<4>, land::<5>, land::<6>, land::<7>];
    let landings = landings.map(|it| it as usize);
    let forge = |landing| unsafe { call(symbol(PROTECTED, c"protected_return_to"), landing, 0) };
    let outside = landings.map(|landing| in_child(|| _ = forge(landing)).signal());
    assert!(outside.iter().any(|it| matches!(*it, Some(SIGILL | libc::SIGSEGV))), "{outside:?}");
    let kinds = landings.map(|landing| Domain::new().call(|| forge(landing)).unwrap_err().kind());
    assert!(kinds.iter().any(|it| matches!(it, AccessViolation | IllegalInstruction)), "{kinds:?}");
}

#[test]
fn domain_cannot_sign_a_pointer_for_the_host() {
    // Each signature has only a few bits.
    let signatures = || -> [usize; 16] {
        std::array::from_fn(|index| unsafe {
            let mut pointer = 0x1000 * index;
            // PACIA1716
            std::arch::asm!("hint 8", inout("x17") pointer, in("x16") 0);
            pointer
        })
    };
    assert_eq!(signatures(), signatures());
    assert_ne!(inside(signatures), signatures());
}

#[test]
fn branch_past_a_landing_pad_is_refused_as_outside() {
    let into_library = || unsafe {
        call(symbol(PROTECTED, c"protected_store") + 4, [0_u8].as_mut_ptr().addr(), 0)
    };
    let into_generated = |flag: i32| unsafe {
        let page = map_private(page_size());
        put(page, &returning(5));
        protect(page, page_size(), RUN | flag);
        call(page, 0, 0)
    };
    assert_eq!(inside(|| into_generated(0)), 5);
    for jump in [&into_library as &dyn Fn() -> usize, &|| into_generated(PROT_BTI)] {
        assert_eq!(in_child(|| _ = jump()).signal(), Some(SIGILL));
    }
    fails(IllegalInstruction, into_library);
    fails(IllegalInstruction, || into_generated(PROT_BTI));
}

#[test]
fn tagged_pointer_reaches_what_the_plain_one_does() {
    let hosts = Box::new(AtomicU8::new(7));
    let address = hosts.as_ptr().addr();
    assert_eq!(inside(|| unsafe { fx_load(address | TAG) }), 7);
    let error = fails(AccessViolation, || unsafe { fx_store(address | TAG, 1) });
    assert_eq!((error.address(), error.place()), (Some(address), Some(Place::HostHeap)));
    assert_eq!(hosts.load(SeqCst), 7);

    let mut domain = Domain::new();
    let text = domain.call(|| CString::from(c"tagged").into_raw().map_addr(|it| it | TAG)).unwrap();
    assert_eq!(domain.read_c_str(text).unwrap().as_c_str(), c"tagged");
    let unmap = || unsafe { libc::munmap((map_private(page_size()) | TAG) as _, page_size()) };
    assert_eq!((unmap(), inside(unmap)), (0, 0));
}

#[test]
fn tag_does_not_take_a_system_call_into_another_domain() {
    in_child(|| unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_TAGGED_ADDR_CTRL, 1_usize, 0_usize, 0_usize, 0_usize),
            0
        );
        let mut other = Domain::new();
        let secret = other.call(|| CString::from(c"/").into_raw().addr()).unwrap() | TAG;
        let (mut reader, writer) = std::io::pipe().unwrap();
        let leak = || {
            [
                failure(libc::write(writer.as_raw_fd(), secret as _, 1)),
                failure(libc::access(secret as _, 0)),
            ]
        };
        assert_eq!(Domain::new().lend(&writer).unwrap().call(leak).unwrap(), [libc::EFAULT; 2]);
        assert_eq!((leak(), reader.read(&mut [0; 2]).unwrap()), ([0; 2], 1));
    })
    .assert_finished();
}

#[test]
fn memory_tags_are_absent_inside() {
    const HWCAP2_MTE: u64 = 1 << 18;
    let try_tags = || unsafe {
        let rights = PROT_READ | PROT_WRITE | libc::PROT_MTE;
        let tagged = failure(libc::mprotect(map_private(page_size()) as _, page_size(), rights));
        (libc::getauxval(libc::AT_HWCAP2) & HWCAP2_MTE != 0, tagged)
    };
    assert_eq!((try_tags(), inside(try_tags)), ((true, 0), (false, libc::EINVAL)));
}

#[test]
fn host_that_checks_memory_tags_is_told_so() {
    in_child(|| unsafe {
        assert_eq!(
            libc::prctl(libc::PR_SET_TAGGED_ADDR_CTRL, 3_usize, 0_usize, 0_usize, 0_usize),
            0
        );
        let error = Domain::new().call(|| ()).unwrap_err();
        assert!(
            error.kind() == Unsupported && error.to_string().contains("glibc.mem.tagging"),
            "{error}"
        );
    })
    .assert_finished();
}

#[test]
fn widest_registers_survive_a_fault_at_every_length() {
    const PR_SVE_SET_VL: i32 = 50;
    const INHERIT: usize = 1 << 17;
    static UNTOUCHED: AtomicU8 = AtomicU8::new(1);
    in_child(|| unsafe {
        // At 256 bytes the registers outgrow the fixed part of a signal frame.
        assert!(
            libc::prctl(PR_SVE_SET_VL, 256 | INHERIT, 0_usize, 0_usize, 0_usize) & 0xffff == 256
        );
        let mut domain = Domain::new();
        for _ in 0..2 {
            let changed = domain.call(|| fx_wide_register_changes(UNTOUCHED.as_ptr().addr()));
            assert_eq!(changed.unwrap(), 0);
            crash(&mut domain);
        }
    })
    .assert_finished();
}

#[test]
fn policy_may_name_a_call_that_only_x86_64_has() {
    let policy = Policy::deny_all().allow_syscall(Syscall::named("pipe"));
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    let error = domain.call(|| unsafe { libc::pipe([0; 2].as_mut_ptr()) }).unwrap_err();
    assert!(error.to_string().contains("pipe2"), "{error}");
}

#[test]
fn what_needs_protection_keys_says_so() {
    let [keyed, private] =
        [Domain::builder().backend(Backend::Pku), Domain::builder().private(true)];
    for error in
        [keyed.build().unwrap_err(), private.build().unwrap_err(), Secret::new(1).unwrap_err()]
    {
        assert!(error.kind() == Unsupported && error.to_string().contains("AArch64"), "{error}");
    }
}
