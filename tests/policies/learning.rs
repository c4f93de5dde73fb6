//! A policy that is learned from a run.

use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use sdrad::Policy;

use crate::world::*;

#[test]
fn learned_policy_replays_the_run_and_allows_no_more() {
    let w = World::new();
    let [server, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [address, elsewhere] = [&server, &other].map(|listener| listener.local_addr().unwrap());
    let job = || {
        let text = fs::read_to_string(w.at("shelf/file")).unwrap();
        assert!(!w.at("shelf/optional").exists());
        fs::write(w.at("work/draft"), &text).unwrap();
        fs::rename(w.at("work/draft"), w.at("work/result")).unwrap();
        TcpStream::connect(address).unwrap();
        UnixListener::bind(w.at("work/socket")).unwrap();
        fs::remove_file(w.at("work/socket")).unwrap();
        std::io::pipe().unwrap();
        thread::spawn(move || text).join().unwrap()
    };
    let learning = Policy::learning();
    assert_eq!(run(learning.clone(), job), "shelf");
    let file = learning.learned().to_toml().unwrap();
    println!("{file}");
    let learned = Policy::from_toml(&file).unwrap();
    assert_eq!(run(learned.clone(), job), "shelf");

    let errors = run(learned.deny_with_errno(DENIED), || {
        [
            code(fs::read(w.at("secret/file"))),
            code(fs::write(w.at("shelf/file"), "")),
            code(fs::read_dir(w.at("shelf"))),
            code(TcpStream::connect(elsewhere)),
            code(TcpListener::bind("127.0.0.1:0")),
            code(UnixListener::bind(w.at("work/other"))),
            code(std::os::unix::net::UnixStream::pair()),
        ]
    });
    assert_eq!(errors, [DENIED; 7]);
}
