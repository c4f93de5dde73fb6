//! What it costs to hide, share and nest.

use std::hint::black_box;
use std::time::{Duration, Instant};

use sdrad::{Access, Builder, DataDomain, Domain, Grant, Handle, HostAccess};
use sdrad_bench::{Side, Suite};

const MIB: usize = 1 << 20;

fn empty_call(builder: Builder) -> Side<'static> {
    let mut domain = builder.build().expect("this machine runs domains");
    Side::of("domain", move || domain.call(|| ()).expect("it succeeds"))
}

fn calls(suite: &mut Suite) {
    let empty = || Side::empty_call(Domain::new());
    if sdrad_bench::has_keys("a private domain") {
        suite.compare("Empty call, private", empty(), empty_call(Domain::builder().private(true)));
    }
    let blind = empty_call(Domain::builder().host_access(HostAccess::None));
    suite.compare("Empty call, `HostAccess::None`", empty(), blind);

    let mut parent = Domain::new();
    let child = parent.create(Domain::new).expect("it succeeds");
    let nested = Side::looping("child", |rounds| {
        let calls = |child: &mut Domain| (0..rounds).all(|_| child.call(|| ()).is_ok());
        assert_eq!(parent.call_on(&child, calls).ok(), Some(true));
    });
    suite.compare("Empty call of a child", empty(), nested);
}

fn data_domains(suite: &mut Suite) {
    let mut domain = Domain::new();
    let all: Vec<DataDomain> =
        (0..10_000).map(|_| DataDomain::new(64 << 10).expect("it fits")).collect();
    let grant = |data: &DataDomain| data.grant(&mut domain, Access::Write).expect("it fits");
    let grants: Vec<Grant> = all.iter().map(grant).collect();
    let granted = Side::of("domain", || domain.call(|| ()).expect("it succeeds"));
    suite.compare("Empty call with 10,000 grants", Side::empty_call(Domain::new()), granted);

    let first = grants[0];
    let locks = Side::looping("domain", |rounds| {
        domain.call(|| (0..rounds).for_each(|_| drop(first.lock(0)))).expect("it succeeds")
    });
    suite.compare("Lock and unlock, in a domain", Side::empty_call(Domain::new()), locks);
    let freeze = Side::of("host", || drop(all[0].freeze().expect("it succeeds")));
    suite.compare("Freeze and thaw, with one writer", Side::empty_call(Domain::new()), freeze);
}

/// Only the hand-over counts, and not the making of the output.
fn hand_over<'a, T>(
    name: &'static str,
    size: usize,
    take: impl Fn(&mut Domain, Handle<Vec<u8>>) -> T + 'a,
) -> Side<'a> {
    let mut domain = Domain::new();
    let mut once = move || -> Duration {
        let output = domain.create(|| vec![7; size]).expect("it succeeds");
        let start = Instant::now();
        let taken = black_box(take(&mut domain, output));
        (start.elapsed(), drop(taken)).0
    };
    Side::timed(name, move |rounds| (0..rounds).map(|_| once()).sum())
}

fn main() {
    let suite = &mut Suite::new("modes");
    calls(suite);
    suite.table = "details";
    data_domains(suite);
    suite.table = "calls";
    for size in [MIB, 64 * MIB] {
        suite.compare(
            &format!("`take_over` of {} MiB", size / MIB),
            hand_over("returning the `Vec`", size, |domain, output| {
                domain.call_on(&output, std::mem::take).expect("it succeeds")
            }),
            hand_over("moving it", size, |domain, output| {
                domain.take_over(output).expect("it succeeds")
            }),
        );
    }
}
