use std::time::{Duration, Instant};

use sdrad::{Domain, Error, ErrorKind, HostAccess, Policy, Stdio};

use crate::{builder, direct};

#[track_caller]
fn refused<T>(result: Result<T, Error>, what: &str) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains(what), "{error}");
}

#[test]
fn each_option_that_it_cannot_honour_is_named() {
    let long = Duration::from_secs(1000);
    for (builder, name) in [
        (builder().policy(Policy::standard()), "policy"),
        (builder().hardened(true), "hardened"),
        (builder().private(true), "private"),
        (builder().host_access(HostAccess::None), "host_access"),
        (builder().stack_size(64 << 20), "stack_size"),
        (builder().memory_limit(1 << 30), "memory_limit"),
        (builder().timeout(long), "timeout"),
        (builder().cpu_limit(long), "cpu_limit"),
        (builder().thread_limit(9), "thread_limit"),
        (builder().descriptor_limit(9), "descriptor_limit"),
        (builder().forward_logs(false), "logs"),
        (builder().stdout(Stdio::Capture), "output"),
        (builder().stderr(Stdio::Discard), "output"),
        (builder().reset_on_return(true), "reset_on_return"),
        (builder().reset_after(9), "reset_after"),
        (builder().share_key(true), "share_key"),
    ] {
        refused(builder.clone().build(), name);
        refused(builder.build_pool(), name);
    }
}

#[test]
fn refused_request_leaves_the_domain_as_it_was() {
    let mut domain = direct();
    let kept = domain.create(|| 7).unwrap();
    let later = Instant::now() + Duration::from_secs(1000);
    refused(domain.deadline(later).call(|| -> u8 { unreachable!() }), "deadline");
    refused(domain.checkpoint(), "checkpoint");
    refused(domain.take_stdout(), "capture");
    assert_eq!(domain.call_on(&kept, |number| *number).unwrap(), 7);
}

#[test]
fn it_does_not_mix_with_protection() {
    let unrestricted = direct().protection().unwrap().host_access;
    refused(Domain::builder().host_access(unrestricted).build(), "");
    if sdrad::CAN_ISOLATE && std::env::var_os("SDRAD_TEST_SANITIZED").is_none() {
        let data = sdrad::DataDomain::new(1).unwrap();
        refused(data.grant(&mut direct(), sdrad::Access::Read), "data domain");
        refused(Domain::new().call(|| builder().build().map(drop)).unwrap(), "child");
    }
}
