//! Host: turns the ways of a program's calls into a seccomp filter.

#![forbid(unsafe_code)]

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};
use sdrad_sys::layout::TRAP_ARCH;

use super::ways::{Choice, END, Test, Way, Ways};

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Skips the next step unless the test holds.
fn only_if(test: u32, k: u32) -> sock_filter {
    sock_filter { jf: 1, ..step(BPF_JMP | test, k) }
}

fn load(offset: usize) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset as u32)
}

fn end(way: Way) -> sock_filter {
    let action = match way {
        Way::Allow => libc::SECCOMP_RET_ALLOW,
        Way::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Way::Ask => libc::SECCOMP_RET_USER_NOTIF,
        Way::Note | Way::Refuse => libc::SECCOMP_RET_TRACE,
    };
    step(BPF_RET, action)
}

fn decide(choice: &Choice) -> Vec<sock_filter> {
    let (mut steps, mut loaded) = (Vec::new(), None);
    for &(test, way) in &choice.cases {
        let (Test::Is(index, ..) | Test::Has(index, _)) = test;
        if loaded.replace(index) != Some(index) {
            steps.push(load(offset_of!(seccomp_data, args) + 8 * index));
        }
        match test {
            Test::Is(_, u32::MAX, value) => steps.push(only_if(BPF_JEQ, value)),
            Test::Is(_, mask, value) => {
                steps.extend([step(libc::BPF_ALU | libc::BPF_AND, mask), only_if(BPF_JEQ, value)]);
                loaded = None;
            }
            Test::Has(_, mask) => steps.push(only_if(libc::BPF_JSET, mask)),
        }
        steps.push(end(way));
    }
    steps.push(end(choice.otherwise));
    steps
}

/// A binary search among runs of numbers that are treated alike, each with its first number.
fn search(runs: &[(u32, Choice)]) -> Vec<sock_filter> {
    let (low, high) = match runs {
        [(_, choice)] => return decide(choice),
        _ => runs.split_at(runs.len() / 2),
    };
    let (below, test) = (search(low), step(BPF_JMP | libc::BPF_JGE, high[0].0));
    let fork = match u8::try_from(below.len()) {
        Ok(jt) => vec![sock_filter { jt, ..test }],
        Err(_) => {
            vec![sock_filter { jf: 1, ..test }, step(BPF_JMP | libc::BPF_JA, below.len() as u32)]
        }
    };
    [fork, below, search(high)].concat()
}

pub fn compile(ways: &Ways) -> Vec<sock_filter> {
    let mut runs: Vec<_> = (0..=END).map(|number| (number as u32, ways.choice(number))).collect();
    runs.dedup_by(|later, first| later.1 == first.1);
    let start = vec![
        load(offset_of!(seccomp_data, arch)),
        sock_filter { jt: 1, ..step(BPF_JMP | BPF_JEQ, TRAP_ARCH) },
        end(Way::Refuse),
        load(offset_of!(seccomp_data, nr)),
    ];
    [start, search(&runs)].concat()
}
