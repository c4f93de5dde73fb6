//! On a target with no back end, all that needs one says so.

#![cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use sdrad::{Backend, DataDomain, Domain, Error, ErrorKind, Policy, Pool, Secret, Syscall};

#[track_caller]
fn refused<T>(result: Result<T, Error>) {
    let error = result.map(drop).unwrap_err();
    let (text, target) = (error.to_string(), std::env::consts::ARCH);
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{text}");
    assert!(text.contains(&format!("no back end for {target}")), "{text}");
    assert!(text.contains("Backend::unprotected"), "{text}");
}

#[sdrad::isolate]
fn double(number: u32) -> u32 {
    2 * number
}

#[sdrad::library(Libc)]
unsafe extern "C" {
    fn abs(number: std::ffi::c_int) -> std::ffi::c_int;
}

#[test]
fn no_closure_runs() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let run = || HAS_RUN.store(true, SeqCst);
    let mut domain = Domain::new();
    refused(domain.call(run));
    refused(domain.call_mut(&mut 0, |_| run()));
    refused(domain.create(run));
    refused(Pool::new().call(run));
    refused(Domain::builder().init(run).build_pool());
    for backend in [Backend::Auto, Backend::Pku, Backend::Process] {
        refused(Domain::builder().backend(backend).build());
    }
    assert_eq!((HAS_RUN.load(SeqCst), sdrad::CAN_ISOLATE), (false, false));
}

#[test]
fn nothing_else_is_pretended() {
    let mut domain = Domain::new();
    refused(domain.protection());
    refused(domain.buffer(1));
    refused(domain.checkpoint());
    refused(domain.read_c_str(c"host".as_ptr()));
    refused(domain.read(&7_u8));
    refused(DataDomain::new(1));
    refused(Secret::new(7));
    refused(Secret::zeroed(7));
    refused(Policy::deny_all().check());
    refused(double(1));
    refused(Libc::new().abs(-1));
    domain.close().unwrap();
}

#[test]
fn policy_file_means_what_it_does_on_linux() {
    let text =
        "version = 1\nerrno = 'EAGAIN'\nconnect_unix = ['@name']\nsyscall = [{ name = 'pipe2' }]";
    let policy = Policy::deny_all().deny_with_errno(11).allow_connect_unix("@name");
    let policy = policy.allow_syscall(Syscall::named("pipe2"));
    assert_eq!(Policy::from_toml(text).unwrap(), policy);
    assert_eq!(Policy::from_toml(&policy.to_toml().unwrap()).unwrap(), policy);
}
