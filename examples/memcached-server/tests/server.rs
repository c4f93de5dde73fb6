//! Runs the server as its users do.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sdrad_memcached_server::wire::{negative_set, packet};
use sdrad_memcached_server::{Load, Protocol, Server, survive_bad_requests};

const MIB: usize = 1 << 20;

fn start(options: &str) -> Server {
    Server::start(env!("CARGO_BIN_EXE_memcached-server"), &format!("--threads 2 {options}"))
}

fn ask(server: &Server, requests: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(&server.ask(requests)).into_owned()
}

fn run(program: &str, arguments: &str) -> String {
    let output =
        Command::new("timeout").args(["60", program]).args(arguments.split(' ')).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_ne!(output.status.code(), Some(127), "install libmemcached-tools: {text}");
    assert!(output.status.success(), "{program} {arguments}: {}\n{text}", output.status);
    text
}

fn set(key: &str, size: usize) -> String {
    format!("set {key} 0 0 {size}\r\n{}\r\n", "v".repeat(size))
}

/// The status and body of each binary reply.
fn replies(mut bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut replies = Vec::new();
    while !bytes.is_empty() {
        let end = 24 + u32::from_be_bytes(bytes[8..12].try_into().unwrap()) as usize;
        replies.push((bytes[7], bytes[24..end].to_vec()));
        bytes = &bytes[end..];
    }
    replies
}

fn statuses(bytes: &[u8]) -> Vec<u8> {
    replies(bytes).into_iter().map(|reply| reply.0).collect()
}

#[test]
fn memccapable_passes_for_both_protocols_wherever_the_parser_runs() {
    std::thread::scope(|scope| {
        for mode in ["", "--unprotected", "--helper"] {
            scope.spawn(move || {
                let server = start(mode);
                for protocol in ["-a", "-b"] {
                    let port = server.address().port();
                    let text =
                        run("memccapable", &format!("-h 127.0.0.1 -p {port} -t 20 -v {protocol}"));
                    assert!(text.contains("All tests passed") && text.contains("[pass]"), "{text}");
                }
                assert_eq!(server.stat("rewinds"), 0);
            });
        }
    });
}

#[test]
fn memcaslap_verifies_every_value() {
    std::thread::scope(|scope| {
        for protocol in ["", " -B"] {
            scope.spawn(move || {
                let server = start("");
                let address = server.address();
                let text = run(
                    "memcaslap",
                    &format!("-s {address} -T 1 -c 8 -w 1k -x 5000 -v 1{protocol}"),
                );
                for line in ["get_misses: 0", "verify_misses: 0", "verify_failed: 0"] {
                    assert!(text.lines().any(|it| it == line), "{text}");
                }
                assert!(server.stat("get_hits") > 4000 && server.stat("cmd_set") > 400, "{text}");
                assert_eq!((server.stat("get_misses"), server.stat("rewinds")), (0, 0));
            });
        }
    });
}

#[test]
fn one_bad_request_kills_the_unprotected_server() {
    let server = start("--unprotected --plant-bug");
    assert_eq!(server.ask(negative_set(b"key", 9)), b"");
    let (status, log) = server.stop();
    assert!(matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGABRT)), "{status}: {log}");
}

#[test]
fn without_the_bug_a_bad_request_is_refused() {
    let server = start("--unprotected");
    assert_eq!(statuses(&server.ask(negative_set(b"key", 9))), [4]);
    assert_eq!(server.stat("rewinds"), 0);
}

#[test]
fn bad_requests_harm_no_item_and_no_other_client() {
    let count = std::env::var("SDRAD_BAD_REQUESTS").map_or(5000, |text| text.parse().unwrap());
    let begun = Instant::now();
    let server = start("--plant-bug");
    assert!(survive_bad_requests(&server, count).operations > 0);
    let (status, log) = server.stop();
    assert_eq!(status.signal(), Some(libc::SIGKILL));
    let logged = log.matches("the parser failed").count() as u64;
    assert!((1..=begun.elapsed().as_secs() + 2).contains(&logged), "{log}");
}

fn answers_up_to_a_bad_request(options: &str) {
    let server = start(options);
    for round in 1..=3 {
        // The overrun goes through this value's staged copy.
        let value = vec![b'0' + round; 3000];
        let requests = [
            packet(1, &[0; 8], b"before", &value),
            packet(0, &[], b"before", b""),
            negative_set(b"before", 9),
            packet(1, &[0; 8], b"after", b"lost"),
        ];
        let answers = replies(&server.ask(requests.concat()));
        assert_eq!(answers, [(0, vec![]), (0, [vec![0; 4], value].concat())]);
        assert_eq!((server.stat("rewinds"), server.stat("curr_items")), (round.into(), 1));
    }
}

#[test]
fn requests_before_a_bad_one_are_answered_and_those_after_it_are_not() {
    answers_up_to_a_bad_request("--plant-bug");
}

#[test]
fn hardened_with_keys_answers_the_same_requests() {
    answers_up_to_a_bad_request("--plant-bug --hardened");
}

#[test]
fn a_crashed_helper_is_replaced() {
    let server = start("--helper --plant-bug");
    let mut load = Load::new(&server, Protocol::Text, 1, 0..10);
    for _ in 0..4 {
        assert_eq!(server.ask(negative_set(b"key", 9)), b"");
        load.verify_all();
    }
    assert_eq!(server.stat("rewinds"), 4);
}

#[test]
fn oversized_requests_are_refused_and_the_connection_goes_on() {
    let server = start("");
    let too_large = "SERVER_ERROR object too large for cache\r\n";
    let requests = set("a", MIB) + "append a 0 0 1\r\nx\r\n" + &set("a", MIB + 1) + "get a\r\n";
    assert_eq!(ask(&server, requests), format!("STORED\r\n{too_large}{too_large}END\r\n"));

    let (key, bad) = ("k".repeat(251), "CLIENT_ERROR bad command line format\r\n");
    let requests =
        set(&key, 5) + &format!("get {key}\r\nset a 0 0 -1\r\nset a 0 0 1\r\nxyz\nget a\r\n");
    assert_eq!(
        ask(&server, requests),
        bad.repeat(3) + "CLIENT_ERROR bad data chunk\r\nERROR\r\nEND\r\n"
    );
    assert_eq!(ask(&server, "x".repeat(3000) + "\r\nversion\r\n"), "ERROR\r\n");

    let large = packet(1, &[0; 8], b"a", &vec![0; MIB + 1]);
    let requests = [large, packet(0xee, &[], b"", b"?"), packet(0x0a, &[], b"", b"")];
    assert_eq!(statuses(&server.ask(requests.concat())), [3, 0x81, 0]);
    assert_eq!(server.stat("rewinds"), 0);
}

#[test]
fn damaged_requests_never_crash_the_parser_or_the_host() {
    let text = "set a 1 0 2\r\n12\r\ngats 9 a b\r\nincr a 5 noreply\r\ncas a 0 -1 1 7\r\nx\r\ntouch a 9\r\ndelete a 0\r\n";
    let binary = [
        packet(1, &[0; 8], b"a", b"12"),
        packet(5, &[1; 20], b"a", b""),
        packet(0x23, &[0; 4], b"a", b""),
        packet(0x0e, &[], b"a", b"3"),
    ];
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b" \r\n\0\xff9-".to_vec())];
    let edits =
        prop::collection::vec((any::<prop::sample::Index>(), byte, 0..3_usize, 0..30_usize), 1..4);
    let server = start("");
    let config = Config {
        cases: 1500,
        rng_seed: RngSeed::Fixed(0x5d4ad),
        failure_persistence: None,
        ..Config::default()
    };
    let seeds = prop::sample::select(vec![text.as_bytes().to_vec(), binary.concat()]);
    let result = TestRunner::new(config).run(&(seeds, edits), |(mut bytes, edits)| {
        for (place, byte, removed, copies) in edits {
            let at = place.index(bytes.len() - 2);
            bytes.splice(at..at + removed, vec![byte; if copies < 20 { removed } else { copies }]);
        }
        server.ask(bytes);
        Ok(())
    });
    result.unwrap();
    assert_eq!(server.stat("rewinds"), 0);
}

#[test]
fn replies_do_not_depend_on_how_the_input_is_split() {
    let server = start("");
    let text = "set a 7 0 2\r\n41\r\nincr a 1\r\ngat 0 a b  a\r\ntouch b 1\r\nquit\r\n";
    let value = "VALUE a 7 2\r\n42\r\n";
    let binary = [
        packet(0x11, &[0; 8], b"b", b"hi"),
        packet(0x23, &[0; 4], b"b", b""),
        packet(0x17, &[], b"", b""),
    ];
    let [text, binary] = [text.as_bytes(), &binary.concat()].map(|requests| {
        let (mut stream, mut answer) = (server.connect(), Vec::new());
        for byte in requests {
            stream.write_all(&[*byte]).unwrap();
            std::thread::sleep(Duration::from_millis(1));
        }
        stream.read_to_end(&mut answer).unwrap();
        answer
    });
    assert_eq!(text, format!("STORED\r\n42\r\n{value}{value}END\r\nNOT_FOUND\r\n").as_bytes());
    assert_eq!(replies(&binary), [(0, b"\0\0\0\0bhi".to_vec())]);

    let many = ask(&server, format!("get{}\r\n", " a missing".repeat(5000)));
    assert_eq!(many, "VALUE a 7 2\r\n42\r\n".repeat(5000) + "END\r\n");
}

#[test]
fn a_client_that_does_not_read_holds_up_only_itself() {
    let server = start("--threads 1");
    assert_eq!(ask(&server, set("a", MIB)), "STORED\r\n");
    let mut slow = server.connect();
    slow.write_all(format!("get{}\r\nquit\r\n", " a".repeat(100)).as_bytes()).unwrap();
    slow.peek(&mut [0]).unwrap();
    for _ in 0..100 {
        assert!(server.stat("get_hits") < 50);
    }
    let value = format!("VALUE a 0 {MIB}\r\n{}\r\n", "v".repeat(MIB));
    let mut answer = vec![0; value.len()];
    for _ in 0..100 {
        slow.read_exact(&mut answer).unwrap();
        assert!(answer == value.as_bytes());
    }
    assert_eq!(std::io::read_to_string(slow).unwrap(), "END\r\n");
}

#[test]
fn items_expire_unless_they_are_touched() {
    let (server, flushed) = (start(""), start(""));
    let requests = "set a 0 2 1\r\na\r\nset b 0 2 1\r\nb\r\nset c 0 -1 1\r\nc\r\nset d 0 2592001 1\r\nd\r\n\
                    touch b 100\r\nget a c d\r\n";
    assert_eq!(
        ask(&server, requests),
        "STORED\r\n".repeat(4) + "TOUCHED\r\nVALUE a 0 1\r\na\r\nEND\r\n"
    );
    let answer = ask(&flushed, set("a", 1) + "flush_all 2\r\nget a\r\n");
    assert_eq!(answer, "STORED\r\nOK\r\nVALUE a 0 1\r\nv\r\nEND\r\n");
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(ask(&server, "get a b\r\n"), "VALUE b 0 1\r\nb\r\nEND\r\n");
    assert_eq!(ask(&flushed, "get a\r\n"), "END\r\n");
}

#[test]
fn a_full_cache_evicts_what_is_not_in_use() {
    let server = start("--memory 2");
    // At first all items are equally recent, so the favourite comes once the cache is full.
    for keys in [0..500, 500..2000] {
        let requests: String =
            keys.map(|key| set(&format!("key{key}"), 8000) + "touch hot 0\r\n").collect();
        server.ask(set("hot", 1) + &requests);
    }
    assert!((MIB..=2 * MIB).contains(&(server.stat("bytes") as usize)));
    assert!(server.stat("evictions") > 1700);
    assert_eq!(ask(&server, "get key0 hot\r\n"), "VALUE hot 0 1\r\nv\r\nEND\r\n");
}

#[test]
fn the_benchmark_runs() {
    let text = run(env!("CARGO_BIN_EXE_memcached-server-bench"), "--quick");
    assert_eq!(text.matches("checked Server").count(), 5, "{text}");
    assert!(text.contains("items are intact"), "{text}");
}
