//! Host: streams 1 GiB through zstd, from a reader of the host's to a writer of the host's.

use std::hint::black_box;
use std::io::{self, Read, Write};

use sdrad::{Backend, Domain, Stream};
use sdrad_bench::{Side, Suite};

const BLOCK: usize = 64 << 20;

/// Gives `block` several times over. That is far larger than zstd's window.
struct Repeat<'a> {
    block: &'a [u8],
    rest: &'a [u8],
    times: usize,
}

impl Read for Repeat<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() && self.times > 0 {
            (self.rest, self.times) = (self.block, self.times - 1);
        }
        self.rest.read(buffer)
    }
}

/// Counts what it gets, and does less with it than any real writer.
struct Count(usize);

impl Write for Count {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += black_box(bytes).len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn compare(
    suite: &Suite,
    what: &str,
    block: &[u8],
    work: impl Fn(&mut dyn Read, &mut dyn Write) -> io::Result<()> + Copy,
) {
    let times = if sdrad_measure::is_measuring() { (1 << 30) / BLOCK } else { 1 };
    let input = || Repeat { block, rest: &[], times };
    let direct = || {
        let mut output = Count(0);
        work(&mut input(), &mut output).expect("zstd succeeds");
        output.0
    };
    let expected = direct();
    for (name, backend) in [("", Backend::Auto), (", process back end", Backend::Process)] {
        let mut domain = Domain::builder().backend(backend).build().expect("domains run here");
        let isolated = || {
            let mut output = Count(0);
            let streams = (Stream::reader(input()), Stream::writer(&mut output));
            let outcome =
                domain.call_using(streams, move |(mut from, mut to)| work(&mut from, &mut to));
            outcome.expect("the call succeeds").expect("zstd succeeds");
            assert_eq!(output.0, expected);
        };
        let (direct, isolated) =
            (Side::of("the direct call", direct), Side::of("domain", isolated));
        suite.compare_long(
            &format!("zstd {what} 1 GiB in streams{name}"),
            "at most 1.05",
            [direct, isolated],
        );
    }
}

fn main() {
    let line = |n: u64| {
        let hash = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!("{n} GET /item/{} 200 {}\n", (hash >> 40) % 9973, hash >> 54).into_bytes()
    };
    let text = (0..).flat_map(line).take(BLOCK).collect::<Vec<_>>();
    let packed = zstd::encode_all(&text[..], 3).expect("zstd succeeds");
    let suite = &Suite::new("libraries");
    compare(suite, "compresses", &text, |from, to| zstd::stream::copy_encode(from, to, 3));
    compare(suite, "expands to", &packed, |from, to| zstd::stream::copy_decode(from, to));
}
