//! Each concern stays in the files that own it.

use crate::source::{self, File};

/// Fails if a file has one of `words`, and its name has none of `owners`.
fn fence(words: &[&str], owners: &[&str]) {
    let files = source::files();
    let users: Vec<_> = files
        .iter()
        .filter(|file| words.iter().any(|word| file.has(word)))
        .map(File::name)
        .collect();
    assert!(!users.is_empty(), "no file has {words:?}");
    let strays: Vec<_> =
        users.iter().filter(|name| !owners.iter().any(|owner| name.contains(owner))).collect();
    assert!(strays.is_empty(), "{words:?} belong in {owners:?}, and are in {strays:#?}");
}

#[test]
fn what_is_specific_to_a_cpu_lies_under_arch() {
    fence(&["asm!", "REG_", "std::arch", "iced_x86", "ARCH_SET_"], &["/arch/"]);
}

#[test]
fn only_the_platform_knows_which_back_end_it_has() {
    // The others state the default, choose one for a pool's surplus, and describe the choice to the user.
    // The base's errors name the one that every target has.
    fence(
        &["Backend::"],
        &[
            "sdrad-platform/",
            "sdrad-abi/mode.rs",
            "sdrad-base/error/mod.rs",
            "sdrad/domain/protection.rs",
            "sdrad/pool/surplus.rs",
            "sdrad-capi/",
            "sdrad-cli/doctor/",
        ],
    );
    fence(&["Pkru", "pkru"], &["sdrad-platform/", "/arch/", "sdrad-sys/", "sdrad-scan/site.rs"]);
}

#[test]
fn one_file_gives_the_kernel_a_domains_calls() {
    fence(&["cpu.forward(", "cpu.finish("], &["sdrad-monitor/task/forward.rs"]);
}

#[test]
fn runtimes_threads_wait_on_no_channel_that_takes_the_loaders_lock() {
    // A pool waits on the user's threads, and on those that run the user's code.
    fence(&["mpsc"], &["sdrad/pool/"]);
}

#[test]
fn policies_reports_and_handlers_have_no_unsafe_code() {
    let is_safe = |file: &File| {
        [
            "sdrad-policy/",
            "sdrad-base/report/",
            "sdrad-monitor/syscalls/",
            "sdrad-monitor/authorise/",
        ]
        .iter()
        .any(|it| file.name().starts_with(it))
    };
    let files: Vec<_> = source::files().into_iter().filter(is_safe).collect();
    assert!(files.len() > 40);
    for file in files {
        assert!(!file.has("unsafe ") && !file.has("allow(unsafe_code"), "{}", file.name());
    }
}

#[test]
fn each_file_says_where_it_runs() {
    for file in source::files().iter().filter(|file| file.name() != "sdrad/lib.rs") {
        let allowed: &[&str] = match &*file.package {
            "sdrad-macros" => &["Compiler"],
            "sdrad-monitor" => &["Host"],
            "sdrad-guest" => &["Inside a domain", "Host or domain"],
            "sdrad" => {
                &["Host", "Host or parent domain", "Host or domain", "Inside a domain", "Compiler"]
            }
            _ => &["Host", "Host or parent domain", "Host or domain", "Inside a domain"],
        };
        let place = file.text.strip_prefix("//! ").and_then(|text| text.split_once(": "));
        assert!(
            place.is_some_and(|(place, _)| allowed.contains(&place)),
            "{} must begin with one of {allowed:?}",
            file.name()
        );
    }
}
