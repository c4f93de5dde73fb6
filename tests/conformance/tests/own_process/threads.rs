//! The ids, names and robust mutexes of its threads.

use std::ffi::CStr;
use std::fs::File;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc;
use std::thread;

use common::inside;
use libc::*;
use sdrad::Domain;

use crate::{outcome, same};

/// Runs `f` beside a thread that waits, and then `last` on that thread.
pub fn beside<A, B: Send + 'static>(f: impl FnOnce(pthread_t) -> A, last: fn() -> B) -> (A, B) {
    let ((go, wait), (started, start)) = (mpsc::channel(), mpsc::channel());
    let other =
        thread::spawn(move || started.send(()).map(|()| wait.recv()).map(|_| last()).unwrap());
    start.recv().unwrap();
    let first = f(other.as_pthread_t());
    go.send(()).unwrap();
    (first, other.join().unwrap())
}

#[test]
fn calling_thread_is_the_main_one_and_its_id_works() {
    same((true, 0, 0, true, false), || unsafe {
        let task = std::fs::exists(format!("/proc/self/task/{}", gettid())).unwrap();
        let signalled = outcome(syscall(SYS_tgkill, getpid(), gettid(), 0));
        let is_other_main = thread::spawn(|| gettid() == getpid()).join().unwrap();
        (gettid() == getpid(), signalled, sched_getscheduler(gettid()), task, is_other_main)
    });
}

fn name() -> String {
    let mut name = [0; 16];
    assert_eq!(unsafe { pthread_getname_np(pthread_self(), name.as_mut_ptr(), 16) }, 0);
    unsafe { CStr::from_ptr(name.as_ptr()) }.to_str().unwrap().to_owned()
}

#[test]
fn threads_have_their_own_names() {
    same(["main", "main", "worker"].map(String::from), || unsafe {
        pthread_setname_np(pthread_self(), c"main".as_ptr());
        let rename = |other| assert_eq!(pthread_setname_np(other, c"worker".as_ptr()), 0);
        [name(), thread::spawn(name).join().unwrap(), beside(rename, name).1]
    });
}

#[test]
fn name_of_a_hosts_thread_cannot_be_written() {
    let path = format!("/proc/self/task/{}/comm", unsafe { gettid() });
    let before = name();
    let written = inside(|| std::fs::write(&path, "taken").map_err(|it| it.raw_os_error()));
    assert_eq!((written, name()), (Err(Some(EACCES)), before));
}

#[test]
fn robust_mutex_of_a_thread_that_ended_is_released() {
    same(EOWNERDEAD, || unsafe {
        let (mut kind, mutex) = (zeroed(), Box::into_raw(Box::new(PTHREAD_MUTEX_INITIALIZER)));
        pthread_mutexattr_init(&mut kind);
        pthread_mutexattr_setrobust(&mut kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(mutex, &kind);
        let address = mutex as usize;
        thread::spawn(move || pthread_mutex_lock(address as *mut _)).join().unwrap();
        pthread_mutex_lock(mutex)
    });
}

#[test]
fn robust_futex_that_is_locked_by_hand_is_released_at_a_crash() {
    let file = unsafe { File::from_raw_fd(memfd_create(c"".as_ptr(), 0)) };
    file.set_len(4096).unwrap();
    let fd = file.as_raw_fd();
    let hosts = common::map(4096, MAP_SHARED, fd) as *mut [usize; 4];
    // Two entries, each a link and a futex. It holds the first, and is waiting for the second.
    let lock = || unsafe {
        let shared = common::map(4096, MAP_SHARED, fd);
        let head = Box::into_raw(Box::new([shared, 8, shared + 16]));
        *(shared as *mut [usize; 4]) = [head as usize, gettid() as usize, 0, getpid() as usize];
        assert_eq!(syscall(SYS_set_robust_list, head, 24), 0);
    };
    let policy = sdrad::Policy::standard().lend(file);
    let mut domain = Domain::builder().policy(policy).build().unwrap();
    domain.call(lock).unwrap();
    common::crash(&mut domain);
    let [_, held, _, awaited] = unsafe { hosts.read_volatile() };
    assert_eq!([held as u32, awaited as u32], [FUTEX_OWNER_DIED, std::process::id()]);
}
