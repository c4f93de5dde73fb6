//! Host: streams 1 GiB through zstd, from a reader of the host's to a writer of the host's.

use std::cell::Cell;
use std::hint::black_box;
use std::io::{self, Read, Write};

use sdrad::{Backend, Domain, Stream};
use sdrad_bench::{Side, Suite};

/// Each call streams this much, which is far larger than zstd's window.
const BLOCK: usize = 16 << 20;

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

fn compare(suite: &mut Suite, what: &str, block: &[u8], work: impl Work) {
    let name = format!("zstd {what} 1 GiB in streams");
    row(suite, &name, Backend::Auto, block, work);
    row(suite, &format!("{name}, process back end"), Backend::Process, block, work);
}

trait Work: Fn(&mut dyn Read, &mut dyn Write) -> io::Result<()> + Copy {}

impl<F: Fn(&mut dyn Read, &mut dyn Write) -> io::Result<()> + Copy> Work for F {}

fn row(suite: &mut Suite, name: &str, backend: Backend, block: &[u8], work: impl Work) {
    let (input, expected) = (|| block, Cell::new(0));
    let direct = Side::of("the direct call", || {
        let mut output = Count(0);
        work(&mut input(), &mut output).expect("zstd succeeds");
        expected.set(output.0);
    });
    let mut domain = Domain::builder().backend(backend).build().expect("domains run here");
    let isolated = Side::of("domain", || {
        let mut output = Count(0);
        let streams = (Stream::reader(input()), Stream::writer(&mut output));
        let outcome =
            domain.call_using(streams, move |(mut from, mut to)| work(&mut from, &mut to));
        outcome.expect("the call succeeds").expect("zstd succeeds");
        assert_eq!(output.0, expected.get());
    });
    suite.compare_long(name, (1 << 30) / BLOCK, [direct, isolated]);
}

fn main() {
    let line = |n: u64| {
        let hash = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!("{n} GET /item/{} 200 {}\n", (hash >> 40) % 9973, hash >> 54).into_bytes()
    };
    let text = (0..).flat_map(line).take(BLOCK).collect::<Vec<_>>();
    let packed = zstd::encode_all(&text[..], 3).expect("zstd succeeds");
    let suite = &mut Suite::new("libraries");
    compare(suite, "compresses", &text, |from: &mut dyn Read, to: &mut dyn Write| {
        zstd::stream::copy_encode(from, to, 3)
    });
    compare(suite, "expands to", &packed, |from: &mut dyn Read, to: &mut dyn Write| {
        zstd::stream::copy_decode(from, to)
    });
}
