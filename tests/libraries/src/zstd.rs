//! Runs on the host and inside a domain: zstd, which `zstd-sys` links statically.

use std::cell::Cell;
use std::ffi::c_void;

use zstd::zstd_safe::{CCtx, CParameter, compress_bound, zstd_sys as sys};

/// An input size that zstd splits among several workers.
pub const PARALLEL_SIZE: usize = 3 * JOB_SIZE;

/// The smallest job that zstd gives to a worker.
const JOB_SIZE: usize = 512 << 10;

/// Returns `input` compressed, having checked that it decompresses.
pub fn round_trip(input: &[u8]) -> Vec<u8> {
    round_trip_with(&mut CCtx::create(), input)
}

/// Returns a context that compresses on `workers` threads. They start at its
/// first use, and last until it is dropped.
pub fn parallel_context(workers: u32) -> CCtx<'static> {
    let mut context = CCtx::create();
    context.set_parameter(CParameter::NbWorkers(workers)).unwrap();
    context.set_parameter(CParameter::JobSize(JOB_SIZE as u32)).unwrap();
    context
}

/// Does a [`round_trip`] in the given context.
pub fn round_trip_with(context: &mut CCtx, input: &[u8]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(compress_bound(input.len()));
    context.compress2(&mut packed, input).unwrap();
    assert!(zstd::bulk::decompress(&packed, input.len()).unwrap() == input);
    packed
}

/// Compresses into `target`.
///
/// # Safety
///
/// Outside a domain, `target` must point to [`crate::TARGET_SIZE`] writable bytes.
pub unsafe fn write_to(target: *mut u8) {
    let input = crate::text(0, 4096);
    // SAFETY: the caller vouches for `target`.
    unsafe {
        sys::ZSTD_compress(target.cast(), crate::TARGET_SIZE, input.as_ptr().cast(), input.len(), 3)
    };
}

/// Compresses [`PARALLEL_SIZE`] bytes with an allocator that writes to `target`
/// when a worker calls it.
///
/// # Safety
///
/// Outside a domain, `target` must be writable.
pub unsafe fn write_on_worker(input: &[u8], target: *mut u8) {
    assert_eq!(input.len(), PARALLEL_SIZE);
    IS_CALLER.set(true);
    let allocator = Allocator { allocate, release, target };
    let mut packed = vec![0u8; compress_bound(input.len())];
    // SAFETY: the caller vouches for `target`, and each buffer comes with its own length.
    unsafe {
        let context = ZSTD_createCCtx_advanced(allocator);
        sys::ZSTD_CCtx_setParameter(context, sys::ZSTD_cParameter::ZSTD_c_nbWorkers, 2);
        sys::ZSTD_compress2(
            context,
            packed.as_mut_ptr().cast(),
            packed.len(),
            input.as_ptr().cast(),
            input.len(),
        );
        sys::ZSTD_freeCCtx(context);
    }
}

thread_local! {
    static IS_CALLER: Cell<bool> = const { Cell::new(false) };
}

/// Mirrors `ZSTD_customMem`, which `zstd-sys` binds only as an experiment.
#[repr(C)]
struct Allocator {
    allocate: unsafe extern "C" fn(*mut u8, usize) -> *mut c_void,
    release: unsafe extern "C" fn(*mut u8, *mut c_void),
    target: *mut u8,
}

unsafe extern "C" {
    fn ZSTD_createCCtx_advanced(allocator: Allocator) -> *mut sys::ZSTD_CCtx;
}

unsafe extern "C" fn allocate(target: *mut u8, size: usize) -> *mut c_void {
    if !IS_CALLER.get() {
        // SAFETY: the caller of `write_on_worker` vouches for `target`.
        unsafe { target.write_volatile(1) };
    }
    // SAFETY: `malloc` takes any size.
    unsafe { libc::malloc(size) }
}

unsafe extern "C" fn release(_: *mut u8, block: *mut c_void) {
    // SAFETY: zstd releases only what `allocate` gave it.
    unsafe { libc::free(block) }
}
