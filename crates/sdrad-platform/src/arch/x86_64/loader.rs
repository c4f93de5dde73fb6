//! Host: machine code in the host, and the hook that leads its loader's `mmap` to the runtime.

use std::ops::Range;

use sdrad_base::os::page_size;
use sdrad_scan::LONGEST;

/// `mov eax, SYS_mmap`, and `syscall`.
pub const MMAP: [u8; 7] = [0xb8, 9, 0, 0, 0, 0x0f, 0x05];
/// The length of the jump that replaces the `mov`.
pub const JUMP: usize = 5;
/// The length of a pattern that the scanner finds, without prefixes.
pub const PATTERN: usize = 3;

/// Whether `mapping` is the vsyscall page, whose code the kernel emulates.
pub fn is_emulated(mapping: &Range<usize>) -> bool {
    mapping.start >= 1 << 63 && mapping.len() == page_size()
}

/// The jump for `site`, and the contents of the page at `page`, which jumps on through the word at
/// `pointer`. Neither holds a pattern that changes PKRU. `around` is the code from [`LONGEST`]
/// bytes before the jump to as many after it.
pub fn detour(
    site: usize,
    around: &[u8],
    page: usize,
    pointer: usize,
) -> Option<(Vec<u8>, Vec<u8>)> {
    let after = site + JUMP;
    let distance = |from: usize, to: usize| (to.wrapping_sub(from) as u32).to_le_bytes();
    (1..page_size() / 2).step_by(67).find_map(|offset| {
        let at = page + offset;
        let jump = [&[0xe9][..], &distance(after, at)].concat();
        // lea rcx, [after]; jmp [pointer]
        let detour = [
            &vec![0xcc; offset][..],
            &[0x48, 0x8d, 0x0d],
            &distance(at + 7, after),
            &[0xff, 0x25],
            &distance(at + 13, pointer),
        ]
        .concat();
        let mut around = around.to_vec();
        around[LONGEST..][..JUMP].copy_from_slice(&jump);
        [&around, &detour]
            .iter()
            .all(|code| sdrad_scan::find(code).is_empty())
            .then_some((jump, detour))
    })
}
