//! A program whose domains have no protection is as it would be without them.

#![cfg(target_os = "linux")]

use std::process::Command;

use sdrad::{Backend, Domain, ErrorKind};

fn handlers() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find(|line| line.starts_with("SigCgt")).unwrap().into()
}

#[test]
fn runtime_does_not_start() {
    let before = handlers();
    let pool = Domain::builder().backend(unsafe { Backend::unprotected() }).build_pool().unwrap();
    let mut domain = pool.get();
    let (handle, buffer) = (domain.create(|| 7).unwrap(), domain.buffer(1).unwrap());
    assert_eq!(domain.call_using((&handle, &6), |(a, b)| *a * b).unwrap(), 42);
    drop((handle, buffer, domain));
    drop(pool);
    assert_eq!(handlers(), before);
}

#[test]
fn environment_cannot_choose_it() {
    if std::env::var_os("IS_CHILD").is_some() {
        return assert_eq!(Domain::new().call(|| ()).unwrap_err().kind(), ErrorKind::Unsupported);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("environment").envs([("IS_CHILD", "1"), ("SDRAD_BACKEND", "unprotected")]);
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
