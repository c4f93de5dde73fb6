//! `/proc/self` tells of the domain.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use libc::*;

use crate::threads::beside;
use crate::{block, error, outcome, pipe, same};

fn numbers(folder: &str) -> Vec<i32> {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
    names.map(|it| it.to_str().unwrap().parse().unwrap()).collect()
}

pub fn field(text: &str, name: &str) -> String {
    let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn listing_has_its_descriptors_and_no_others() {
    let _hosts = pipe();
    same((true, 1, true, "5".to_owned(), true), || unsafe {
        let file = File::create("file").unwrap();
        assert_eq!((dup2(file.as_raw_fd(), 700), lseek(700, 5, SEEK_SET)), (700, 5));
        let listed = numbers("/proc/self/fd");
        // Only that of the listing itself is closed by now.
        let closed = listed.iter().filter(|fd| fcntl(**fd, F_GETFD) < 0).count();
        let (folder, mut link) = (File::open("/proc/self/fd").unwrap(), [0_u8; 4096]);
        let length =
            readlinkat(folder.as_raw_fd(), c"700".as_ptr(), link.as_mut_ptr().cast(), 4096);
        (
            [0, 1, 2, 700].iter().all(|fd| listed.contains(fd)),
            closed,
            link[..length as usize].ends_with(b"/file"),
            field(&fs::read_to_string("/proc/self/fdinfo/700").unwrap(), "pos:"),
            numbers("/proc/self/fdinfo").contains(&700),
        )
    });
}

#[test]
fn listing_goes_on_in_a_small_buffer_and_can_start_again() {
    same((true, error(EINVAL)), || unsafe {
        let (folder, mut entry) = (File::open("/dev/fd/").unwrap(), [0_u8; 24]);
        let mut next =
            |call, room: usize| outcome(syscall(call, folder.as_raw_fd(), &mut entry, room));
        let no_room = next(SYS_getdents64, 8);
        let counts = [
            SYS_getdents64,
            #[cfg(target_arch = "x86_64")]
            SYS_getdents,
        ]
        .map(|call| {
            lseek(folder.as_raw_fd(), 0, SEEK_SET);
            (0..).take_while(|_| next(call, 24) == 24).count()
        });
        // The dots come in, and the other listing's descriptor goes out.
        (counts == [numbers("/proc/self/fd").len() + 1; _], no_room)
    });
}

#[test]
fn listing_has_its_threads_and_no_others() {
    same((2, true, "2".to_owned()), || {
        let look =
            |_| (numbers("/proc/self/task"), fs::read_to_string("/proc/self/status").unwrap());
        let ((listed, status), other) = beside(look, || unsafe { gettid() });
        let are_listed = listed.contains(&other) && listed.contains(&unsafe { gettid() });
        (listed.len(), are_listed, field(&status, "Threads:"))
    });
}

#[test]
fn status_limits_and_name_are_its_own_at_each_read() {
    let expected = ["own", "0027", "0000000000000200", "0000000000000200", "50 60 files", "own\n"];
    same(expected.map(String::from), || unsafe {
        let files =
            ["status", "limits"].map(|name| File::open(format!("/proc/self/{name}")).unwrap());
        let read = |file: &File| {
            let mut text = vec![0; 1 << 16];
            let length = file.read_at(&mut text, 0).unwrap();
            String::from_utf8_lossy(&text[..length]).into_owned()
        };
        let _stale = files.each_ref().map(read);
        prctl(PR_SET_NAME, c"own".as_ptr());
        umask(0o27);
        block(&[SIGUSR1]);
        raise(SIGUSR1);
        setrlimit(RLIMIT_NOFILE, &rlimit { rlim_cur: 50, rlim_max: 60 });
        let [status, limits] = files.each_ref().map(read);
        let [a, b, c, d] = ["Name:", "Umask:", "SigBlk:", "SigPnd:"].map(|it| field(&status, it));
        [
            a,
            b,
            c,
            d,
            field(&limits, "Max open files"),
            fs::read_to_string("/proc/self/comm").unwrap(),
        ]
    });
}
