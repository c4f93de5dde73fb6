//! The client against a real `memcached`.

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Output};
use std::time::Duration;
use std::{fs, ptr, slice, thread};

use sdrad::ErrorKind;
use sdrad_fixtures::in_child;
use sdrad_memcached_client::{Client, Direct, Error, Isolated, Protocol, REPLY_LIMIT, Server};

const PROTOCOLS: [Protocol; 2] = [Protocol::Text, Protocol::Binary];
const FATAL: &[u8] = b"fatal-key";

/// Takes the place of libc's `send` for libmemcached. After a request that names `FATAL`, it
/// waits until the reply has arrived, and crashes with that unread.
#[unsafe(no_mangle)]
unsafe extern "C" fn send(socket: c_int, data: *const c_void, size: usize, flags: c_int) -> isize {
    // SAFETY: the caller passes `size` bytes. The store to address 8 is the injected crash.
    unsafe {
        let sent = libc::sendto(socket, data, size, flags, ptr::null(), 0);
        let request = slice::from_raw_parts(data.cast::<u8>(), size.min(256));
        if request.windows(FATAL.len()).any(|bytes| bytes == FATAL) {
            let mut reply = libc::pollfd { fd: socket, events: libc::POLLIN, revents: 0 };
            assert_eq!(libc::poll(&mut reply, 1, 60_000), 1);
            sdrad_fixtures::fx_store(8, 0);
        }
        sent
    }
}

fn clients(address: SocketAddr, protocol: Protocol) -> [Box<dyn Client>; 2] {
    [Box::new(Direct::new(address, protocol)), Box::new(Isolated::new(address, protocol).unwrap())]
}

/// Runs `test` directly and in a domain, over both protocols, each time with an empty server.
fn with_each_client(test: impl Fn(&mut dyn Client)) {
    for protocol in PROTOCOLS {
        for index in 0..2 {
            let server = Server::start().unwrap();
            test(&mut *clients(server.address(), protocol)[index]);
        }
    }
}

fn value_of(key: &[u8], version: usize) -> Vec<u8> {
    [key, format!("@{version};").as_bytes()].concat().into_iter().cycle().take(1024).collect()
}

fn many(client: &mut dyn Client, keys: &[&[u8]]) -> Vec<Option<Vec<u8>>> {
    client.get_many(keys).unwrap().map(|value| value.map(<[u8]>::to_vec)).collect()
}

#[test]
fn get_returns_what_was_last_set_or_a_miss() {
    with_each_client(|client| {
        assert_eq!(client.get(b"key").unwrap(), None);
        for value in [&b"\0\r\nEND\r\n"[..], b"", &vec![7; 900_000], b"short"] {
            client.set(b"key", value).unwrap();
            assert_eq!(client.get(b"key").unwrap(), Some(value));
            assert_eq!(client.get(b"other").unwrap(), None);
        }
    });
}

#[test]
fn multi_get_gives_each_key_its_own_value_or_a_miss() {
    with_each_client(|client| {
        let stored = |key: &[u8]| match key {
            b"a" | b"b" => Some(value_of(key, 0)),
            b"empty" => Some(vec![]),
            _ => None,
        };
        for key in [&b"a"[..], b"b", b"empty"] {
            client.set(key, &stored(key).unwrap()).unwrap();
        }
        for line in [
            "",
            "x",
            "a",
            "x y",
            "b a",
            "x a y b z",
            "a a x x a",
            "a empty b",
            &"b x a ".repeat(50),
        ] {
            let keys: Vec<&[u8]> = line.split_whitespace().map(str::as_bytes).collect();
            let expected: Vec<_> = keys.iter().map(|key| stored(key)).collect();
            assert_eq!(many(client, &keys), expected, "{line}");
            assert_eq!(client.get(b"a").unwrap(), stored(b"a").as_deref());
        }
    });
}

#[test]
fn refused_operation_leaves_the_client_usable() {
    with_each_client(|client| {
        let large = vec![1; 1_000_000];
        client.set(b"large", &large).unwrap();
        client.set(b"key", b"value").unwrap();
        let refused = |client: &mut dyn Client, result: Result<(), Error>| {
            assert!(matches!(result, Err(Error::Failed(_))), "{result:?}");
            assert_eq!(client.get(b"key").unwrap(), Some(&b"value"[..]));
        };
        for key in [&[][..], &[b'k'; 300]] {
            let result = client.get(key).map(drop);
            refused(client, result);
        }
        let result = client.set(b"huge", &large.repeat(2));
        refused(client, result);
        let result = client.get_many(&vec![&b"large"[..]; REPLY_LIMIT / large.len() + 2]).map(drop);
        refused(client, result);
    });
}

#[test]
fn text_key_cannot_carry_a_second_command() {
    let server = Server::start().unwrap();
    for mut client in clients(server.address(), Protocol::Text) {
        let key = b"x\r\ndelete key";
        client.set(b"key", b"value").unwrap();
        assert!(client.get(key).is_err());
        assert!(client.get_many(&[b"key", key]).is_err());
        assert!(client.set(key, b"").is_err());
        assert_eq!(client.get(b"key").unwrap(), Some(&b"value"[..]));
    }
}

/// A server that reads one request on each of `connections`, sends `reply`, and hangs up.
fn with_mock(connections: usize, reply: &'static [u8], test: impl FnOnce(SocketAddr)) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let _keeps_the_port = listener.try_clone().unwrap();
    let mock = thread::spawn(move || {
        for stream in listener.incoming().take(connections) {
            let mut stream = stream.unwrap();
            assert_ne!(stream.read(&mut [0; 256]).unwrap(), 0);
            stream.write_all(reply).unwrap();
        }
    });
    test(address);
    mock.join().unwrap();
}

#[test]
fn lost_connection_is_an_error_and_not_a_miss() {
    for protocol in PROTOCOLS {
        with_mock(4, b"", |address| {
            for mut client in clients(address, protocol) {
                assert!(matches!(client.get(b"key"), Err(Error::Failed(_))));
                assert!(matches!(client.get_many(&[b"key"]), Err(Error::Failed(_))));
            }
        });
    }
}

#[test]
fn multi_get_refuses_a_key_that_it_did_not_ask_for() {
    with_mock(2, b"VALUE other 0 1\r\nx\r\nEND\r\n", |address| {
        for mut client in clients(address, Protocol::Text) {
            let error = client.get_many(&[b"key"]).unwrap_err();
            assert!(error.to_string().contains("not asked for"), "{error}");
        }
    });
}

#[test]
fn operation_is_one_call_into_the_domain() {
    let server = Server::start().unwrap();
    let mut client = Isolated::new(server.address(), Protocol::Text).unwrap();
    client.get(b"key").unwrap();
    let before = client.stats().calls;
    client.set(b"key", b"value").unwrap();
    client.get(b"key").unwrap();
    client.get_many(&[b"key", b"other"]).unwrap();
    assert_eq!(client.stats().calls - before, 3);
}

/// Crashes in a get, a multi-get or a set.
fn crash(client: &mut dyn Client, round: usize) -> Result<(), Error> {
    match round % 3 {
        0 => client.get(FATAL).map(drop),
        1 => client.get_many(&[b"a", FATAL, b"b"]).map(drop),
        _ => client.set(FATAL, b"must never be read"),
    }
}

#[test]
fn crash_before_the_reply_is_read_never_yields_another_keys_value() {
    const ROUNDS: usize = 150;
    for protocol in PROTOCOLS {
        let outcome = in_child(|| {
            let server = Server::start().unwrap();
            let mut client = Direct::new(server.address(), protocol);
            client.set(b"a", b"").unwrap();
            let _ = crash(&mut client, 0);
        });
        assert_eq!(outcome.signal(), Some(libc::SIGSEGV), "{outcome:?}");
    }

    for protocol in PROTOCOLS {
        let server = Server::start().unwrap();
        let mut client = Isolated::new(server.address(), protocol).unwrap();
        let keys: [&[u8]; 2] = [b"a", b"b"];
        // From round 2 on, the fatal key has a value, which its unread replies carry.
        for round in 0..ROUNDS {
            let values = keys.map(|key| value_of(key, round));
            for (key, value) in keys.iter().zip(&values) {
                client.set(key, value).unwrap();
            }
            match crash(&mut client, round) {
                Err(Error::Domain(error)) if error.kind() == ErrorKind::AccessViolation => {}
                other => panic!("{protocol:?}, round {round}: {other:?}"),
            }
            // Each kind of operation gets to be the first after each kind of crash.
            for step in 0..4 {
                match (round / 3 + step) % 4 {
                    0 => assert_eq!(client.get(b"b").unwrap(), Some(&values[1][..])),
                    1 => assert_eq!(many(&mut client, &keys), values.clone().map(Some)),
                    2 => assert_eq!(client.get(b"missing").unwrap(), None),
                    _ => client.set(b"a", &values[0]).unwrap(),
                }
            }
        }
        assert_eq!(client.stats().rewinds, ROUNDS as u64);
    }
}

#[test]
fn server_ends_with_its_owner() {
    let is_running = |id: u32| {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        stat.contains("(memcached) ") && !stat.contains("(memcached) Z")
    };
    let outcome = in_child(|| {
        let server = Server::start().unwrap();
        println!("{}", server.id());
        // SAFETY: `raise` has no conditions.
        unsafe { libc::raise(libc::SIGKILL) };
    });
    assert_eq!(outcome.signal(), Some(libc::SIGKILL));
    let id = outcome.stdout.trim().parse().unwrap();
    let mut waits = (0..6000).map(|_| thread::sleep(Duration::from_millis(10)));
    assert!(waits.any(|()| !is_running(id)));

    let server = Server::start().unwrap();
    let id = server.id();
    assert!(is_running(id));
    drop(server);
    assert!(!is_running(id));
}

fn run(program: &str, arguments: &[&str]) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = Command::new(program).args(arguments).output().unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[test]
fn command_sets_and_gets() {
    let server = Server::start().unwrap();
    let address = server.address().to_string();
    let client = |arguments: &[&str]| run(env!("CARGO_BIN_EXE_memcached-client"), arguments);
    assert_eq!(client(&[&address, "set", "answer", "42"]), (Some(0), "".into(), "".into()));
    assert_eq!(
        client(&["--binary", &address, "get", "answer", "question"]),
        (Some(1), "42\n".into(), "question: not found\n".into())
    );
    let (code, _, message) = client(&["nowhere", "get", "answer"]);
    assert!(code == Some(2) && message.contains("usage:"), "{message}");
}

const BENCH: &str = env!("CARGO_BIN_EXE_memcached-client-bench");

#[test]
fn quick_benchmark_runs_every_row_and_stores_nothing() {
    let stored = || fs::read(sdrad_measure::Results::path()).ok();
    let before = stored();
    let (code, rows, message) = run(BENCH, &["--check"]);
    assert_eq!((code, rows.lines().count()), (Some(0), 9), "{rows}{message}");
    assert_eq!(run(BENCH, &["--check", "B, bin"]).1, "YCSB B, binary: every value verified\n");
    assert_eq!(stored(), before);
}

#[test]
fn benchmark_takes_the_users_server_and_workload() {
    let server = Server::start().unwrap();
    let run = |reads: &str| {
        let variables = [
            ("SERVER", &*server.address().to_string()),
            ("KEYS", "7"),
            ("VALUE_SIZE", " 100003 "),
            ("READS", reads),
        ];
        let variables =
            variables.map(|(name, value)| (format!("SDRAD_BENCH_{name}"), value.to_owned()));
        Command::new(BENCH)
            .args(["--check", "text"])
            .envs(variables)
            .env("PATH", "/nonexistent")
            .output()
            .unwrap()
    };
    let rows = String::from_utf8(run("0.25").stdout).unwrap();
    assert_eq!(
        rows,
        "25.0% reads, text: every value verified\n25.0% reads, text, process back end: every value verified\n"
    );
    let mut client = Direct::new(server.address(), Protocol::Text);
    assert_eq!(client.get(b"sdrad-bench:0000000000000000").unwrap().unwrap().len(), 100_003);
    assert!(
        String::from_utf8_lossy(&run("95%").stderr)
            .contains("SDRAD_BENCH_READS is \"95%\"; give a number from 0 to 1")
    );
}

#[test]
fn benchmark_says_how_to_install_the_server() {
    let output = Command::new(BENCH).arg("--check").env("PATH", "/nonexistent").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("apt install memcached"));
}
