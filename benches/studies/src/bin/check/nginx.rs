//! Host: the checks of nginx.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use fastrand::Rng;
use sdrad_servers::{Server, os};
use sdrad_studies::Client;
use sdrad_studies::nginx::{Load, start, start_confined};

use crate::{ask_in_pieces, checks, damage};

checks! {
    bad_request_ends_all_of_the_stock_workers_connections_and_only_its_own_in_ours,
    damaged_requests_get_the_stock_servers_answers,
    replies_do_not_depend_on_how_the_input_is_split,
    stock_server_under_sdrad_run_serves_wrk_and_keeps_to_its_policy,
}

/// Stops the workers too.
struct Master(Server);

impl Drop for Master {
    fn drop(&mut self) {
        os::signal(self.0.id(), libc::SIGTERM);
        while !self.workers().is_empty() {
            std::thread::yield_now();
        }
    }
}

impl Master {
    fn workers(&self) -> String {
        fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.0.id())).unwrap_or_default()
    }
}

fn bad_request_ends_all_of_the_stock_workers_connections_and_only_its_own_in_ours() {
    let folder = tempfile::tempdir().expect("there is a place for temporary files");
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("the folder is ours");
    let bad = |steps: usize| format!("GET {}/1k HTTP/1.1\r\nHost: a\r\n\r\n", "/..".repeat(steps));
    for (build, depths) in [("stock-planted", 2500..2501), ("isolated-planted", 1..2501)] {
        // Only root's workers could change their user.
        let master = Master(start(build, folder.path(), "user root;"));
        let mut others = Load::new(&master.0, 8);
        others.run(8, &mut drop);
        let worker = master.workers();
        depths.for_each(|depth| assert_eq!(master.0.ask(bad(depth)), b"", "{build}, {depth}"));
        if build == "stock-planted" {
            assert!(
                others
                    .streams()
                    .iter()
                    .all(|mut it| it.read(&mut [0]).is_ok_and(|count| count == 0))
            );
        } else {
            others.run(100, &mut drop);
            assert_eq!(master.workers(), worker);
        }
    }
}

fn undated(reply: &[u8]) -> String {
    let text = reply.escape_ascii().to_string();
    text.split("\\r\\n").filter(|line| !line.starts_with("Date:")).collect::<Vec<_>>().join("\n")
}

fn with_both(check: impl FnOnce(&[Server; 2])) {
    let folder = tempfile::tempdir().expect("there is a place for temporary files");
    let servers = ["stock", "isolated"].map(|it| start(it, folder.path(), "master_process off;"));
    check(&servers);
    assert!(servers.into_iter().all(|it| !it.stop().1.contains("the parser failed")));
}

fn seeds() -> [Vec<u8>; 6] {
    [
        "GET /a/./b/../c%20d.e+f?g=h#i HTTP/1.1\r\nHost: b\r\nA: one\r\nA_b: two\r\nCookie:  x \r\n\r\n".into(),
        "GET /a.b?c HTTP/1.1\r\nA_b: 1\r\nHost: underscores\r\nA_b: 2\r\n\r\nHEAD //d.e/ HTTP/1.0\nA\n\n".into(),
        "GET http://underscores:80?q HTTP/1.1\r\nA_b: 1\r\nHost: a\r\n\r\nGET http://a HTTP/1.0\r\n\r\n".into(),
        format!("GET /a.b{}/c HTTP/1.0\r\n\r\n", "x".repeat(1100)),
        "\r\nGET /nine.txt\r\n".into(),
        format!("GET /{}.x?y HTTP/1.1\r\n{}Host: a\r\nCookie: {}\r\n\r\n", "u".repeat(990), "B: c\r\n".repeat(150), "k".repeat(7400)),
    ]
    .map(String::into_bytes)
}

fn damaged_requests_get_the_stock_servers_answers() {
    let (seeds, random, mut accepted) = (seeds(), &mut Rng::with_seed(1), 0);
    with_both(|servers| {
        for _ in 0..20_000 {
            let request = damage(random, &seeds, b" \r\n\0/.%?#:_+");
            let [stock, isolated] = servers.each_ref().map(|it| undated(&it.ask(&request)));
            assert!(stock == isolated, "{} got\n{stock}\nand\n{isolated}", request.escape_ascii());
            accepted += usize::from(stock.starts_with("HTTP/1.1 200"));
        }
    });
    assert!((5000..15_000).contains(&accepted), "{accepted}");
}

fn replies_do_not_depend_on_how_the_input_is_split() {
    with_both(|[stock, isolated]| {
        for (seed, size) in seeds()
            .into_iter()
            .flat_map(|it| [1, 7].map(|size| (it.clone(), size + it.len() / 100)))
        {
            let closes = seed.ends_with(b"\n\n")
                || seed.ends_with(b"1.0\r\n\r\n")
                || !seed.ends_with(b"\r\n\r\n");
            let request =
                [&seed[..], if closes { b"" } else { b"GET / HTTP/1.0\r\n\r\n" }].concat();
            let mut whole = stock.connect();
            let mut expected = Vec::new();
            whole
                .write_all(&request)
                .and_then(|()| whole.read_to_end(&mut expected))
                .expect("it answers");
            assert_eq!(undated(&ask_in_pieces(isolated, &request, size)), undated(&expected));
        }
    });
}

fn stock_server_under_sdrad_run_serves_wrk_and_keeps_to_its_policy() {
    for is_narrow in [false, true] {
        let [folder, outside] = [(); 2].map(|()| tempfile::tempdir().expect("there is a place"));
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("the folder is ours");
        // Root's workers change their user.
        let master = Master(start_confined(
            is_narrow,
            folder.path(),
            "user nobody nogroup; worker_processes 2;",
        ));
        let url = format!("http://{}/1k", master.0.address());
        let wrk = Command::new("wrk").args(["-t1", "-c16", "-d2s", &url]).output();
        let report = String::from_utf8(wrk.expect("wrk is installed").stdout).expect("it is text");
        let is_clean = !report.contains("Non-2xx") && !report.contains("Socket errors");
        assert!(is_clean && report.contains("Requests/sec"), "{report}");
        Load::new(&master.0, 8).run(1000, &mut drop);

        let (file, moved) = (folder.path().join("1k"), outside.path().join("1k"));
        fs::set_permissions(&outside, Permissions::from_mode(0o755))
            .and_then(|()| fs::rename(&file, &moved))
            .and_then(|()| symlink(&moved, &file))
            .expect("the folders are ours");
        let status = if is_narrow { b"HTTP/1.1 403" } else { b"HTTP/1.1 200" };
        assert!(master.0.ask("GET /1k HTTP/1.0\r\n\r\n").starts_with(status));
    }
}
