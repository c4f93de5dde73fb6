//! Host: coverage counts what ran in a domain, and sanitizers and valgrind get an error.
//!
//! The tests build `subject/` with the compilers themselves, and link it with the `sdrad` that
//! Cargo has already built. Flags for Cargo would rebuild every dependency for each tool.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use sdrad_fixtures::process::Scratch;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/subject");
const BACKENDS: [&str; 2] = ["auto", "process"];
/// How often the subject's `count` runs each of its loops.
const TOTAL: u64 = 11_111_111;

/// Gives the command's standard output. It must succeed, and complain of nothing.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaint.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The last `sdrad` that Cargo built before this test.
fn library() -> PathBuf {
    let built = |path: &Path| fs::metadata(path).unwrap().modified().unwrap();
    let test = env::current_exe().unwrap();
    let is_sdrad = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libsdrad-") && name.ends_with(".rlib") && built(path) <= built(&test)
    };
    let files = fs::read_dir(test.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    files.filter(is_sdrad).max_by_key(|it| built(it)).unwrap()
}

struct Subject(Scratch);

impl Subject {
    fn build(rust_flags: &[&str], c_flags: &[&str]) -> Subject {
        let (subject, library) = (Subject(Scratch::new()), library());
        let cc = |flags: &[&str]| {
            output(
                subject.command("gcc").args(c_flags).args(flags).arg(format!("{SOURCES}/work.c")),
            )
        };
        cc(&["-DNAME=linked_work", "-fPIC", "-c", "-o", "linked.o"]);
        cc(&["-DNAME=shared_work", "-fPIC", "-c", "-o", "shared.o"]);
        output(subject.command("gcc").args(c_flags).args(["-shared", "-olibwork.so", "shared.o"]));
        output(
            Command::new("rustc")
                .env("RUSTC_BOOTSTRAP", "1")
                .args(["--edition=2024", "-Cstrip=debuginfo", "-lwork", "-L"])
                .arg(subject.0.join(""))
                .arg(format!("-Clink-arg={}", subject.0.join("linked.o").display()))
                .arg("-Clink-arg=-Wl,-rpath,$ORIGIN")
                .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
                .arg(format!("--extern=sdrad={}", library.display()))
                .args(rust_flags)
                .arg(format!("{SOURCES}/main.rs"))
                .arg("-o")
                .arg(subject.0.join("subject")),
        );
        subject
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["300", program]).current_dir(self.0.join(""));
        command
    }

    /// Runs a scenario, and gives its output and the words of its LLVM profile.
    fn profile(&self, scenario: &str, backend: &str, pattern: &str) -> (String, Vec<u64>) {
        let folder = self.0.join("profiles");
        let mut command = self.command("./subject");
        command.env("SDRAD_BACKEND", backend).env("LLVM_PROFILE_FILE", folder.join(pattern));
        let said = output(command.arg(scenario));
        let files = fs::read_dir(&folder).unwrap().map(|it| fs::read(it.unwrap().path()).unwrap());
        let [file] = &files.collect::<Vec<_>>()[..] else { panic!("there is not one profile") };
        fs::remove_dir_all(folder).unwrap();
        let words: Vec<_> = file.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        assert_eq!(words.iter().filter(|it| **it == words[0]).count(), 1, "it has two headers");
        (said, words)
    }

    /// How often gcov says that the loop of an object has run. It removes the counts.
    fn gcov(&self, object: &str) -> u64 {
        let report = output(self.command("gcov").args(["--stdout", &format!("{object}.o")]));
        fs::remove_file(self.0.join(format!("{object}.gcda"))).unwrap();
        let line = report.lines().find(|line| line.contains("/* counted */")).unwrap();
        line.split(':').next().unwrap().trim().parse().unwrap()
    }
}

fn assert_refused(command: &mut Command, tool: &str) {
    for backend in BACKENDS {
        let said = output(command.env("SDRAD_BACKEND", backend));
        let is_helpful = said.contains(tool) && said.contains("help: ");
        assert!(said.starts_with("Unsupported: ") && is_helpful, "{said}");
    }
}

#[test]
fn coverage_counts_all_that_ran_once_and_nothing_else() {
    let flags = ["-Cinstrument-coverage", "--cfg=coverage", "-Clink-arg=-lgcov", "-Clink-arg=-lc"];
    let subject = Subject::build(&flags, &["--coverage"]);
    let gcov = || ["linked", "shared"].map(|object| subject.gcov(object));
    for (backend, pattern) in BACKENDS.into_iter().zip(["plain.profraw", "%p-%4m.profraw"]) {
        assert!(subject.profile("count", backend, pattern).1.contains(&TOTAL));
        assert_eq!(gcov(), [TOTAL; 2]);

        let words = subject.profile("scribble", backend, pattern).1;
        assert!(words.contains(&1_234) && !words.iter().any(|it| it >> 32 == 0x4141_4141));
        assert_eq!(gcov(), [1_234; 2]);

        // Without protection keys there is no private domain.
        let (said, words) = subject.profile("private", backend, pattern);
        assert!(["Ok(())", "Err(Unsupported)"].contains(&said.trim()), "{said}");
        assert!(words.contains(&1_234) && !words.contains(&51_234));
        assert_eq!(gcov(), [1_234; 2]);
    }
}

#[test]
fn rusts_sanitizers_are_named() {
    for (flag, name) in [
        ("address", "AddressSanitizer"),
        ("thread", "ThreadSanitizer"),
        ("leak", "LeakSanitizer"),
        ("memory", "MemorySanitizer"),
    ] {
        // MemorySanitizer raises false alarms unless std is built with it too.
        let flags = [
            &format!("-Zsanitizer={flag}"),
            "-Cunsafe-allow-abi-mismatch=sanitizer",
            "-Cllvm-args=-msan-disable-checks",
        ];
        assert_refused(&mut Subject::build(&flags, &[]).command("./subject"), name);
    }
}

#[test]
fn sanitizer_of_a_c_library_is_named() {
    let subject = Subject::build(&["-lasan"], &["-fsanitize=address"]);
    let mut command = subject.command("./subject");
    // rustc does not put the runtime first among the libraries.
    assert_refused(command.env("ASAN_OPTIONS", "verify_asan_link_order=0"), "AddressSanitizer");
}

#[test]
fn valgrind_and_preloaded_sanitizers_are_named() {
    let subject = Subject::build(&["-lubsan"], &["-fsanitize=undefined"]);
    assert_eq!(output(&mut subject.command("./subject")), "it ran\n");
    assert_refused(subject.command("valgrind").args(["--quiet", "./subject"]), "valgrind");
    for (file, name) in [
        ("libasan.so", "AddressSanitizer"),
        ("libtsan.so", "ThreadSanitizer"),
        ("liblsan.so", "LeakSanitizer"),
    ] {
        let path = output(Command::new("gcc").arg(format!("-print-file-name={file}")));
        let preload = format!("LD_PRELOAD={}", path.trim());
        assert_refused(subject.command("env").args([&preload, "./subject"]), name);
    }
}
