//! Real programs give the same output as natively: by default, hardened, and under a learned policy.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::common::assert_has;
use crate::place::Place;

/// Runs `script` in the empty folder `work`.
#[track_caller]
fn same(place: &Place, script: &str) -> String {
    let script = format!("cd work; {script}");
    place.same_as_natively("rm -rf work; mkdir work", &["sh", "-ec", &script]).expect(0).stdout
}

#[test]
fn busybox() {
    let script = "busybox sh -ec 'mkdir -p a/b; seq 1000 | sort -r | gzip >a/b/list.gz; ln -s b a/c
        tar cf all.tar a; rm -r a; tar xf all.tar; find a | sort; zcat a/c/list.gz | awk \"{s+=\\$1} END {print s}\"'";
    assert_eq!(same(&Place::new(), script), "a\na/b\na/b/list.gz\na/c\n500500\n");
}

#[test]
fn make_with_a_compiler() {
    let place = Place::new();
    place.write(
        "main.c",
        "int clean(void); int main(void) { return __builtin_printf(\"%d\\n\", clean()) < 0; }",
    );
    place.write("Makefile", "VPATH = ..\nall: main; @./main\nmain: main.o clean.o\n");
    assert_eq!(same(&place, "make -s -j2 -f ../Makefile"), "1\n");
}

/// The emulated machines lack these programs.
mod slow_in_a_guest {
    use super::*;

    #[test]
    fn git() {
        let script = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
            git init -q -b main first; cd first; git config user.name Test; git config user.email test@localhost
            cp ../../clean.c .; git add .; git commit -qm One; echo >>clean.c; git commit -qam Two; git gc -q
            git clone -q --no-local . ../second; cd ../second; git fsck; git log --stat; git status -s";
        assert_has(&same(&Place::new(), script), "1 file changed");
    }

    #[test]
    fn sqlite3() {
        let script = "sqlite3 data.db 'pragma journal_mode = wal; create table t (n);
            insert into t select value from generate_series(1, 10000); vacuum; select sum(n) from t'";
        assert_eq!(same(&Place::new(), script), "wal\n50005000\n");
    }

    #[test]
    fn zip() {
        let script = "zip -qX all ../clean.c; zip -qX all ../target.c; zip -sf all; cksum all.zip";
        assert_has(&same(&Place::new(), script), "Total 2 entries");
    }

    #[test]
    fn manuals_first_example() {
        let place = Place::new();
        place.write("docs/page.md", "text");
        place.write("README.md", "text");
        let page = include_str!("../../../../docs/run.md");
        let lines = page.split("```").nth(1).unwrap().lines().skip(2).collect::<Vec<_>>();
        let script =
            lines.join("\n").replace("sdrad run", concat!(env!("CARGO_BIN_EXE_sdrad"), " run"));
        let outcome = place.native(&["sh", "-ec", &script]).expect(crate::place::KILLED);
        assert_has(&outcome.stdout, "updating: docs/page.md");
        assert_has(&outcome.stderr, &format!("`allow_lookup({:?})`", place.path("README.md")));
    }

    #[test]
    fn curl_on_loopback() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let script =
            format!("curl -sS -o page http://{}/; cat page", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
                stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nthe page").unwrap();
            }
        });
        assert_eq!(same(&Place::new(), &script), "the page");
    }

    /// Only `tests/run --ci` installs it.
    mod slow {
        use super::*;

        #[test]
        fn ffmpeg() {
            let script =
                "ffmpeg -v error -f lavfi -i testsrc=duration=1 -threads 2 -c:v ffv1 clip.mkv
                ffmpeg -v error -i clip.mkv -vf scale=64:48 -f framemd5 -";
            assert_eq!(
                same(&Place::new(), script).lines().filter(|it| it.starts_with("0,")).count(),
                25
            );
        }
    }
}
