//! Runs on the host: which threads can read a secret, in each way that one may start.

use std::ffi::c_int;
use std::os::fd::AsRawFd;

unsafe extern "C" {
    fn write(fd: c_int, from: usize, length: usize) -> isize;
    fn thrd_create(thread: &mut u64, body: extern "C" fn(usize) -> c_int, with: usize) -> c_int;
    fn thrd_join(thread: u64, result: &mut c_int) -> c_int;
}

extern "C" fn bytes_read(address: usize) -> c_int {
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: the kernel only reads the byte, and fails if the thread may not.
    unsafe { write(writer.as_raw_fd(), address, 1) as c_int }
}

pub fn readers() -> Result<[c_int; 3], sdrad::Error> {
    sdrad::Secret::new(7_u8)?.with(|value| {
        let address = std::ptr::from_ref(value).expose_provenance();
        let (mut thread, mut by_c11) = (0, 0);
        // SAFETY: the thread is joined once, and only if it started.
        unsafe {
            assert_eq!(thrd_create(&mut thread, bytes_read, address), 0);
            thrd_join(thread, &mut by_c11);
        }
        let by_rust = std::thread::spawn(move || bytes_read(address)).join().unwrap();
        [bytes_read(address), by_rust, by_c11]
    })
}
