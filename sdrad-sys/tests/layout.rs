//! Host: no offset in `layout.h` lacks its assertion.

use std::env::consts::ARCH;
use std::fs;

/// The files in `folder` whose names end so, with those for this CPU.
fn sources(folder: &str, ending: &str) -> String {
    let folders = [folder.into(), format!("{folder}/arch/{ARCH}")];
    let paths = folders
        .iter()
        .flat_map(|it: &String| fs::read_dir(it).unwrap())
        .map(|it| it.unwrap().path());
    let chosen = paths.filter(|path| path.to_string_lossy().ends_with(ending));
    chosen.map(|path| fs::read_to_string(path).unwrap() + "\n").collect()
}

/// The names that are defined in the paragraphs whose comment starts with "Offsets in".
fn offsets(headers: &str) -> Vec<&str> {
    let paragraphs = headers.split("\n\n");
    let lines = paragraphs.filter(|it| it.starts_with("/* Offsets in")).flat_map(str::lines);
    lines.filter_map(|line| line.strip_prefix("#define ")?.split(' ').next()).collect()
}

fn has_prefix(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

#[test]
fn every_offset_is_asserted_against_its_structs() {
    let (c, rust) = (sources("csrc", ".c"), sources("src", ".rs"));
    let headers = sources("csrc", "layout.h");
    let mentions = |line: &str, name| line.split([' ', ',', ')', ':']).any(|word| word == name);
    assert!(!offsets(&headers).is_empty());
    for name in offsets(&headers) {
        let in_c = (c.lines())
            .any(|line| has_prefix(line, &["AT(", "SAME(", "_Static"]) && mentions(line, name));
        let in_rust = rust.contains(&format!(": {name},"))
            || rust.contains(&format!(": {name} }}"))
            || rust.contains(&format!(": {name}\n}}"))
            || rust.lines().any(|line| line.contains("assert!") && mentions(line, name));
        let is_register = c.contains(&format!("], {name})"));
        assert!(
            in_c || has_prefix(
                name,
                &["INSTANCE_", "ENTRY_", "CONTEXT_CACHE_", "CONTROL_", "ORDERS_"]
            ),
            "{name} in C"
        );
        assert!(
            in_rust || is_register || has_prefix(name, &["XSAVE_", "CONTROL_", "PEER_"]),
            "{name} in Rust"
        );
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn gate_range_holds_the_patched_call_and_not_the_hosts_helpers() {
    let (gate, patched_call) = (sdrad_sys::gate_range(), sdrad_sys::patched_call_range());
    assert_eq!(gate.start, (sdrad_sys::sdrad_gate_enter as *const ()).addr());
    assert_eq!(patched_call.start, (sdrad_sys::sdrad_gate_patched_call as *const ()).addr());
    assert!(gate.start < patched_call.start && patched_call.end < gate.end);
    assert!(gate.contains(&(sdrad_sys::sdrad_gate_violation as *const ()).addr()));
    assert!(!patched_call.contains(&(sdrad_sys::sdrad_gate_resume as *const ()).addr()));
    assert!(!gate.contains(&(sdrad_sys::sdrad_open_keys as *const ()).addr()));
}
