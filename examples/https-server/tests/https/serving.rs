//! The server without its planted bugs.

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use sdrad_https_server::harness::{Client, Files, Server, Wrk, body, output_of};

use crate::{SERVER, curl, echo, get, start, url};

#[test]
fn curl_gets_the_right_bodies_on_one_connection_protected_or_not() {
    let files = Files::generate();
    fs::write(files.path("www/a b"), body(700_001)).unwrap();
    let expected =
        [&body(1 << 10)[..], b"1", &body(128 << 10), b"0", &body(700_001), b"0"].concat();
    for mode in ["", "--unprotected"] {
        let server = files.serve(SERVER, mode);
        let urls = ["/1k", "/128k?query", "/a%20b"].map(|path| url(&server, path));
        let output = output_of(curl(&files).args(["--write-out", "%{num_connects}"]).args(urls));
        assert!(output == expected, "{mode}");
    }
}

#[test]
fn wrk_sees_no_error_on_many_connections_or_on_short_ones() {
    let (_files, server) = start("");
    let mut client = Client::connect(&server);
    for (path, connections, keep_alive) in [("/1k", 100, true), ("/128k", 4, false)] {
        let wrk = Wrk::start(&server, path, connections, keep_alive);
        client.wait_for_others(10 * connections as u64);
        assert!(wrk.finish() >= 9 * connections as u64);
    }
    assert_eq!(client.stats(["parser_crashes", "tls_crashes"]), [0, 0]);
}

#[test]
fn client_that_does_not_read_holds_up_nobody_and_loses_nothing() {
    let (_files, server) = start("");
    let (mut slow, mut other) = (Client::connect(&server), Client::connect(&server));
    // More than the sockets can hold.
    let count = 100;
    slow.send(get("/128k", "").repeat(count) + &get("/1k", ""));
    slow.stream().shutdown().unwrap();
    let (small, large) = (body(1 << 10), body(128 << 10));
    (0..count).for_each(|_| assert_eq!(other.get("/1k"), small));

    (0..count).for_each(|_| assert!(slow.receive().unwrap().body == large));
    assert_eq!(slow.receive().unwrap().body, small);
    assert_eq!(slow.receive(), None);
}

#[test]
fn requests_may_come_in_pieces_of_any_size() {
    let (_files, server) = start("");
    let mut client = Client::connect(&server);
    echo("0123456789", 2, 99).bytes().for_each(|byte| client.send([byte]));
    let part = client.receive().unwrap();
    assert_eq!((part.status, &part.body[..]), (206, &b"23456789"[..]));
    assert!(part.head.contains("Content-Range: bytes 2-9/10\r\n"), "{}", part.head);

    let head = b"POST /echo HTTP/1.1\r\nhOsT: a\r\nContent-Length: 65536\r\n\r\n";
    assert!(client.ask([&head[..], &body(65536)].concat()).unwrap().body == body(65536));

    client.send(get("/128k", "").replace("GET", "HEAD"));
    assert!(client.receive_head().unwrap().contains("Content-Length: 131072\r\n"));
    assert_eq!(client.ask(get("/../key.pem", "")).unwrap().status, 404);
    assert_eq!(client.get("/1k"), body(1024));
}

#[test]
fn bad_or_last_request_gets_its_status_and_ends_the_connection() {
    let (_files, server) = start("");
    for (request, status) in [
        (get("/1k", "Connection: TE, Close\r\n"), 200),
        ("GET /1k HTTP/1.0\r\n\r\n".into(), 200),
        ("GET /1k HTTP/1.1\r\n\r\n".into(), 400),
        ("GET /1k HTTP/1.1\nHost: a\n\n".into(), 400),
        ("GET /1k HTTP/2.0\r\n\r\n".into(), 505),
        (get("/%4", ""), 400),
        (get("/1k", "Name : value\r\n"), 400),
        (get("/1k", "Content-Length: -1\r\n"), 400),
        (get("/1k", "Content-Length: 18446744073709551616\r\n"), 400),
        (get("/1k", "Content-Length: 0\r\nContent-Length: 1\r\n"), 400),
        (get("/1k", "Content-Length: 65537\r\n"), 413),
        (get("/1k", "Transfer-Encoding: chunked\r\n"), 501),
        (get("/1k", "").replace("GET", "PUT"), 501),
        (get("/1k", &"Name: value\r\n".repeat(700)), 431),
        (get(&"/".repeat(257), ""), 414),
        (echo("body", 4, 1000), 416),
    ] {
        let mut client = Client::connect(&server);
        let reply = client.ask(request.clone() + &get("/1k", "")).unwrap();
        assert_eq!(reply.status, status, "{request}");
        assert!(reply.head.contains("Connection: close\r\n"), "{request}");
        assert_eq!(client.receive(), None, "{request}");
    }
    assert_eq!(Client::connect(&server).stats(["parser_crashes", "tls_crashes"]), [0, 0]);
}

#[test]
fn anything_but_tls_1_3_is_refused() {
    let (files, server) = start("");
    let old = curl(&files).args(["--tls-max", "1.2", &url(&server, "/1k")]).output().unwrap();
    assert!(String::from_utf8_lossy(&old.stderr).contains("protocol version"), "{old:?}");

    let (mut plain, mut reply) = (server.connect(), Vec::new());
    plain.write_all(get("/1k", "").as_bytes()).unwrap();
    plain.read_to_end(&mut reply).unwrap();
    assert!(!reply.starts_with(b"HTTP"));
    assert!(Client::connect_to(&server, "crash.invalid").is_some());
}

#[test]
fn clients_beyond_the_descriptor_limit_wait_for_their_turn() {
    let files = Files::generate();
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 64 && exec \"$@\"", "sh", SERVER]).args(files.arguments());
    let server = Server::launch(&mut command);
    let mut first = Client::connect(&server);
    let crowd: Vec<_> = (0..80).map(|_| server.connect()).collect();
    (0..3).for_each(|_| assert_eq!(first.get("/1k"), body(1024)));
    drop(crowd);
    assert_eq!(Client::connect(&server).get("/1k"), body(1024));
    assert!(server.stop().1.contains("taking no connection until one closes"));
}

/// The log of a server that must not start.
fn refusal(files: &Files, arguments: &[&OsStr]) -> String {
    let mut command = Command::new("timeout");
    command.args(["60", SERVER, "--port", "0"]).args(files.arguments()).args(arguments);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn hardened_server_serves_or_is_refused_as_any_hardened_domain_is() {
    let files = Files::generate();
    match sdrad::Domain::builder().hardened(true).build() {
        Ok(_) => {
            let server = files.serve(SERVER, "--hardened");
            assert!(Client::connect(&server).get("/128k") == body(128 << 10));
        }
        Err(error) => {
            assert!(refusal(&files, &["--hardened".as_ref()]).contains(&error.to_string()))
        }
    }
}

#[test]
fn bad_set_up_ends_the_server_with_the_reason() {
    let (files, others) = (Files::generate(), Files::generate());
    for (flag, path, expected) in [
        ("--key", others.path("key.pem"), "key values mismatch; see --key"),
        ("--key", files.path("missing.pem"), "missing.pem: No such file"),
        ("--certificate", files.path("www/1k"), "see --certificate"),
        ("--folder", files.path(""), "it holds the private key"),
    ] {
        let log = refusal(&files, &[flag.as_ref(), path.as_ref()]);
        assert!(log.contains(expected), "{log}");
    }
}
