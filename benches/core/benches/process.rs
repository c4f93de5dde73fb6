//! The fixed costs of the process back end, beside a helper process behind two pipes.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::process::{Command, Stdio};

use sdrad::{Backend, Domain};
use sdrad_bench::{Side, Suite};
use sdrad_fixtures::fx_store;

const PINNED: &str = "SDRAD_BENCH_PINNED";

/// A byte there and back. The helper ends when its input does.
fn round_trip() -> Side<'static> {
    let mut helper = (Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()))
        .spawn()
        .expect("coreutils is installed");
    let pipes = helper.stdin.take().zip(helper.stdout.take());
    let (mut input, mut output) = pipes.expect("both are piped");
    std::thread::spawn(move || helper.wait());
    Side::of("a pipe round trip", move || {
        input.write_all(&[1]).and_then(|()| output.read_exact(&mut [0])).expect("it echoes")
    })
}

/// The bytes there, and one byte back. A thread stands in for the helper.
fn pipe_carrying(inputs: &[Vec<u8>]) -> Side<'_> {
    let [(mut there, mut input), (mut output, mut back)] =
        [(); 2].map(|()| io::pipe().expect("there are descriptors"));
    let (mut received, mut inputs) = (inputs[0].clone(), inputs.iter().cycle());
    std::thread::spawn(move || {
        while there.read_exact(&mut received).and_then(|()| back.write_all(&[1])).is_ok() {}
    });
    Side::of("a pipe that carries it", move || {
        let bytes = inputs.next().expect("it cycles");
        input.write_all(bytes).and_then(|()| output.read_exact(&mut [0])).expect("it answers")
    })
}

fn domain(hardened: bool) -> Domain {
    Domain::builder()
        .backend(Backend::Process)
        .hardened(hardened)
        .build()
        .expect("this machine runs domains")
}

fn captures(suite: &mut Suite, name: &str, size: usize, count: usize) {
    let inputs: Vec<Vec<u8>> = (0..count).map(|_| vec![1; size]).collect();
    let (mut domain, mut next) = (domain(false), inputs.iter().cycle());
    let call = move || {
        let input = &next.next().expect("it cycles")[..];
        let sum = move || input.iter().step_by(512).map(|byte| usize::from(*byte)).sum::<usize>();
        assert_eq!(domain.call(sum).ok(), Some(size / 512))
    };
    suite.compare(name, pipe_carrying(&inputs), Side::of("domain", call));
}

fn echoes(rounds: u64) {
    let (mut near, mut far) = UnixStream::pair().expect("there are descriptors");
    let mut bytes = [1; 64];
    (0..rounds).for_each(|_| {
        near.write_all(&bytes).and_then(|()| far.read_exact(&mut bytes)).expect("it echoes")
    });
}

fn main() {
    let suite = &mut Suite::new("process");
    if std::env::var_os(PINNED).is_some() {
        return suite.compare(
            "Process: empty call, all on one CPU",
            round_trip(),
            Side::empty_call(domain(false)),
        );
    }
    suite.compare("Process: empty call", round_trip(), Side::empty_call(domain(false)));
    for (hardened, mode) in [(false, ""), (true, ", hardened")] {
        let mut domain = domain(hardened);
        let inside = Side::looping("domain", |rounds| {
            domain.call(move || echoes(rounds)).expect("it succeeds")
        });
        // A turn must be long beside the making of its sockets.
        suite.pace.turn *= 10;
        suite.compare(
            &format!("Process: `send` and `recv`{mode}"),
            Side::looping("native", echoes),
            inside,
        );
        suite.pace.turn /= 10;
        // SAFETY: the domain contains the store.
        let fault = || assert!(domain.call(|| unsafe { fx_store(8, 1) }).is_err());
        suite.compare(&format!("Process: a crash{mode}"), round_trip(), Side::of("domain", fault));
    }
    let mut plain = domain(false);
    let parents = |rounds| {
        plain
            .call(move || (0..rounds).for_each(|_| _ = black_box(parent_id())))
            .expect("it succeeds")
    };
    suite.compare("Process: any other system call", round_trip(), Side::looping("domain", parents));
    captures(suite, "Process: call that captures 1 KiB", 1 << 10, 1);
    captures(suite, "Process: 1 KiB at a new address each time", 1 << 10, 20_000);
    captures(suite, "Process: call that captures 1 MiB", 1 << 20, 1);
    captures(suite, "Process: 1 MiB at a new address each time", 1 << 20, 16);

    suite.table = "details";
    let ballast = black_box(vec![1_u8; 1 << 30]);
    suite.compare(
        "Empty call of a process, with a host of 1 GiB",
        round_trip(),
        Side::empty_call(domain(false)),
    );
    drop(black_box(ballast));

    // Children inherit the CPUs of a thread that is already running, so this needs a new process.
    if sdrad_measure::is_measuring() {
        sdrad_bench::pin();
        let program = std::env::current_exe().expect("/proc is mounted");
        let status = Command::new(program).args(std::env::args().skip(1)).env(PINNED, "1").status();
        assert!(status.is_ok_and(|status| status.success()));
    }
}
