//! Host: nginx and its clients.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use sdrad_servers::Server;

use crate::client::{Client, fill, in_lanes};

/// The file `/1k`.
pub fn body() -> Vec<u8> {
    (0..1024).map(|index| b'a' + (index % 26) as u8).collect()
}

/// Starts one of the builds on loopback, with one worker and its files in `folder`. `main` is added to the top of
/// its configuration, and each file there whose name ends in `.http` to the part for HTTP.
///
/// Replies from `/echo` have headers that tell what the parser has made of the request.
pub fn start(build: &str, folder: &Path, main: &str) -> Server {
    start_by(|_| crate::program("nginx", build), folder, main)
}

/// As [`start`], for the stock build under `sdrad run`. If it `is_narrow`, it may write only `folder`, and
/// listen only on its port.
pub fn start_confined(is_narrow: bool, folder: &Path, main: &str) -> Server {
    let command = |port: u16| {
        let mut command = Command::new(sdrad_measure::target_folder().join("release/sdrad"));
        command.arg("run");
        if is_narrow {
            let (path, rules) = (folder.join(format!("{port}.toml")), include_str!("nginx.toml"));
            fs::write(&path, rules.replace("PORT", &port.to_string())).expect("the folder is ours");
            command.arg("--policy").arg(path);
        }
        command.arg(crate::program("nginx", "stock").get_program());
        command
    };
    start_by(command, folder, main)
}

fn start_by(program: impl FnOnce(u16) -> Command, folder: &Path, main: &str) -> Server {
    Server::on_free_port(|port| {
        let configuration = format!(
            r#"{main} daemon off; pid {port}.pid; error_log stderr; events {{}}
            http {{
                access_log off; keepalive_requests 1000000000; sendfile on; root .; include *.http;
                server {{ listen 127.0.0.1:{port}; server_name underscores; underscores_in_headers on; {ECHO} }}
                server {{ listen 127.0.0.1:{port} default_server; location = /1k {{}} {ECHO} }}
            }}"#
        );
        let path = folder.join(format!("{port}.conf"));
        fs::write(&path, configuration)
            .and_then(|()| fs::write(folder.join("1k"), body()))
            .expect("the folder is ours");
        let mut command = program(port);
        command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(path);
        command
    })
}

const ECHO: &str = r#"location / { empty_gif; add_header Parsed
    "$request_method|$server_protocol|$host|$uri|$args|$request_uri|$http_a|$http_a_b|$http_cookie|$request_length" always; }"#;

/// Connections that ask for `/1k`, and are kept alive.
pub struct Load {
    streams: Vec<TcpStream>,
    body: Vec<u8>,
    reply: Vec<u8>,
}

/// With the headers that a command-line client sends.
const REQUEST: &[u8] =
    b"GET /1k HTTP/1.1\r\nHost: localhost\r\nUser-Agent: studies\r\nAccept: */*\r\n\r\n";

impl Load {
    /// Connects, and learns the size of a reply.
    pub fn new(server: &Server, connections: usize) -> Load {
        let mut probe = server.connect();
        probe.write_all(REQUEST).expect("the connection is new");
        let lines =
            BufReader::new(probe).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
        let (head, body) = (lines.map(|it| it.len() + 2).sum::<usize>() + 2, body());
        Load {
            streams: (0..connections).map(|_| server.connect()).collect(),
            reply: vec![0; head + body.len()],
            body,
        }
    }
}

impl Client for Load {
    fn streams(&self) -> &[TcpStream] {
        &self.streams
    }

    fn run(&mut self, count: usize, record: &mut dyn FnMut(Duration)) {
        in_lanes(self.streams.len(), count, record, |lane, pending, goes_on| {
            if pending.is_some() {
                fill(&self.streams[lane], &mut self.reply);
                let is_right =
                    self.reply.starts_with(b"HTTP/1.1 200 ") && self.reply.ends_with(&self.body);
                assert!(is_right, "got \"{}\"", self.reply.escape_ascii());
            }
            goes_on.then(|| {
                self.streams[lane].write_all(REQUEST).expect("the server takes a good request")
            })
        });
    }
}
