//! Host: SQLite called directly, in a domain, and in a helper process. Every result is checked.

mod shop;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use sdrad::Domain;
use sdrad_bench::{Side, Suite};
use shop::{Expected, ORDERS, STATEMENTS, Shop};

const HELPER: &str = "--serve";

/// In the helper process: answers on the socket that is its standard input, until that closes.
fn serve() -> io::Result<()> {
    let mut socket: UnixStream = io::stdin().as_fd().try_clone_to_owned()?.into();
    let (shop, mut request) = (Shop::open(), [[0; 8]; 2]);
    while socket.read_exact(request.as_flattened_mut()).is_ok() {
        let [first, count] = request.map(u64::from_ne_bytes);
        socket.write_all(&shop.run(first, count).to_ne_bytes())?;
    }
    Ok(())
}

/// An operation is a transaction, in calls to `run` of `count` statements each.
fn side<'a>(name: &'static str, count: u64, mut run: impl FnMut(u64) -> u64 + 'a) -> Side<'a> {
    let (expected, mut next) = (Expected::new(), ORDERS * STATEMENTS);
    Side::of(name, move || {
        for _ in 0..STATEMENTS / count {
            assert_eq!(run(next), expected.of(next, count));
            next += count;
        }
    })
}

fn compare(suite: &mut Suite, name: &str, count: u64) -> io::Result<()> {
    let direct = Shop::open();
    let mut domain = Domain::new();
    let isolated = domain.create(Shop::open).expect("this machine runs domains");
    let (mut socket, theirs) = UnixStream::pair()?;
    let mut helper =
        Command::new(std::env::current_exe()?).arg(HELPER).stdin(OwnedFd::from(theirs)).spawn()?;

    let sides: [Side<'_>; 3] = [
        side("the direct call", count, |first| direct.run(first, count)),
        side("domain", count, |first| {
            domain.call_on(&isolated, |shop| shop.run(first, count)).expect("the call succeeds")
        }),
        side("helper process", count, move |first| {
            let mut reply: [u8; 8] = [0; 8];
            socket
                .write_all([first, count].map(u64::to_ne_bytes).as_flattened())
                .and_then(|()| socket.read_exact(&mut reply))
                .expect("the helper answers");
            u64::from_ne_bytes(reply)
        }),
    ];
    if let Some(turns) = suite.take_turns(name, sides) {
        let helper = Some(turns.estimate(|[direct, _, helper]| helper / direct));
        suite.add(sdrad_measure::Row { helper, ..turns.row(|[_, domain, _]| domain) });
    }
    helper.wait().map(drop)
}

fn main() -> io::Result<()> {
    if std::env::args().nth(1).is_some_and(|argument| argument == HELPER) {
        return serve();
    }
    // The helper then shares this CPU, where a switch to it needs no interrupt.
    sdrad_bench::pin();
    let suite = &mut Suite::new("libraries");
    compare(suite, "SQLite, a call for each transaction of 10 statements", STATEMENTS)?;
    compare(suite, "SQLite, a call for each of the 10 statements", 1)
}
