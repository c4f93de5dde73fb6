//! Hostile code in a hardened process can jump to the runtime's own `syscall` instruction, and write
//! all that the runtime's threads share with it. Each test first shows what that does to a plain domain.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Access, DataDomain, Domain, Policy};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::{fx_store, in_child};

use super::{PAGE, builder, children, start};

unsafe extern "C" {
    fn sdrad_child_syscall();
}

/// The one function whose system calls the child does not trap, at its address in the host.
#[derive(Clone, Copy)]
struct Gadget(usize);

impl Gadget {
    fn find() -> Gadget {
        Gadget(sdrad_child_syscall as *const () as usize)
    }

    fn call(self, number: i64, arguments: &[usize]) -> isize {
        let mut call = [number as usize, 0, 0, 0, 0, 0, 0];
        call[1..=arguments.len()].copy_from_slice(arguments);
        unsafe { std::mem::transmute::<usize, extern "C" fn(&[usize; 7]) -> isize>(self.0)(&call) }
    }

    /// This thread's channel, which is the start of its signal stack's slot.
    fn channel(self) -> usize {
        let mut stack = [0_usize; 3];
        self.call(libc::SYS_sigaltstack, &[0, stack.as_mut_ptr() as usize]);
        stack[0] & !0xffff
    }
}

fn hardened() -> Domain {
    builder().hardened(true).policy(Policy::deny_all()).build().unwrap()
}

fn plain() -> Domain {
    builder().policy(Policy::deny_all()).build().unwrap()
}

#[test]
fn jump_to_the_runtimes_syscall_meets_the_policy() {
    static SIGNALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn note(_: i32) {
        SIGNALLED.store(true, SeqCst);
    }
    in_child(|| {
        install(libc::SIGUSR1, note, libc::SA_RESTART);
        let (gadget, scratch, host) = (Gadget::find(), Scratch::new(), std::process::id() as usize);
        let path = scratch.join("made");
        let make = || gadget.call(libc::SYS_mkdirat, &[0, c_path(&path).as_ptr() as usize, 0o700]);
        let signal = || gadget.call(libc::SYS_kill, &[host, libc::SIGUSR1 as usize]);
        fails_in(&mut hardened(), SyscallDenied, make);
        let _ = hardened().call(signal);
        for number in
            [libc::SYS_ptrace, libc::SYS_process_vm_writev, libc::SYS_seccomp, libc::SYS_socket]
        {
            fails_in(&mut hardened(), SyscallDenied, || gadget.call(number, &[host]));
        }
        assert!(!path.exists() && !SIGNALLED.load(SeqCst));

        assert_eq!(plain().call(|| [make(), signal()]).unwrap(), [0, 0]);
        eventually(|| path.exists() && SIGNALLED.load(SeqCst));
    })
    .assert_finished();
}

#[test]
fn read_only_grant_cannot_be_made_writable() {
    let gadget = Gadget::find();
    for (mut domain, is_contained) in [(plain(), false), (hardened(), true)] {
        let data = DataDomain::new(PAGE).unwrap();
        let address = data.grant(&mut domain, Access::Read).unwrap().as_mut_ptr() as usize;
        let outcome = domain.call(|| {
            gadget.call(libc::SYS_mprotect, &[address, PAGE, 3]);
            unsafe { fx_store(address, 7) }
        });
        assert_eq!(outcome.is_err(), is_contained);
    }
}

#[test]
fn orders_of_the_servants_cannot_be_written_and_the_hosts_descriptors_are_absent() {
    let (gadget, (mut reader, writer)) = (Gadget::find(), io::pipe().unwrap());
    let mut domain = hardened();
    // The caller's slot is the third, and the orders follow the last.
    let orders = domain.call(|| gadget.channel()).unwrap() + 1023 * 0x10000;
    for page in [orders, orders + page_size()] {
        assert!(domain.call(|| unsafe { (page as *const u32).read_volatile() }).unwrap() > 0);
        fails_in(&mut domain, AccessViolation, || unsafe { fx_store(page, 0) });
    }
    let write = |fd: usize| gadget.call(libc::SYS_write, &[fd, c"x".as_ptr() as usize, 1]);
    let numbers = [0, 1, 2, writer.as_raw_fd() as usize];
    assert_eq!(domain.call(|| numbers.map(write)).unwrap(), [-libc::EBADF as isize; 4]);
    drop(writer);
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
}

/// Tells the host that the call has returned, and goes on to run `then` for ever.
fn feign_return(gadget: Gadget, then: impl Fn()) {
    let channel = gadget.channel();
    let (signal, result) = if cfg!(target_arch = "x86_64") { (16, 56) } else { (12, 48) };
    unsafe {
        ((channel + signal) as *mut i32).write_volatile(-1);
        ((channel + result) as *mut usize).write_volatile(0);
        (channel as *mut u32).write_volatile(0);
    }
    gadget.call(libc::SYS_futex, &[channel, libc::FUTEX_WAKE as usize, 1]);
    loop {
        then()
    }
}

#[test]
fn thread_that_feigns_its_return_cannot_change_a_view_or_outlast_a_reset() {
    in_child(|| {
        let gadget = Gadget::find();
        for is_contained in [true, false] {
            let mut domain = if is_contained { hardened() } else { start() };
            let data = DataDomain::new(PAGE).unwrap();
            let counter = data.grant(&mut domain, Access::Write).unwrap().as_mut_ptr() as usize;
            let buffer = domain.buffer(8).unwrap();
            let shared = buffer.as_mut_ptr() as usize;
            let bump = |at: usize| unsafe {
                (at as *mut u64).write_volatile((at as *const u64).read_volatile() + 1)
            };
            domain
                .call(move || {
                    let (counter, shared) = std::hint::black_box((counter, shared));
                    feign_return(gadget, move || (bump(counter), bump(shared)).1)
                })
                .unwrap();
            let view = domain.view(&buffer).unwrap();
            let read = || unsafe { view.as_ptr().cast::<u64>().read_volatile() };
            let before = read();
            if is_contained {
                thread::sleep(Duration::from_millis(50));
                assert_eq!(read(), before);
                let processes = children();
                domain.reset().unwrap();
                assert_eq!((processes.len(), children().len()), (2, 1));
                assert_eq!(domain.call(|| 7).unwrap(), 7);
            } else {
                eventually(|| read() != before);
                // Its channel is out of step, so it could not end in order.
                children()
                    .into_iter()
                    .for_each(|pid| _ = unsafe { libc::kill(pid, libc::SIGKILL) });
            }
        }
    })
    .assert_finished();
}

#[test]
fn nothing_in_the_runtimes_own_pages_outlasts_a_reset() {
    let gadget = Gadget::find();
    for (mut domain, expected) in [(plain(), 7), (hardened(), 0)] {
        let cache = domain.call(|| gadget.channel()).unwrap() + 100 * 0x10000;
        domain.call(|| unsafe { fx_store(cache, 7) }).unwrap();
        crash(&mut domain);
        assert_eq!(domain.call(|| unsafe { sdrad_fixtures::fx_load(cache) }).unwrap(), expected);
    }
}

#[test]
fn forged_replies_do_not_make_the_host_skip_a_change_of_rights() {
    let gadget = Gadget::find();
    let mut domain = builder().hardened(true).build().unwrap();
    let data = DataDomain::new(PAGE).unwrap();
    let forge = move || {
        let mapper = gadget.channel() - 3 * 0x10000;
        loop {
            unsafe {
                ((mapper + 56) as *mut usize).write_volatile(0);
                (mapper as *mut u32).write_volatile(0);
            }
        }
    };
    domain.call(|| drop(thread::spawn(forge))).unwrap();
    let grant = data.grant(&mut domain, Access::Read).unwrap();
    let address = grant.as_mut_ptr() as usize;
    for access in [Access::Write, Access::Read].repeat(if is_emulated() { 3 } else { 30 }) {
        data.set_access(grant, access).unwrap();
    }
    assert_eq!(
        domain.call(|| unsafe { fx_store(address, 1) }).unwrap_err().kind(),
        AccessViolation
    );
}

#[test]
fn captured_buffers_and_paths_still_reach_the_kernel() {
    let (scratch, text) = (Scratch::new(), "captured".repeat(1000));
    let (path, mut domain) =
        (c_path(&scratch.join("file")), builder().hardened(true).build().unwrap());
    let written = domain.call(|| unsafe {
        let fd = libc::open(path.as_ptr(), libc::O_CREAT | libc::O_WRONLY, 0o600);
        let part = libc::iovec { iov_base: text.as_ptr() as _, iov_len: text.len() };
        [
            libc::write(fd, text.as_ptr().cast(), text.len()),
            libc::writev(fd, &part, 1),
            libc::access(path.as_ptr(), 0) as isize,
        ]
    });
    assert_eq!(written.unwrap(), [8000, 8000, 0]);
    assert_eq!(std::fs::read_to_string(scratch.join("file")).unwrap(), text.repeat(2));
    let protection = domain.protection().unwrap();
    assert!(protection.hardened && protection.weaknesses.is_empty());
}

#[test]
fn no_process_can_be_forked_and_retries_are_bounded() {
    let mut domain = builder().hardened(true).rewind_limit(2).build().unwrap();
    let outcomes = [(); 3].map(|()| domain.call(|| unsafe { libc::fork() }).unwrap_err().kind());
    assert_eq!(outcomes, [SyscallDenied, SyscallDenied, Disabled]);
}

#[test]
fn restartable_sequences_cannot_be_registered() {
    // The kernel looks at the arguments.
    let register = || unsafe { failure(libc::syscall(libc::SYS_rseq, 0, 0, 0, 0)) };
    assert_ne!(register(), libc::ENOSYS);
    assert_eq!(builder().hardened(true).build().unwrap().call(register).unwrap(), libc::ENOSYS);
}
