//! The child reads copies of captured values, and they show what the host's memory was at one recent moment.

use std::cell::Cell;
use std::ffi::c_int;
use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use common::*;
use sdrad::ErrorKind::*;
use sdrad::{Access, DataDomain, with_callback};
use sdrad_fixtures::process::Scratch;
use sdrad_fixtures::{fx_load, fx_store, in_child};

use super::{PAGE, builder, start};

const WORDS: usize = PAGE / 8;

fn zeros(pages: usize) -> Vec<AtomicUsize> {
    (0..pages * WORDS).map(|_| AtomicUsize::new(0)).collect()
}

/// Runs `read` while another thread keeps calling `write` with rising numbers.
fn beside_a_writer<R>(write: impl Fn(usize) + Sync, read: impl FnOnce() -> R) -> R {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !is_over.load(SeqCst)).for_each(&write));
        let _stop = Stop(&is_over);
        read()
    })
}

#[test]
fn captures_are_read_as_they_are_at_each_call() {
    let (mut domain, mut numbers) = (start(), vec![0_usize; 3000]);
    // Enough calls that the copies are kept, dropped and fetched again.
    for round in 0..500 {
        numbers[round * 701 % 3000] = round;
        let sum = || (round, numbers.iter().step_by(7).sum::<usize>(), numbers[round * 701 % 3000]);
        assert_eq!(domain.call(sum).unwrap(), sum());
    }
}

#[test]
fn memory_that_the_host_has_freed_or_remapped_is_not_seen_as_it_was() {
    // Another test could be given the address.
    in_child(|| unsafe {
        let (mut domain, page) = (start(), map_private(3 * PAGE) + PAGE);
        let load = || fx_load(page);
        let map_at = |sharing: c_int| {
            let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            assert_eq!(libc::mmap(page as _, PAGE, 3, flags, -1, 0) as usize, page);
        };
        for (value, sharing) in
            [(1, libc::MAP_PRIVATE), (2, libc::MAP_SHARED), (3, libc::MAP_PRIVATE)]
        {
            map_at(sharing);
            fx_store(page, value);
            assert_eq!(domain.call(load).unwrap(), value);
        }
        assert_eq!(libc::mprotect(page as _, PAGE, libc::PROT_NONE), 0);
        fails_in(&mut domain, AccessViolation, load);
        map_at(libc::MAP_PRIVATE);
        assert_eq!(domain.call(load).unwrap(), 0);
        assert_eq!(libc::munmap(page as _, PAGE), 0);
        assert_eq!(domain.call(load).unwrap_err().kind(), AccessViolation);
    })
    .assert_finished();
}

#[test]
fn what_a_callback_changes_is_seen_after_it() {
    let value = Cell::new(0_u32);
    let seen = with_callback(
        |next: u32| value.set(next),
        |set| start().call(|| [1, 2, 3].map(|next| (value.get(), set.call(next), value.get()))),
    );
    assert_eq!(seen.unwrap(), [(0, (), 1), (1, (), 2), (2, (), 3)]);
}

#[test]
fn flag_that_changes_during_a_call_is_seen() {
    let mut domain = builder().timeout(Duration::from_secs(100)).build().unwrap();
    for sleeps in [false, true] {
        let (flag, scratch) = (AtomicBool::new(false), Scratch::new());
        let marker = scratch.join("seen");
        thread::scope(|scope| {
            scope.spawn(|| (eventually(|| marker.exists()), flag.store(true, SeqCst)));
            let wait = || {
                assert!(!flag.load(SeqCst));
                fs::write(&marker, "").unwrap();
                while !flag.load(SeqCst) {
                    if sleeps { thread::sleep(Duration::from_micros(100)) } else { spin_loop() }
                }
            };
            domain.call(wait).unwrap();
        });
    }
}

#[test]
fn what_another_thread_wrote_before_a_system_call_is_seen_after_it() {
    use std::io::{Read, Write};
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    let count = AtomicUsize::new(0);
    let is_fresh = |round: &usize| {
        (&near).write_all(&[0]).and_then(|()| (&near).read_exact(&mut [0])).unwrap();
        count.load(SeqCst) == round + 1
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..200 {
                far.read_exact(&mut [0]).unwrap();
                count.fetch_add(1, SeqCst);
                far.write_all(&[0]).unwrap();
            }
        });
        assert_eq!(
            start().lend(&near).unwrap().call(|| (0..200).filter(is_fresh).count()).unwrap(),
            200
        );
    });
}

#[test]
fn what_another_thread_wrote_before_a_flag_is_seen_with_it() {
    let mut domain = start();
    for (flag, data) in [(0, 15 * PAGE), (15 * PAGE, 0)].repeat(5) {
        let cells: Vec<_> = (0..16 * PAGE).map(|_| AtomicBool::new(false)).collect();
        let wait = || {
            black_box(cells.iter().step_by(PAGE).filter(|it| it.load(SeqCst)).count());
            while !cells[flag].load(SeqCst) {
                spin_loop();
            }
            cells[data].load(SeqCst)
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(5));
                [data, flag].map(|at| cells[at].store(true, SeqCst))
            });
            assert!(domain.call(wait).unwrap());
        });
    }
}

#[test]
fn what_another_thread_wrote_before_a_flag_in_a_data_domain_is_seen_with_it() {
    let (mut domain, shared, value) = (start(), DataDomain::new(PAGE).unwrap(), zeros(1));
    let grant = shared.grant(&mut domain, Access::Write).unwrap();
    let await_byte = |read: &dyn Fn(&mut [u8]), wanted: u8| {
        let mut byte = [0];
        while byte != [wanted] {
            read(&mut byte);
            thread::yield_now();
        }
    };
    // In each round one side uses a raw pointer, as C would.
    let flag = |start: *mut u8| unsafe { AtomicU8::from_ptr(start) };
    let is_stale = |round: &u8| {
        let mut byte = [0];
        black_box(value[0].load(SeqCst));
        grant.write(1, &[*round]).unwrap();
        while byte != [*round] {
            match round % 2 {
                0 => grant.read(0, &mut byte).unwrap(),
                _ => byte = [flag(grant.as_mut_ptr()).load(SeqCst)],
            }
        }
        value[0].load(SeqCst) != usize::from(*round)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 1..=50 {
                await_byte(&|byte| shared.read(1, byte).unwrap(), round);
                value[0].store(round.into(), SeqCst);
                match round % 2 {
                    0 => flag(shared.as_mut_ptr()).store(round, SeqCst),
                    _ => shared.write(0, &[round]).unwrap(),
                }
            }
        });
        assert_eq!(domain.call(|| (1..=50).filter(is_stale).count()).unwrap(), 0);
    });
}

#[test]
fn flag_on_a_new_page_comes_with_its_data_however_much_has_been_read() {
    let mut domain = start();
    for pages in [2, 100, 1000] {
        let (data, flags) = (zeros(pages), zeros(40));
        let write = |round| {
            [&data[0]]
                .into_iter()
                .chain(flags.iter().step_by(2 * WORDS))
                .for_each(|it| it.store(round, SeqCst))
        };
        let count_early_flags = || {
            black_box(data.iter().step_by(WORDS).map(|it| it.load(SeqCst)).max());
            flags
                .iter()
                .step_by(2 * WORDS)
                .filter(|it| it.load(SeqCst) > data[0].load(SeqCst))
                .count()
        };
        assert_eq!(beside_a_writer(write, || domain.call(count_early_flags).unwrap()), 0);
    }
}

#[test]
fn no_thread_sees_a_flag_before_its_data_while_both_keep_changing() {
    let mut domain = start();
    for (flag, data) in [(0, 60 * WORDS), (60 * WORDS, 0), (0, 100), (100, 0)] {
        let cells = zeros(64);
        let write = |round| [data, flag].into_iter().for_each(|at| cells[at].store(round, SeqCst));
        let is_ordered = || cells[flag].load(SeqCst) <= cells[data].load(SeqCst);
        let read = || {
            black_box(cells.iter().step_by(WORDS).map(|it| it.load(SeqCst)).max());
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let watcher = scope.spawn(|| {
                    (0..).take_while(|_: &u64| !is_over.load(SeqCst)).all(|_| is_ordered())
                });
                // Each system call renews the copies under the watcher.
                let own = (0..50).all(|_| (thread::yield_now(), is_ordered()).1);
                is_over.store(true, SeqCst);
                own & watcher.join().unwrap()
            })
        };
        assert!(beside_a_writer(write, || domain.call(read).unwrap()));
    }
}

#[test]
fn value_beside_a_buffer_that_keeps_changing_is_read_also_across_two_pages() {
    let (mut domain, cells) = (start(), zeros(8));
    let edge = cells.as_ptr().align_offset(PAGE) + 2 * WORDS;
    cells[edge - 1].store(7 << 32, SeqCst);
    let (busy, value) = (&cells[edge + 8..], cells[edge].as_ptr() as usize - 4);
    let write = |round| {
        busy.iter().for_each(|it| it.store(round, SeqCst));
        if round % 100 == 0 {
            thread::sleep(Duration::from_millis(1));
        }
    };
    beside_a_writer(write, || {
        for _ in 0..20 {
            assert_eq!(
                domain.call(|| unsafe { (value as *const u64).read_unaligned() }).unwrap(),
                7
            );
        }
    });
}

#[test]
fn scattered_reads_of_a_table_are_right_when_old_pages_are_hidden_and_come_back() {
    let (mut domain, mut table) = (start(), vec![0_usize; 300 * WORDS]);
    for round in 1..=2 {
        table.iter_mut().enumerate().for_each(|(index, it)| *it = index * round);
        let sum = || (0..900).map(|n| table[n * 67 % 150 * 2 * WORDS + n % WORDS]).sum::<usize>();
        assert_eq!(domain.call(sum).unwrap(), sum());
    }
}

mod slow_in_a_guest {
    use super::*;

    #[test]
    fn large_input_is_read_whole_and_afresh() {
        let (mut domain, mut input) = (start(), vec![0_u8; 64 << 20]);
        for round in 1..=2 {
            for (index, page) in input.chunks_mut(PAGE).enumerate() {
                page[index % PAGE] = (index + round) as u8;
            }
            let digest = || {
                let bytes = input.chunks(PAGE).enumerate().map(|(index, page)| page[index % PAGE]);
                bytes.fold(0_u64, |sum, byte| sum.wrapping_mul(1_000_003).wrapping_add(byte.into()))
            };
            assert_eq!(domain.call(digest).unwrap(), digest());
        }
    }
}
