//! The planted overflow, and a crash in the middle of a handshake.

use std::collections::HashSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use sdrad_https_server::harness::{Client, Server, body, output_of};

use crate::{curl, get, start, url};

fn long_path(length: usize) -> String {
    format!("/{}", "a".repeat(length))
}

/// A dying process closes its sockets after its status is settled, so `stop` cannot change it.
fn assert_killed(server: Server) {
    let (status, log) = server.stop();
    assert!(matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGABRT)), "{status}: {log}");
}

#[test]
fn overflow_closes_only_its_own_connection() {
    let (files, server) = start("--plant-bugs");
    let mut other = Client::connect(&server);
    for length in [300, 8000] {
        // The other client is in the middle of a request.
        let request = get("/128k", "");
        other.send(&request[..20]);
        let output = curl(&files).arg(url(&server, &long_path(length))).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
        assert!(other.ask(&request[20..]).unwrap().body == body(128 << 10));
    }
    assert_eq!(output_of(curl(&files).arg(url(&server, "/1k"))), body(1024));
    assert_eq!(other.stats(["parser_crashes", "tls_crashes"]), [2, 0]);
}

#[test]
fn overflow_kills_the_unprotected_server() {
    let (_files, server) = start("--plant-bugs --unprotected");
    let mut other = Client::connect(&server);
    assert_eq!(Client::connect(&server).ask(get(&long_path(300), "")), None);
    assert_eq!(other.ask(get("/1k", "")), None);
    assert_killed(server);
}

#[test]
fn tls_crash_loses_the_connections_and_repeats_no_random_number() {
    let (files, server) = start("--plant-bugs");
    let mut randoms = HashSet::new();
    for crashes in 0..3 {
        let (mut other, mut random) = (Client::connect(&server), [0; 32]);
        other.stream().ssl().server_random(&mut random);
        assert!(randoms.insert(random));
        assert_eq!(other.stats(["tls_crashes"]), [crashes]);

        assert!(Client::connect_to(&server, "crash.invalid").is_none());
        assert_eq!(other.ask(get("/1k", "")), None);
    }
    assert_eq!(output_of(curl(&files).arg(url(&server, "/1k"))), body(1024));
}

#[test]
fn tls_crash_ends_a_server_that_cannot_load_its_key_again() {
    let (files, server) = start("--plant-bugs");
    fs::remove_file(files.path("key.pem")).unwrap();
    assert!(Client::connect_to(&server, "crash.invalid").is_none());
    let stat = format!("/proc/{}/stat", server.id());
    let has_ended = |_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        fs::read_to_string(&stat).unwrap().contains(") Z ")
    };
    assert!((0..6000).any(has_ended));
    let (status, log) = server.stop();
    assert!(status.code() == Some(1) && log.contains("see --key"), "{status}: {log}");
}

#[test]
fn tls_crash_kills_the_unprotected_server() {
    let (_files, server) = start("--plant-bugs --unprotected");
    assert!(Client::connect_to(&server, "crash.invalid").is_none());
    assert_killed(server);
}
