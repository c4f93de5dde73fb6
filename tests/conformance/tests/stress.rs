//! Eight threads and 200 domains, with random faults, timeouts and signals.
//!
//! `SDRAD_STRESS_SECONDS` makes the run longer, and `SDRAD_STRESS_SEED` varies it.

use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use common::*;
use sdrad::{Domain, ErrorKind::*};
use sdrad_fixtures::process::{Usage, forbid_huge_pages, usage};
use sdrad_fixtures::*;

static SIGNALS: AtomicU64 = AtomicU64::new(0);

extern "C" fn on_signal(_: i32) {
    SIGNALS.fetch_add(1, Relaxed);
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

struct Member {
    domain: Domain,
    timed: bool,
    /// What the domain's own counter must say.
    count: i32,
}

fn step(member: &mut Member, action: usize, random: &mut Random, host: &[u64], host_fd: i32) {
    let target = host[random.below(host.len())..].as_ptr() as usize;
    let size = 1 << random.below(21);
    let result = member.domain.call(|| unsafe {
        match action {
            0 => fx_store(target, 0),
            1 => _ = libc::munmap((target & !(page_size() - 1)) as _, 4096),
            2 => _ = fx_recurse(usize::MAX),
            3 => libc::abort(),
            4 => fx_illegal(),
            5 => _ = thread::spawn(move || fx_store(target, 0)).join(),
            6 => std::mem::forget((black_box(vec![1_u8; size]), std::fs::File::open("/dev/null"))),
            7 => drop(thread::spawn(|| {
                loop {
                    thread::park()
                }
            })),
            8 => assert_eq!(failure(libc::close(host_fd)), libc::EBADF),
            9 => thread::sleep(Duration::from_micros(200)),
            16 => loop {
                fx_registers_survive(1000);
            },
            _ => assert_eq!(fx_registers_survive(size as u64 / 16), 1),
        }
        fx_count()
    });
    let expected =
        [AccessViolation, SyscallDenied, StackOverflow, Abort, IllegalInstruction, AccessViolation]
            .get(action);
    match (result, expected.or((action == 16).then_some(&Timeout))) {
        (Ok(count), None) => {
            member.count += 1;
            assert_eq!(count, member.count);
        }
        // On a busy machine any call can run out of time.
        (Err(error), kind)
            if Some(&error.kind()) == kind || (member.timed && error.kind() == Timeout) =>
        {
            member.count = 0
        }
        (result, _) => panic!("action {action} gave {result:?}"),
    }
}

mod slow {
    use super::*;

    #[test]
    fn host_stays_intact_and_nothing_leaks() {
        forbid_huge_pages();
        let duration = Duration::from_secs(setting("SDRAD_STRESS_SECONDS", 6));
        let seed = setting("SDRAD_STRESS_SEED", 1);
        let host: Vec<u64> =
            (0..1 << 17).map(|n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        let checksum =
            || black_box(&host).iter().fold(0_u64, |sum, word| sum.rotate_left(5) ^ word);
        let (expected, file) = (checksum(), std::fs::File::open("/dev/null").unwrap());
        let members: Vec<Mutex<Member>> = (0..200)
            .map(|index| {
                let (builder, timed) = (Domain::builder().stack_size(256 << 10), index % 8 == 0);
                let builder =
                    if timed { builder.timeout(Duration::from_millis(10)) } else { builder };
                Mutex::new(Member { domain: builder.build().unwrap(), timed, count: 0 })
            })
            .collect();
        install(libc::SIGUSR1, on_signal, libc::SA_RESTART);

        let host_fd = std::os::fd::AsRawFd::as_raw_fd(&file);
        // A page that a domain has once written stays resident, so get that over with.
        for member in &members {
            for action in (0..8).rev() {
                step(&mut member.lock().unwrap(), action, &mut Random(seed), &host, host_fd);
            }
        }

        let steps = AtomicU64::new(0);
        let phase = |number: u64| -> Usage {
            let (start, goal) = (Instant::now(), steps.load(Relaxed) + 3000);
            let going = || start.elapsed() < duration / 3 || steps.load(Relaxed) < goal;
            let work = |index: u64| {
                let mut random = Random(
                    (seed * 1000 + number * 10 + index).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1,
                );
                while going() {
                    steps.fetch_add(1, Relaxed);
                    let member = &mut members[random.below(members.len())].lock().unwrap();
                    let action = random.below(if member.timed { 17 } else { 16 });
                    step(member, action, &mut random, &host, host_fd);
                }
            };
            thread::scope(|scope| {
                let (sender, tids) = std::sync::mpsc::channel();
                for index in 0..8 {
                    let sender = sender.clone();
                    scope.spawn(move || (sender.send(unsafe { libc::gettid() }), work(index)));
                }
                for tid in
                    tids.iter().take(8).collect::<Vec<_>>().iter().cycle().take_while(|_| going())
                {
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), *tid, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(300));
                }
            });
            assert_eq!(checksum(), expected);
            for member in &members {
                let member = &mut *member.lock().unwrap();
                member.domain.reset().unwrap();
                member.count = 0;
            }
            let usage = usage();
            println!("{} calls, {} signals, {usage:?}", steps.load(Relaxed), SIGNALS.load(Relaxed));
            usage
        };
        // The first phase lets the host's allocator settle.
        let (_, first, last) = (phase(0), phase(1), phase(2));
        assert!(SIGNALS.load(Relaxed) > 100);
        assert_eq!(last.descriptors, first.descriptors);
        assert!(last.threads <= first.threads + 8 && last.mappings <= first.mappings * 21 / 20);
        assert!(last.memory_kib <= first.memory_kib * 11 / 10);
    }
}
