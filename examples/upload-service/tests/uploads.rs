//! Host: uploads of every kind, at once.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{env, fs, thread};

use common::eventually;
use sdrad::{HostStream, Pool};
use sdrad_upload_service::{Summary, inspect, pool, router};
use serde_json::json;

const CPU_LIMIT: Duration = Duration::from_millis(500);

#[link(name = "xml2")]
unsafe extern "C" {
    fn xmlStrlen(text: *const u8) -> i32;
}

fn crash_in_libxml2() {
    // SAFETY: none. This is the bug.
    unsafe { xmlStrlen(std::ptr::dangling()) };
}

/// The libraries have no bug on demand, so an upload's first byte asks for one.
fn faulty(mut upload: HostStream) -> Result<Vec<Summary>, Box<dyn Error>> {
    let mut order = [0];
    upload.read_exact(&mut order)?;
    match &order {
        b"C" => crash_in_libxml2(),
        b"S" => std::iter::repeat_with(std::hint::spin_loop).for_each(drop),
        b"W" => std::iter::repeat_with(thread::park).for_each(drop),
        _ => {}
    }
    inspect(upload)
}

fn archive(text: &str) -> Vec<u8> {
    let folder = sdrad_fixtures::process::Scratch::new();
    fs::write(folder.join("a.xml"), text).unwrap();
    fs::write(folder.join("b.txt"), "<").unwrap();
    let mut tar = Command::new("tar");
    tar.args(["czf", "-", "a.xml", "b.txt"]).current_dir(folder.join("")).output().unwrap().stdout
}

/// Sends the body in four parts, with a pause after each.
fn send(address: SocketAddr, order: u8, body: &[u8], pause: Duration) -> TcpStream {
    let (mut stream, length) = (TcpStream::connect(address).unwrap(), body.len() + 1);
    let head = format!("POST /upload HTTP/1.0\r\ncontent-length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &[order]].concat()).unwrap();
    for part in body.chunks(body.len() / 4 + 1) {
        thread::sleep(pause);
        stream.write_all(part).unwrap();
    }
    stream
}

fn answer(stream: TcpStream) -> (u16, String) {
    let reply = io::read_to_string(stream).unwrap();
    (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn logged(parts: [&str; 2]) -> usize {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    log.lines().filter(|line| parts.iter().all(|part| line.contains(part))).count()
}

fn serve(pool: &Arc<Pool>) -> (tokio::runtime::Runtime, SocketAddr) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, router(Arc::clone(pool), faulty)).into_future());
    (runtime, address)
}

#[test]
fn crash_kills_a_process_that_has_no_domain() {
    if env::var_os("UNPROTECTED").is_some() {
        crash_in_libxml2();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.arg("crash_kills").env("UNPROTECTED", "1").stdout(Stdio::null());
    assert_eq!(again.status().unwrap().signal(), Some(libc::SIGSEGV));
}

#[test]
fn two_hundred_uploads_at_once_each_get_their_own_answer() {
    tracing_subscriber::fmt().with_writer(|| Log).init();
    let pool = Arc::new(pool(CPU_LIMIT).unwrap());
    let ((_runtime, address), start) = (serve(&pool), Barrier::new(200));
    let client = |number: usize| {
        let good = archive(&format!("<r{number}>{}</r{number}>", "<e/>".repeat(number)));
        let summary =
            json!([{"name": "a.xml", "root": format!("r{number}"), "elements": number + 1}]);
        let (bad, now) = (archive("<a><b></a>"), Duration::ZERO);
        start.wait();
        match number % 40 {
            0 => assert_eq!(answer(send(address, b'S', &[], now)), (422, "Timeout".into())),
            1..5 => {
                assert_eq!(answer(send(address, b'C', &[], now)), (422, "AccessViolation".into()))
            }
            5..9 => {
                let expected = (400, "a.xml is not well-formed XML".into());
                assert_eq!(answer(send(address, b'-', &bad, now)), expected)
            }
            kind => {
                // A slow client takes longer than the limit on CPU time.
                let pause = if kind < 15 { CPU_LIMIT / 2 } else { now };
                let (status, body) = answer(send(address, b'-', &good, pause));
                assert_eq!((status, body.parse().ok()), (200, Some(summary)), "{body}");
            }
        }
    };
    thread::scope(|scope| (0..200).for_each(|number| _ = scope.spawn(move || client(number))));
    assert_eq!(logged(["INFO upload: ", "parsed name=\"a.xml\""]), 155);
    assert_eq!(logged(["WARN upload: ", "kind=AccessViolation"]), 20);
    assert_eq!(pool.stats().loans, 200);

    // These would wait for ever, and use no CPU time.
    let leaving = [(); 10].map(|()| send(address, b'W', &[], Duration::ZERO));
    eventually(|| pool.stats().loans == 210);
    thread::sleep(Duration::from_millis(300));
    assert_eq!(logged(["upload: ", "kind=Cancelled"]), 0);
    drop(leaving);
    eventually(|| pool.stats().busy == 0);
    assert!(logged(["upload: ", "kind=Cancelled"]) > 0);
}
