//! Installs the C API as a user does, and runs C programs against it. `c/cases.c` has the cases.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// A program with each library, and a plug-in that a program without sdrad loads.
const SHAPES: [&str; 3] = ["static CASE", "shared CASE", "loader CASE $BUILT/plugin.so"];

const MANUAL: &str = include_str!("../../../docs/c.md");

/// They are built once for all runs, since a guest would take minutes, and cannot write to the target folder.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("capi");
    let inputs = format!(
        "cd $SOURCE; stat -c %Y.%s * ../../Makefile ../../include/* $FROM/libsdrad_capi.* {:?}",
        env::current_exe().unwrap()
    );
    let stamp = shell(&kept, Path::new("/"), &inputs).unwrap();
    if fs::read_to_string(kept.join("stamp")).is_ok_and(|it| it == stamp) {
        return kept;
    }
    _ = fs::remove_dir_all(&kept);
    let folder =
        fs::create_dir(&kept).map_or_else(|_| tempfile::tempdir().unwrap().keep(), |()| kept);
    build(&folder);
    fs::write(folder.join("stamp"), stamp).unwrap();
    folder
});

fn build(folder: &Path) {
    let first = MANUAL.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    assert!(first.lines().count() < 25);
    fs::write(folder.join("first.c"), first).unwrap();
    let script = r#"
        make -s -C "$SOURCE/../.." install FROM="$FROM" PREFIX="$BUILT/usr"
        cc() { command cc -g -Wall -Wextra -Werror -pthread "$@" -ldl; }
        cc -c -fPIC "$SOURCE/cases.c" $(pkg-config --cflags sdrad)
        cc -rdynamic -o static "$SOURCE/main.c" cases.o $(pkg-config --libs sdrad-static) &
        cc -rdynamic -o shared "$SOURCE/main.c" cases.o $(pkg-config --libs sdrad)
        cc -rdynamic -no-pie -o fixed "$SOURCE/main.c" cases.o $(pkg-config --libs sdrad)
        cc -shared -o plugin.so cases.o $(pkg-config --libs sdrad)
        cc -shared -o whole.so cases.o $(pkg-config --libs sdrad-static)
        cc -static-pie -o alone "$SOURCE/alone.c" $(pkg-config --cflags --libs sdrad-static) 2>/dev/null
        cc -shared -fPIC -o eager.so "$SOURCE/eager.c" $(pkg-config --cflags --libs sdrad)
        cc -rdynamic -o eager "$SOURCE/main.c" "$SOURCE/eager.c" $(pkg-config --cflags --libs sdrad)
        cc -shared -fPIC -o rival.so "$SOURCE/rival.c"
        cc -no-pie -o loader "$SOURCE/main.c"
        cc -shared -fPIC -DWHO=2 -o liblate.so "$SOURCE/late.c"
        cc -shared -fPIC -DWHO=1 -o libfirst.so "$SOURCE/late.c"
        cc -std=c99 -pedantic -o first first.c $(pkg-config --cflags --libs sdrad)
        c++ -std=c++11 -pedantic -Wall -Wextra -Werror -o throws "$SOURCE/throws.cpp" $(pkg-config --cflags --libs sdrad)
        wait $!"#;
    shell(folder, folder, script).unwrap();
}

/// Returns the output, or else what went wrong.
fn shell(built: &Path, folder: &Path, script: &str) -> Result<String, String> {
    let output = (Command::new("sh").args(["-ec", script]).current_dir(folder))
        .env_remove("LD_LIBRARY_PATH")
        .env("BUILT", built)
        .env("FROM", env::current_exe().unwrap().parent().unwrap())
        .env("PKG_CONFIG_PATH", built.join("usr/lib/pkgconfig"))
        .env("SOURCE", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c"))
        .output()
        .unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if output.status.success() {
        Ok(printed)
    } else {
        Err(format!("{}\n{printed}{errors}", output.status))
    }
}

fn run(command: &str) -> Result<String, String> {
    let script =
        format!("cp $BUILT/lib*.so .; ln -s $BUILT/usr/lib/libsdrad.so .; exec $BUILT/{command}");
    shell(&BUILT, tempfile::tempdir().unwrap().path(), &script)
}

fn passes(case: &str, shapes: &[&str]) {
    for shape in shapes {
        let printed =
            run(&shape.replace("CASE", case)).unwrap_or_else(|it| panic!("{shape}: {it}"));
        assert!(printed.ends_with("passed\n"), "{shape}: {printed}");
    }
}

macro_rules! cases {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            passes(stringify!($name), &SHAPES);
        }
    )*};
}

cases! {
    contains_a_write reports_errors copies_data memory_lasts limits_and_policies_hold set_up_outlasts_resets
    data_domains_are_shared domains_nest callbacks_run_in_the_host another_thread_cancels misuse_gets_a_code
    function_may_be_in_any_library close_runs_exit_handlers_and_fork_works errors_are_reported_in_exit_handlers advice_names_the_functions_of_c copy_in_another_namespace_is_refused
    callback_of_a_thread_may_meet_the_end_of_a_call library_is_the_hosts_file_and_binds_as_in_the_host
}

#[test]
fn missed_hook_that_leads_into_the_executable_is_found() {
    passes("missed_hook_is_found", &SHAPES[..2]);
}

#[test]
fn plug_in_may_hold_the_static_library() {
    passes("contains_a_write", &["loader CASE $BUILT/whole.so"]);
}

#[test]
fn constructor_makes_a_domain_in_the_host_and_no_further_one_inside() {
    passes("constructor", &["eager CASE", "loader CASE $BUILT/eager.so"]);
}

#[test]
fn static_program_runs_a_domains_exit_handlers() {
    assert_eq!(run("alone").unwrap(), "inside\n");
}

#[test]
fn copy_in_the_executable_works_beside_one_in_a_library() {
    passes("executables_copy_starts_first", &SHAPES[..1]);
    passes("librarys_copy_starts_first", &SHAPES[..1]);
}

#[test]
fn other_wrapper_of_sigaction_is_named() {
    let error = shell(&BUILT, &BUILT, "LD_PRELOAD=$BUILT/rival.so ./first").unwrap_err();
    assert!(error.contains("rival.so has taken the place of libc's `sigaction`"), "{error}");
}

#[test]
fn private_domain_with_keys_hides_its_memory() {
    passes("private_domain_hides_its_memory", &SHAPES);
}

#[test]
fn manuals_first_program_goes_on_after_its_crash() {
    let printed = run("first").unwrap();
    let is_right =
        printed.starts_with("12\n") && printed.contains("0x8") && printed.ends_with("\n34\n");
    assert!(is_right, "{printed}");
}

#[test]
fn header_is_cpp_and_an_exception_ends_only_its_call() {
    assert_eq!(run("throws").unwrap(), "SDRAD_OK 12\nSDRAD_ABORT 0\nSDRAD_OK 13\n");
}

#[test]
fn function_of_an_executable_at_a_fixed_address_is_refused_with_the_cure() {
    assert!(run("fixed contains_a_write").unwrap_err().contains("link it with `-pie -lsdrad`"));
}
