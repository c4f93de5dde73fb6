//! Host: the seccomp filters of a child process.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data};
use sdrad_sys::child as sys;
use sdrad_sys::layout::TRAP_ARCH;

const SET_SYSCALL_USER_DISPATCH: u32 = 59;

/// A `sock_filter`: the code, how many steps to skip if a test holds and if not, and the operand.
const fn step(code: u32, skips: [usize; 2], value: u32) -> u64 {
    code as u64 | (skips[0] as u64) << 16 | (skips[1] as u64) << 24 | (value as u64) << 32
}

const ALLOW: u64 = step(BPF_RET, [0, 0], libc::SECCOMP_RET_ALLOW);
/// The call goes to the monitor, like any other.
const TRAP: u64 = step(BPF_RET, [0, 0], libc::SECCOMP_RET_TRAP);

fn load(offset: usize) -> u64 {
    step(BPF_LD | BPF_W | BPF_ABS, [0, 0], offset as u32)
}

/// Loads the low or the `high` half of an argument.
fn argument(index: usize, high: bool) -> u64 {
    load(offset_of!(seccomp_data, args) + 8 * index + 4 * usize::from(high))
}

/// Goes on only if what was loaded is one of `values`.
fn one_of(values: &[u32]) -> Vec<u64> {
    let test =
        |(index, value): (usize, &u32)| step(BPF_JMP | BPF_JEQ, [values.len() - index, 0], *value);
    values.iter().enumerate().map(test).chain([TRAP]).collect()
}

/// A `sock_fprog` for the address `at`, with its steps behind it.
pub fn program(at: usize, steps: &[u64]) -> Vec<u64> {
    [&[steps.len() as u64, at as u64 + 16], steps].concat()
}

/// For all of the child: traps each call that does not come from the runtime's own code.
pub fn by_address() -> Vec<u64> {
    let [start, end] =
        [sys::sdrad_child_allowed, sys::sdrad_child_allowed_end].map(|it| it as usize as u64);
    let ip = offset_of!(seccomp_data, instruction_pointer);
    // The code may lie across a multiple of 4 GiB.
    let within = |high: u64, low: u32, last: u32| {
        [
            load(ip + 4),
            step(BPF_JMP | BPF_JEQ, [0, 4], high as u32),
            load(ip),
            step(BPF_JMP | BPF_JGE, [0, 2], low),
            step(BPF_JMP | libc::BPF_JGT, [1, 0], last),
            ALLOW,
        ]
    };
    let halves = (start >> 32..=end >> 32).flat_map(|high| {
        within(high, start.max(high << 32) as u32, end.min(high << 32 | 0xffff_ffff) as u32)
    });
    halves.chain([TRAP]).collect()
}

/// For the threads of a hardened domain, which can jump to that code. What is left reaches only the
/// thread itself, the instance's memory, and the descriptors that it has been granted.
pub fn hardened(receipt: libc::c_int) -> Vec<u64> {
    use sdrad_abi::arch::numbers::*;
    let test =
        |index: usize, values: &[u32]| [vec![argument(index, false)], one_of(values)].concat();
    let no_address = [test(4, &[0]), vec![argument(4, true)], one_of(&[0])].concat();
    let no_zero_copy =
        vec![argument(3, false), step(BPF_JMP | BPF_JSET, [0, 1], MSG_ZEROCOPY as u32), TRAP];
    // Even a read of nothing writes the offset back.
    let not_receipt =
        vec![argument(0, false), step(BPF_JMP | BPF_JEQ, [0, 1], receipt as u32), TRAP];
    let calls: [(&[c_long], Vec<u64>); 7] = [
        (&[SYS_read, SYS_write], not_receipt),
        (
            &[
                SYS_recvfrom,
                SYS_poll,
                SYS_pread64,
                SYS_pwrite64,
                SYS_restart_syscall,
                SYS_rt_sigreturn,
            ],
            Vec::new(),
        ),
        (&[SYS_sendto], [no_address, no_zero_copy].concat()),
        (&[SYS_futex], test(1, &[FUTEX_WAIT as u32, FUTEX_WAKE as u32])),
        (&[SYS_clock_nanosleep], test(0, &[CLOCK_REALTIME as u32, CLOCK_MONOTONIC as u32])),
        (&[SYS_prctl], test(0, &[SET_SYSCALL_USER_DISPATCH])),
        (
            &[
                SYS_arch_prctl,
                SYS_sigaltstack,
                SYS_rt_sigprocmask,
                SYS_set_tid_address,
                SYS_set_mempolicy,
                SYS_exit,
            ],
            Vec::new(),
        ),
    ];
    let mut steps = [vec![load(offset_of!(seccomp_data, arch))], one_of(&[TRAP_ARCH])].concat();
    steps.push(load(offset_of!(seccomp_data, nr)));
    for (numbers, tests) in calls {
        for number in numbers.iter().filter(|it| **it >= 0) {
            steps.push(step(BPF_JMP | BPF_JEQ, [0, tests.len() + 1], *number as u32));
            steps.extend(tests.iter().chain([&ALLOW]));
        }
    }
    steps.push(TRAP);
    steps
}
