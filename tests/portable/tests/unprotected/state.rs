use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use sdrad::ErrorKind::{Cancelled, Disabled, Panic, Stale};
use sdrad::{Backend, HostAccess, Weakness};

use crate::{as_usual, builder, direct, kind};

struct Noted(&'static Mutex<String>, char);

impl Drop for Noted {
    fn drop(&mut self) {
        self.0.lock().unwrap().push(self.1);
    }
}

#[test]
fn closure_runs_in_the_host_and_protection_says_so() {
    let (mut domain, count) = (direct(), AtomicU32::new(0));
    let place = || (sdrad::in_domain(), format!("{:?}", std::thread::current().id()));
    assert_eq!(domain.call(|| (count.fetch_add(1, SeqCst), place())).unwrap(), (0, place()));
    assert_eq!((count.into_inner(), domain.stats().calls), (1, 1));

    let protection = domain.protection().unwrap();
    assert!(matches!(protection.backend, Backend::Unprotected { .. }));
    assert!(matches!(protection.host_access, HostAccess::Unrestricted { .. }));
    assert_eq!(protection.weaknesses, [Weakness::Unprotected]);
    let text = protection.to_string();
    assert!(text.starts_with("nothing is contained") && !text.contains("checked"), "{text}");
}

#[test]
fn handles_last_until_a_reset_or_a_failure() {
    as_usual(|domain| {
        let list = domain.create(Vec::<u8>::new).unwrap();
        domain.call_on(&list, |list| list.push(7)).unwrap();
        assert_eq!(domain.call_on(&list, |list| list.clone()).unwrap(), [7]);
        assert_eq!(kind(direct().call_on(&list, |_| ())), Stale);
        let error = domain.call_on(&list, |list| list[1]).unwrap_err();
        assert!(error.kind() == Panic && error.was_reset());
        assert!(error.to_string().contains(error.panic_message().unwrap()));
        assert!(error.panic_message().unwrap().starts_with("index out of bounds"));
        assert_eq!(kind(domain.call_on(&list, |_| ())), Stale);

        let number = domain.create(|| 7).unwrap();
        domain.reset().unwrap();
        assert_eq!(kind(domain.call_on(&number, |_| ())), Stale);
        assert_eq!((domain.stats().rewinds, domain.stats().resets), (1, 2));
    });
}

#[test]
fn each_object_is_dropped_once_and_the_newest_first() {
    static LOG: Mutex<String> = Mutex::new(String::new());
    let mut domain = direct();
    let make = |domain: &mut sdrad::Domain, name| domain.create(move || Noted(&LOG, name)).unwrap();
    let [a, b, c] = ['a', 'b', 'c'].map(|name| make(&mut domain, name));
    drop(b);
    assert_eq!(*LOG.lock().unwrap(), "b");
    domain.reset().unwrap();
    let d = make(&mut domain, 'd');
    assert_eq!(kind(domain.call(|| -> u8 { panic!() })), Panic);
    let e = make(&mut domain, 'e');
    drop((domain, a, c, d, e));
    assert_eq!(*LOG.lock().unwrap(), "bcade");
}

#[test]
fn panic_of_a_destructor_is_reported() {
    struct Panics;
    impl Drop for Panics {
        fn drop(&mut self) {
            panic!("in drop");
        }
    }
    as_usual(|domain| {
        drop(domain.create(|| Panics).unwrap());
        assert_eq!(domain.call(|| ()).unwrap_err().panic_message(), Some("in drop"));
        let _kept = domain.create(|| Panics).unwrap();
        assert_eq!(kind(domain.reset()), Panic);
        domain.call(|| ()).unwrap();
    });
}

#[test]
fn init_runs_once_for_all_that_share_its_globals() {
    static TABLE: OnceLock<u32> = OnceLock::new();
    static TRIES: AtomicU32 = AtomicU32::new(0);
    let builder = builder().init(|| {
        assert_ne!(TRIES.fetch_add(1, SeqCst), 0, "not yet");
        TABLE.set(7).unwrap();
    });
    let mut domains = [(); 2].map(|()| builder.clone().build().unwrap());
    assert!(domains[0].call(|| ()).unwrap_err().to_string().starts_with("in its set-up"));
    for domain in &mut domains {
        assert_eq!(domain.call(|| TABLE.get().copied()).unwrap(), Some(7));
        domain.reset().unwrap();
        assert_eq!(domain.call(|| TRIES.load(SeqCst)).unwrap(), 2);
    }
}

#[test]
fn rewind_limit_holds() {
    let mut domain = builder().rewind_limit(1).build().unwrap();
    assert_eq!(kind(domain.call(|| -> u8 { panic!() })), Panic);
    assert_eq!(kind(domain.call(|| ())), Disabled);
}

#[test]
fn cancel_fails_only_the_call_in_progress() {
    let (mut domain, mut number) = (direct(), 0);
    let canceller = domain.canceller();
    canceller.cancel();
    domain.call(|| ()).unwrap();
    let cancelled = domain.call_mut(&mut number, |number| {
        *number = 1;
        canceller.cancel();
    });
    assert_eq!((kind(cancelled), number), (Cancelled, 0));
    domain.call(|| ()).unwrap();
}
