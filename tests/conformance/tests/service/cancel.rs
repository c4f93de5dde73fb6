//! Cancels, deadlines and the limit on CPU time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use common::{eventually, inside, is_emulated};
use sdrad::ErrorKind::{Cancelled, Timeout};
use sdrad::{Canceller, Domain, Error, Transfer, with_callback};
use sdrad_fixtures::fx_count;

fn spin() {
    loop {
        std::hint::spin_loop()
    }
}

fn wait() {
    unsafe { libc::pause() };
}

fn count(domain: &mut Domain) -> u64 {
    domain.call(|| unsafe { fx_count() } as u64).unwrap()
}

/// Runs `hang` in the domain, and cancels once from another thread when it has begun.
fn cancel_during<R: Transfer>(
    domain: &mut Domain,
    canceller: &Canceller,
    hang: impl Fn() -> R,
) -> Result<R, Error> {
    let (begun, has_begun) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            has_begun.recv().unwrap();
            thread::sleep(Duration::from_millis(20));
            canceller.cancel();
        });
        with_callback(
            |()| begun.send(()).unwrap(),
            |tell| domain.call(|| (tell.call(()), hang()).1),
        )
    })
}

#[test]
fn cancel_ends_a_call_that_spins_waits_or_is_in_a_child() {
    let mut domain = Domain::new();
    let canceller = domain.canceller();
    for which in 0..4 {
        let hang = || match which {
            0 => spin(),
            1 => wait(),
            2 => thread::spawn(spin).join().unwrap(),
            _ => inside(spin),
        };
        count(&mut domain);
        assert_eq!(cancel_during(&mut domain, &canceller, hang).unwrap_err().kind(), Cancelled);
        assert_eq!(count(&mut domain), 1);
    }
}

#[test]
fn late_cancel_hits_neither_the_next_call_nor_the_next_domain() {
    let mut domain = Domain::new();
    let canceller = domain.canceller();
    for expected in 1..20 {
        canceller.cancel();
        assert_eq!(count(&mut domain), expected);
    }
    drop(domain);
    let mut next = Domain::new();
    with_callback(|()| canceller.cancel(), |cancel| next.call(|| cancel.call(()))).unwrap();
}

#[test]
fn cancel_during_a_callback_ends_the_call_when_that_returns() {
    let mut domain = Domain::new();
    let canceller = domain.canceller();
    let result =
        with_callback(|()| canceller.cancel(), |cancel| domain.call(|| (cancel.call(()), spin())));
    assert_eq!(result.unwrap_err().kind(), Cancelled);
}

#[test]
fn cancel_ends_set_up_and_spares_a_destructor() {
    let mut domain = Domain::builder().init(spin).build().unwrap();
    let canceller = domain.canceller();
    let hung = thread::spawn(move || domain.call(|| ()));
    eventually(|| (canceller.cancel(), hung.is_finished()).1);
    let error = hung.join().unwrap().unwrap_err();
    assert_eq!(error.kind(), Cancelled, "{error}");

    struct CallsBack(sdrad::Callback<(), ()>);
    impl Drop for CallsBack {
        fn drop(&mut self) {
            self.0.call(());
        }
    }
    let (mut domain, has_run) = (Domain::new(), AtomicBool::new(false));
    let canceller = domain.canceller();
    let cancel = |()| (canceller.cancel(), has_run.store(true, SeqCst)).1;
    with_callback(cancel, |cancel| drop(domain.create(|| CallsBack(cancel)).unwrap()));
    assert!(has_run.load(SeqCst) && domain.call(|| ()).is_ok());
}

#[test]
fn parent_cancels_its_child_and_gives_it_a_deadline() {
    let kinds = inside(|| {
        let mut child = Domain::new();
        let canceller = child.canceller();
        let cancelled = cancel_during(&mut child, &canceller, spin).unwrap_err().kind();
        let soon = Instant::now() + Duration::from_millis(50);
        let late = child.deadline(soon).call(wait).unwrap_err().kind();
        (cancelled, late, count(&mut child))
    });
    assert_eq!(kinds, (Cancelled, Timeout, 1));
}

#[test]
fn deadline_is_for_one_call_and_a_past_one_keeps_the_state() {
    let mut domain = Domain::new();
    assert_eq!(count(&mut domain), 1);
    let error = domain.deadline(Instant::now()).call(spin).unwrap_err();
    assert!(error.kind() == Timeout && error.to_string().contains("deadline"), "{error}");
    assert_eq!(count(&mut domain.deadline(Instant::now() + Duration::from_secs(600))), 2);

    let at = Instant::now() + Duration::from_millis(100);
    let far = at + Duration::from_secs(600);
    assert_eq!(domain.deadline(at).deadline(far).call(wait).unwrap_err().kind(), Timeout);
    assert!(Instant::now() >= at);
    domain.call(|| thread::sleep(Duration::from_millis(20))).unwrap();
}

#[test]
fn cpu_limit_counts_all_threads_and_leaves_out_waiting_and_callbacks() {
    let limit = Duration::from_millis(if is_emulated() { 1000 } else { 100 });
    let mut domain = Domain::builder().cpu_limit(limit).build().unwrap();
    let busy_host = |()| {
        let start = Instant::now();
        while start.elapsed() < limit * 2 {}
    };
    let patient = |work: sdrad::Callback<(), ()>| (thread::sleep(limit * 3 / 2), work.call(()));
    with_callback(busy_host, |work| domain.call(|| patient(work))).unwrap();
    let reads = if is_emulated() { 50 } else { 2000 };
    let trickle = |read: sdrad::Callback<(), ()>| (0..reads).for_each(|_| read.call(()));
    let slow = |()| thread::sleep(Duration::from_micros(300));
    with_callback(slow, |read| domain.call(|| trickle(read))).unwrap();
    let endless = |ping: sdrad::Callback<(), ()>| loop {
        ping.call(())
    };
    let ended = with_callback(|()| (), |ping| domain.call::<()>(|| endless(ping)));
    assert_eq!(ended.unwrap_err().kind(), Timeout);
    for in_thread in [false, true] {
        let hang = || if in_thread { thread::spawn(spin).join().unwrap() } else { spin() };
        let error = domain.call(hang).unwrap_err();
        assert!(error.kind() == Timeout && error.to_string().contains("CPU time"), "{error}");
    }
}

#[test]
fn deadline_ends_set_up() {
    let mut domain = Domain::builder().init(wait).build().unwrap();
    let soon = Instant::now() + Duration::from_millis(100);
    assert_eq!(domain.deadline(soon).call(|| ()).unwrap_err().kind(), Timeout);
}

#[test]
fn cancel_ends_a_set_up_of_several_steps_wherever_it_lands() {
    let nap = || thread::sleep(Duration::from_millis(2));
    for delay in 0..12 {
        let mut domain = Domain::builder().init(nap).init(nap).init(spin).build().unwrap();
        let (canceller, begun) = (domain.canceller(), &AtomicBool::new(false));
        thread::scope(|scope| {
            let hung = scope.spawn(move || (begun.store(true, SeqCst), domain.call(|| ())).1);
            eventually(|| begun.load(SeqCst));
            thread::sleep(Duration::from_micros(500) * delay);
            eventually(|| (canceller.cancel(), hung.is_finished()).1);
            assert_eq!(hung.join().unwrap().unwrap_err().kind(), Cancelled);
        });
    }
}

#[test]
fn late_cancel_never_hits_a_child_in_a_later_call() {
    let mut domain = Domain::new();
    let canceller = domain.canceller();
    for round in 0..if is_emulated() { 10 } else { 200 } {
        let work = || (0..round % 20).for_each(|_| inside(|| ()));
        let outcome = thread::scope(|scope| {
            scope.spawn(|| canceller.cancel());
            domain.call(work)
        });
        assert!(outcome.err().is_none_or(|error| error.kind() == Cancelled));
        assert_eq!(domain.call(|| inside(|| 7)).unwrap(), 7);
    }
}
