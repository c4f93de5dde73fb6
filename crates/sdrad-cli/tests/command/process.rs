//! `--pid`, on processes that the tests start.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::common::*;

struct Target {
    child: Child,
    /// Where it has put what its mode is about.
    address: u64,
    folder: Folder,
}

impl Target {
    fn start(mode: &str) -> Target {
        let folder = Folder::new();
        folder.library("libsites.so", "");
        folder.cc("target", "-fPIC target.c -L. -lsites -Wl,-rpath,$ORIGIN");
        let mut command = Command::new(folder.path("target"));
        // Cargo's search path may hold another library of that name.
        command.current_dir(&folder.0).env_remove("LD_LIBRARY_PATH");
        // The kernel shows a process only to one that has all of its capabilities.
        without_capabilities(command.arg(mode).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Target { child, address: line.parse().unwrap(), folder }
    }

    fn scan(&self, status: i32) -> Run {
        expect(status, &mut self.folder.scan(&format!("--json --pid {}", self.child.id())))
    }

    fn sites_in(&self, file: &str) -> Vec<Value> {
        self.scan(1).sites().into_iter().filter(|site| text(site, "file").contains(file)).collect()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // This closes its input, at which it ends.
        let _ = self.child.wait();
    }
}

#[test]
fn mapped_files_have_the_sites_that_they_have_on_disk() {
    let target = Target::start("plain");
    assert_eq!(number(&target.sites_in("libsites.so")[0], "address"), target.address + 8);
    let live = target.scan(1);
    let on_disk = expect(1, target.folder.scan("--json").args(live.files()));
    let describe = |run: &Run| -> Vec<_> {
        let fields = ["file", "offset", "symbol", "instruction", "class", "fix"];
        run.sites().iter().map(|site| fields.map(|field| site[field].clone())).collect()
    };
    assert_eq!(describe(&live), describe(&on_disk));
    assert!(live.files().iter().any(|file| file.contains("ld-")), "{live:?}");
}

#[test]
fn anonymous_code_is_scanned_across_the_boundaries_of_executable_mappings() {
    let target = Target::start("jit");
    let sites = target.sites_in("[anonymous");
    let found: Vec<_> = (sites.iter())
        .map(|site| {
            (number(site, "address") - target.address, number(site, "offset"), text(site, "class"))
        })
        .collect();
    let expected = [
        (0x100, 0x100, "real"),
        (0x301, 0x301, "inside"),
        (0x502, 0x502, "spanning"),
        (0xfff, 0xfff, "real"),
        (0x1fff, 0xfff, "real"),
    ];
    assert_eq!(found, expected);
    assert_eq!(text(&sites[4], "file"), format!("[anonymous:{:#x}]", target.address + 0x1000));
    assert_eq!(sites[4]["symbol"], Value::Null);
}

#[test]
fn no_site_is_lost_or_doubled_between_two_reads() {
    let target = Target::start("large");
    let offsets: Vec<_> =
        target.sites_in("[anonymous").iter().map(|site| number(site, "offset")).collect();
    assert_eq!(offsets, ((1 << 20) - 1001..(1 << 20) + 999).step_by(3).collect::<Vec<_>>());
}

#[test]
fn patched_code_is_classed_as_it_is_in_memory() {
    let site = &Target::start("patched").sites_in("libsites.so")[0];
    assert_eq!([text(site, "symbol"), text(site, "class")], ["sets_keys", "inside"]);
    assert_eq!(site["disassembly"], "mov eax, 0x90ef010f");
}

#[test]
fn a_deleted_library_is_still_scanned() {
    let target = Target::start("plain");
    std::fs::remove_file(target.folder.path("libsites.so")).unwrap();
    assert_eq!(target.sites_in("libsites.so (deleted)").len(), SITES);
}

#[test]
fn a_mapping_is_scanned_up_to_the_end_of_its_file() {
    let target = Target::start("short");
    let sites = target.sites_in("/short");
    assert_eq!(sites.len(), 1);
    assert_eq!(number(&sites[0], "address"), target.address);
}

#[test]
fn memory_that_cannot_be_read_or_explained_does_not_stop_the_scan_but_fails_it() {
    let target = Target::start("short");
    std::fs::remove_file(target.folder.path("short")).unwrap();
    // The name that the kernel now shows leads to a file that says nothing about the mapping.
    target.folder.write("short (deleted)", "");
    let run = target.scan(2);
    let (start, end) = (target.address + 0x1000, target.address + 0x4000);
    assert_has(&run.stderr, &format!("cannot read {start:#x}-{end:#x}"));
    assert!(run.sites().iter().any(|site| number(site, "address") > end));
}

#[test]
fn a_process_that_may_not_be_read_is_an_error_with_its_cure() {
    let run = Target::start("private").scan(2);
    assert_has(&run.stderr, "the rules for ptrace forbid");
    assert_has(&run.stderr, "help: run as root");
    assert_eq!(run.stdout, "[]\n");
}

#[test]
fn a_process_that_has_ended_is_an_error() {
    let mut target = Target::start("plain");
    target.child.kill().unwrap();
    let mut status = std::mem::MaybeUninit::<libc::siginfo_t>::uninit();
    // It stays a zombie, so no other process can take its number.
    let flags = libc::WEXITED | libc::WNOWAIT;
    // SAFETY: `status` has room for what the kernel writes.
    let waited =
        unsafe { libc::waitid(libc::P_PID, target.child.id(), status.as_mut_ptr(), flags) };
    assert_eq!(waited, 0);
    assert_has(&target.scan(2).stderr, "it has ended");
}
