//! Host: a server in a child process.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::os;

/// How long a client waits before it takes the server for stuck.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// A server on a free loopback port. Dropping it stops it.
pub struct Server {
    process: Process,
    address: SocketAddr,
}

struct Process {
    child: Child,
    log: Option<JoinHandle<String>>,
}

impl Process {
    fn start(command: &mut Command) -> (Process, ChildStdout) {
        let mut child =
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap_or_else(|error| {
                panic!("cannot run {}: {error}; build it first", command.get_program().display())
            });
        let (output, mut errors) =
            child.stdout.take().zip(child.stderr.take()).expect("they are piped");
        let log = thread::spawn(move || {
            let mut log = String::new();
            let _ = errors.read_to_string(&mut log);
            log
        });
        (Process { child, log: Some(log) }, output)
    }

    fn stop(&mut self) -> (ExitStatus, String) {
        let _ = self.child.kill();
        let status = self.child.wait().expect("the server is our child");
        (status, self.log.take().and_then(|log| log.join().ok()).unwrap_or_default())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (status, log) = self.stop();
        if thread::panicking() {
            eprintln!("the server ended with {status}, and logged:\n{log}");
        }
    }
}

impl Server {
    /// For a server that takes `--port`, and prints its address. Returns once it listens.
    pub fn launch(command: &mut Command) -> Server {
        let (process, output) = Process::start(command.args(["--port", "0"]));
        let line = BufReader::new(output).lines().next().and_then(Result::ok).unwrap_or_default();
        let address: Option<SocketAddr> = line.rsplit(' ').next().and_then(|it| it.parse().ok());
        Server { address: address.expect("the server prints its address"), process }
    }

    /// For any other, which `command` tells to listen on a given port.
    pub fn on_free_port(command: impl FnOnce(u16) -> Command) -> Server {
        let probe = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
        let (address, begun) = (probe.expect("there is a free port"), Instant::now());
        let (mut process, _) = Process::start(&mut command(address.port()));
        while TcpStream::connect(address).is_err() {
            let has_ended = process.child.try_wait().is_ok_and(|it| it.is_some());
            assert!(!has_ended && begun.elapsed() < TIMEOUT, "the server does not listen");
            thread::sleep(Duration::from_millis(1));
        }
        Server { address, process }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its process.
    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    /// A new blocking connection.
    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).expect("the server listens");
        stream
            .set_nodelay(true)
            .and_then(|()| stream.set_read_timeout(Some(TIMEOUT)))
            .and_then(|()| stream.set_write_timeout(Some(TIMEOUT)))
            .expect("the socket is open");
        stream
    }

    /// Sends `requests` on a new connection, and returns all that comes back.
    pub fn ask(&self, requests: impl AsRef<[u8]>) -> Vec<u8> {
        let (mut stream, mut replies) = (self.connect(), Vec::new());
        // The server may hang up before it has read everything.
        let _ = stream.write_all(requests.as_ref()).and_then(|()| stream.shutdown(Shutdown::Write));
        if let Err(error) = stream.read_to_end(&mut replies) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset, "{error}");
        }
        replies
    }

    /// A field of `smaps_rollup`, such as `Rss`, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let path = format!("/proc/{}/smaps_rollup", self.process.child.id());
        number_after(&fs::read_to_string(path).expect("the server runs"), &format!("{field}:"))
            << 10
    }

    /// The CPU time of all its threads, in user code and in the kernel.
    pub fn cpu_time(&self) -> Duration {
        os::cpu_time(self.process.child.id())
    }

    /// Kills it, unless it is dead or dying. Returns how it ended, and its log.
    pub fn stop(mut self) -> (ExitStatus, String) {
        self.process.stop()
    }
}

/// The number after `label`, which starts one of the lines of `text`.
pub fn number_after(text: &str, label: &str) -> u64 {
    let number = |line: &str| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok();
    text.lines().find_map(number).unwrap_or_else(|| panic!("no {label} in {text:?}"))
}
