//! Host or compiler: finds the system packages that the benchmarks need and this machine lacks.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

enum Proof {
    Header(&'static str),
    Program(&'static str),
    Clang,
}

/// Each benchmark that needs any, a package's name in Debian, and what shows that it is installed.
const NEEDS: [(&str, &str, Proof); 25] = {
    use Proof::*;
    [
        ("memcached", "libclang-dev", Clang),
        ("memcached", "libmemcached-dev", Header("libmemcached-1.0/memcached.h")),
        ("memcached", "memcached", Program("memcached")),
        ("https", "libssl-dev", Header("openssl/ssl.h")),
        ("https", "openssl", Program("openssl")),
        ("https", "pkg-config", Program("pkg-config")),
        ("https", "wrk", Program("wrk")),
        ("studies", "dpkg-dev", Program("dpkg-source")),
        ("studies", "libevent-dev", Header("event.h")),
        ("studies", "make", Program("make")),
        ("studies", "pkg-config", Program("pkg-config")),
        ("run", "sqlite3", Program("sqlite3")),
        ("run", "zip", Program("zip")),
        ("libraries", "g++", Program("c++")),
        ("libraries", "make", Program("make")),
        ("libraries", "pkg-config", Program("pkg-config")),
        ("libraries", "libjpeg-dev", Header("jconfig.h")),
        ("libraries", "libleveldb-dev", Header("leveldb/c.h")),
        ("libraries", "libpcre2-dev", Header("pcre2posix.h")),
        ("libraries", "libpng-dev", Header("png.h")),
        ("libraries", "libsnappy-dev", Header("snappy-c.h")),
        ("libraries", "libsqlite3-dev", Header("sqlite3.h")),
        ("libraries", "libssl-dev", Header("openssl/ssl.h")),
        ("libraries", "libxml2-dev", Header("libxml2/libxml/xmlexports.h")),
        ("libraries", "zlib1g-dev", Header("zlib.h")),
    ]
};

fn has_header(name: &str) -> Option<bool> {
    let mut compiler = Command::new("cc");
    compiler.args(["-E", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = compiler.spawn().ok()?;
    writeln!(child.stdin.take()?, "#if !__has_include(<{name}>)\n#error\n#endif").ok()?;
    Some(child.wait().ok()?.success())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// It looks where bindgen does on the usual distributions.
fn has_clang() -> bool {
    let is_clang = |path: PathBuf| {
        path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"libclang"))
    };
    let roots = ["/usr/lib", "/usr/lib64", "/usr/local/lib"].map(PathBuf::from);
    let nested = roots.iter().flat_map(|root| entries(root)).map(|folder| folder.join("lib"));
    env::var_os("LIBCLANG_PATH").is_some()
        || nested.chain(roots.clone()).any(|it| entries(&it).any(is_clang))
}

impl Proof {
    fn holds(&self) -> bool {
        match self {
            Proof::Header(name) => has_header(name) == Some(true),
            Proof::Program(name) => env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|it| it.join(name).is_file()),
            Proof::Clang => has_clang(),
        }
    }
}

/// If a benchmark that `is_meant` lacks a package, the one command that installs what any lacks.
pub fn advice(is_meant: impl Fn(&str) -> bool) -> Option<String> {
    let missing: Vec<_> = NEEDS.iter().filter(|(.., proof)| !proof.holds()).collect();
    let mut names: Vec<&str> = missing.iter().map(|it| it.1).collect();
    names.sort_unstable();
    names.dedup();
    missing.iter().any(|it| is_meant(it.0)).then(|| format!("sudo apt install {}", names.join(" ")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_command_names_each_missing_package_once() {
        sdrad_fixtures::in_child(|| {
            // SAFETY: the child has one thread.
            unsafe { std::env::set_var("PATH", "/nonexistent") };
            let command = super::advice(|bench| bench == "https").unwrap();
            assert!(
                command.starts_with("sudo apt install dpkg-dev g++ ") && command.contains(" wrk ")
            );
            assert_eq!(command.matches("libssl-dev").count(), 1);
            assert_eq!(super::advice(|bench| bench == "calls"), None);
        })
        .assert_finished();
    }
}
