//! Runs on a CPU without protection keys, which `tests/run` emulates.

use sdrad::{Domain, ErrorKind};

#[test]
#[ignore = "needs a CPU without protection keys"]
fn call_is_refused_with_the_reason_and_nothing_runs() {
    let mut domain = Domain::new();
    let errors = [
        domain.call(|| std::process::abort()).unwrap_err(),
        domain.protection().unwrap_err(),
        Domain::builder().build().unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("no protection keys"), "{error}");
    }
}
