//! Host: the checks of memcached, beside its own test suite.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Instant;

use fastrand::Rng;
use sdrad_servers::Server;
use sdrad_studies::memcached::wire::{negative_set, packet};
use sdrad_studies::memcached::{Load, Protocol, command, start, stat, survive_bad_requests};

use crate::{ask_in_pieces, checks, damage};

checks! {
    one_bad_request_kills_the_stock_server,
    without_the_bug_it_is_refused,
    bad_requests_harm_no_item_and_no_other_client,
    requests_before_a_bad_one_are_answered_and_those_after_it_are_not,
    damaged_requests_get_the_stock_servers_answers,
    replies_do_not_depend_on_how_the_input_is_split,
    idle_connections_cannot_keep_the_parser_from_starting,
    other_clients_find_nothing_wrong,
}

fn one_bad_request_kills_the_stock_server() {
    for shortfall in 1..=12 {
        let server = start("stock-planted", 2);
        assert_eq!(server.ask(negative_set(b"twelve bytes", shortfall)), b"");
        let (status, log) = server.stop();
        assert!(matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGABRT)), "{status}: {log}");
    }
}

fn without_the_bug_it_is_refused() {
    for build in ["stock", "isolated"] {
        assert!(start(build, 2).ask(negative_set(b"key", 1)).ends_with(b"Unknown command"));
    }
}

fn bad_requests_harm_no_item_and_no_other_client() {
    for (build, items, count) in
        [("isolated-planted", 1 << 20, 100_000), ("helper-planted", 100, 20)]
    {
        let (begun, server) = (Instant::now(), start(build, 2));
        let idle = &mut Load::new(&server, Protocol::Text, 1, 0..items);
        assert!(survive_bad_requests(&server, idle, items, count).1 > 0);
        let (status, log) = server.stop();
        assert_eq!(status.signal(), Some(libc::SIGKILL));
        let most = 2 * (begun.elapsed().as_secs() as usize + 2);
        assert!(
            build == "helper-planted"
                || (1..=most).contains(&log.matches("the parser failed").count()),
            "{log}"
        );
    }
}

fn requests_before_a_bad_one_are_answered_and_those_after_it_are_not() {
    for variable in ["PARSER_PLAIN", "PARSER_HARDENED"] {
        let server = Server::on_free_port(|port| {
            let mut command = command("isolated-planted", 1, port);
            command.env(variable, "1");
            command
        });
        for value in [b"first", b"again"] {
            let (set, get) = (packet(1, &[0; 8], b"before", value), packet(0, &[], b"before", b""));
            let answer = server.ask(
                [set, get, negative_set(b"before", 3), packet(1, &[0; 8], b"after", b"")].concat(),
            );
            assert!(
                answer.len() == 24 + 28 + 5 && answer.ends_with(value),
                "{}",
                answer.escape_ascii()
            );
            assert_eq!(stat(&server, "curr_items"), 1);
        }
    }
}

fn damaged_requests_get_the_stock_servers_answers() {
    let text = "set a 1 0 2\r\n12\r\ngets a  b\r\nincr a 5 noreply\r\nmg a v f k\r\nms b 1 F3\r\nx\r\ndelete a\r\n";
    let binary = [
        packet(1, &[0; 8], b"a", b"12"),
        packet(0x0c, &[], b"a", b""),
        packet(0x0e, &[], b"a", b"3"),
    ];
    let seeds = [
        text.into(),
        binary.concat(),
        format!("set a 0 0 1\r\nx\r\nget{}\r\n", " a b".repeat(40)).into(),
    ];
    let (servers, random) = (["stock", "isolated"].map(|it| start(it, 1)), &mut Rng::with_seed(1));
    for _ in 0..3000 {
        let request = damage(random, &seeds, b" \r\n\0\xff9-");
        // The others ask for statistics, which differ.
        if request[0] == 0x80 && request.contains(&0x10) {
            continue;
        }
        let [stock, isolated] =
            servers.each_ref().map(|it| (it.ask("flush_all\r\n"), it.ask(&request)).1);
        assert!(
            stock == isolated,
            "{} got {} and {}",
            request.escape_ascii(),
            stock.escape_ascii(),
            isolated.escape_ascii()
        );
    }
    assert_eq!(servers.map(|it| it.stop().1), ["", ""]);
}

fn replies_do_not_depend_on_how_the_input_is_split() {
    let server = start("isolated", 2);
    let text = b"set a 7 0 2\r\n41\r\nincr a 1\r\ngat 0 a b  a\r\ntouch b 1\r\nquit\r\n";
    let value = "VALUE a 7 2\r\n42\r\n";
    assert_eq!(
        ask_in_pieces(&server, text, 1),
        format!("STORED\r\n42\r\n{value}{value}END\r\nNOT_FOUND\r\n").as_bytes()
    );
    let binary = [
        packet(0x11, &[0; 8], b"b", b"hi"),
        packet(0x0c, &[], b"b", b""),
        packet(0x17, &[], b"", b""),
    ];
    assert_eq!(ask_in_pieces(&server, &binary.concat(), 1)[24..], *b"\0\0\0\0bhi");
    let many = server.ask(format!("get{}\r\n", " a missing".repeat(5000)));
    assert!(many == (value.repeat(5000) + "END\r\n").as_bytes());
}

fn idle_connections_cannot_keep_the_parser_from_starting() {
    let server = Server::on_free_port(|port| {
        let mut command = command("isolated", 2, port);
        command.args(["-c", "100"]);
        command
    });
    let mut connections: Vec<_> = (0..110).map(|_| server.connect()).collect();
    let mut answer = [0; 7];
    let first = &mut connections[0];
    first
        .write_all(b"version\r\n")
        .and_then(|()| first.read_exact(&mut answer))
        .expect("it answers");
    assert_eq!(&answer, b"VERSION");
}

fn other_clients_find_nothing_wrong() {
    let run = |build: &str, line: &str| {
        let server = start(build, 2);
        let line = line.replace("PORT", &server.address().port().to_string());
        let output =
            Command::new("timeout").arg("60").args(line.split(' ')).output().expect("it starts");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    let [stock, isolated] =
        ["stock", "isolated"].map(|it| run(it, "memccapable -h 127.0.0.1 -p PORT -t 20"));
    assert!(stock == isolated && stock.matches("[pass]").count() > 40, "{stock}\n{isolated}");
    let text = run("isolated", "memcaslap -s 127.0.0.1:PORT -T 1 -c 8 -w 1k -x 5000 -v 1 -B");
    for line in ["get_misses: 0", "verify_misses: 0", "verify_failed: 0"] {
        assert!(text.lines().any(|it| it == line), "{text}");
    }
}
