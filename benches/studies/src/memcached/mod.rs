//! Host: memcached and its clients.

mod bad_requests;
mod load;
pub mod wire;
mod workload;

use std::process::Command;

use sdrad_servers::{Server, number_after};

pub use bad_requests::survive_bad_requests;
pub use load::Load;
pub use wire::Protocol;
pub use workload::{Operation, VALUE_SIZE, workload_b};

/// Starts one of the builds, on loopback.
pub fn start(build: &str, threads: usize) -> Server {
    Server::on_free_port(|port| command(build, threads, port))
}

/// What [`start`] runs.
pub fn command(build: &str, threads: usize, port: u16) -> Command {
    let mut command = crate::program("memcached", build);
    // Only root needs `-u`, and stays who it is.
    command.args(format!("-l 127.0.0.1 -p {port} -U 0 -t {threads} -m 2048 -u root").split(' '));
    command
}

/// A number from `stats`.
pub fn stat(server: &Server, name: &str) -> u64 {
    number_after(&String::from_utf8_lossy(&server.ask("stats\r\n")), &format!("STAT {name} "))
}
