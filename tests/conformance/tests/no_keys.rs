//! Runs on a CPU without protection keys, which `tests/run --all` emulates.

use sdrad::{Backend, Domain, ErrorKind};
use sdrad_fixtures::fx_store;

#[test]
#[ignore = "needs a CPU without protection keys"]
fn default_domain_runs_in_a_process_and_says_why() {
    let (mut domain, canary) = (Domain::new(), vec![7_u8]);
    let store = || unsafe { fx_store(canary.as_ptr() as usize, 0) };
    common::fails_in(&mut domain, ErrorKind::AccessViolation, store);
    assert_eq!(domain.call(|| canary[0]).unwrap(), 7);
    let protection = domain.protection().unwrap();
    assert_eq!(protection.backend, Backend::Process);
    assert!(protection.backend_reason.contains("no protection keys"), "{protection}");
    let hardened = Domain::builder().hardened(true).build().unwrap().protection().unwrap();
    assert!(hardened.hardened && hardened.backend == Backend::Process, "{hardened}");
}

#[test]
#[ignore = "needs a CPU without protection keys"]
fn asking_for_keys_is_refused_with_the_reason() {
    for builder in
        [common::keyed(), common::keyed().hardened(true), Domain::builder().private(true)]
    {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("no protection keys"), "{error}");
    }
}

#[test]
#[ignore = "needs a CPU without protection keys"]
fn secret_is_refused_with_the_reason() {
    let error = sdrad::Secret::new(7).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("no protection keys"), "{error}");
}
