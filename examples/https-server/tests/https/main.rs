//! Runs the HTTPS server and the file cipher as their users do. All of it needs protection keys.

mod aes;
mod crashes;
mod memory;
mod secrecy;
mod serving;

use std::process::Command;

use sdrad_https_server::harness::{Files, Server, output_of};

const SERVER: &str = env!("CARGO_BIN_EXE_https-server");

/// The files go first, so that they last as long as the server.
fn start(options: &str) -> (Files, Server) {
    let files = Files::generate();
    let server = files.serve(SERVER, options);
    (files, server)
}

fn get(path: &str, fields: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n")
}

/// Its length does not depend on the numbers.
fn echo(body: &str, first: u64, last: u64) -> String {
    format!(
        "POST /echo HTTP/1.1\r\nHost: localhost\r\nRange: bytes={first:020}-{last:020}\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// It checks the certificate, and heeds no configuration file or proxy.
fn curl(files: &Files) -> Command {
    let mut command = Command::new("curl");
    command.args(["--disable", "--noproxy", "*", "--silent", "--show-error", "--max-time", "60"]);
    command.arg("--cacert").arg(files.path("certificate.pem"));
    command
}

fn url(server: &Server, path: &str) -> String {
    format!("https://{}{path}", server.address())
}

fn from_hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.chars().filter_map(|it| Some(it.to_digit(16)? as u8)).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

#[test]
fn every_benchmark_runs() {
    let program = env!("CARGO_BIN_EXE_https-server-bench");
    let text = String::from_utf8(output_of(Command::new(program).arg("--quick"))).unwrap();
    let rows = |name: &str| text.lines().filter(|line| line.contains(name)).count();
    assert_eq!((rows("checked HTTPS"), rows("checked AES")), (6, 4), "{text}");
}
