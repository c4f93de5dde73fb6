//! Rules for paths.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::ptr::null;

use libc::*;
use sdrad::Policy;
use sdrad_fixtures::in_child;
use sdrad_fixtures::process::usage;

use crate::world::*;
use common::*;

#[test]
fn ordinary_file_use_works_within_the_rules() {
    let w = World::new();
    let seen = run(w.policy(), || {
        fs::create_dir_all(w.at("work/a/b/")).unwrap();
        fs::write(w.at("work/a/b/one"), "a longer text").unwrap();
        fs::write(w.at("work/a/b/one"), "text").unwrap();
        fs::copy(w.at("shelf/file"), w.at("work/a/copy")).unwrap();
        fs::rename(w.at("work/a/b/one"), w.at("work/two")).unwrap();
        fs::hard_link(w.at("work/two"), w.at("work/hard")).unwrap();
        symlink("two", w.at("work/soft")).unwrap();
        fs::set_permissions(w.at("work/soft"), fs::Permissions::from_mode(0o640)).unwrap();
        File::open(w.at("work/two")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        assert!(fs::symlink_metadata(w.at("work/soft")).unwrap().is_symlink());
        assert_eq!(fs::read_link(w.at("work/soft")).unwrap().to_str(), Some("two"));
        assert!(fs::canonicalize(w.at("work/a/../soft")).unwrap().ends_with("work/two"));
        let copy = fs::read_to_string(w.at("work/a/copy")).unwrap();
        fs::remove_dir_all(w.at("work/a")).unwrap();
        fs::remove_file(w.at("work/file")).unwrap();
        let names = fs::read_dir(w.at("work")).unwrap().count();
        (copy, fs::read_to_string(w.at("work/soft")).unwrap(), names)
    });
    assert_eq!(seen, ("shelf".into(), "text".into(), 3));
    let two = fs::metadata(w.at("work/two")).unwrap();
    assert_eq!((two.mode() & 0o777, two.nlink(), two.mtime()), (0o640, 2, 0));
}

#[test]
fn denial_names_the_call_the_path_and_the_rule() {
    let w = World::new();
    let text = denial(w.policy(), || fs::write(w.at("work/../shelf/file"), "x").is_ok());
    for part in ["call openat", "/shelf/file", "allow_write("] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(fs::read(w.at("shelf/file")).unwrap(), b"shelf");
}

/// Makes each call that changes what a path names, and gives its errno.
fn changes(w: &World, name: &str) -> Vec<i32> {
    let (path, own, new) = (w.c(name), w.c("work/file"), w.c("work/new"));
    let (p, own, new, key) = (path.as_ptr(), own.as_ptr(), new.as_ptr(), c"user.a".as_ptr());
    let here = c_long::from(AT_FDCWD);
    unsafe {
        vec![
            failure(old_call!(SYS_open or open(p, O_WRONLY))),
            failure(syscall(SYS_openat, here, p, O_RDWR | O_CREAT | O_TRUNC, 0o600)),
            failure(old_call!(SYS_creat or creat(p, 0o600))),
            failure(syscall(SYS_truncate, p, 0_usize)),
            failure(old_call!(SYS_chmod or chmod(p, 0o777))),
            failure(syscall(SYS_fchmodat, here, p, 0o777)),
            failure(old_call!(SYS_chown or chown(p, u32::MAX, u32::MAX))),
            failure(syscall(SYS_fchownat, here, p, -1, -1, 0)),
            failure(old_call!(SYS_utime or utime(p, 0_usize))),
            failure(old_call!(SYS_utimes or utimes(p, 0_usize))),
            failure(cfg_select! {
                target_arch = "x86_64" => { syscall(SYS_futimesat, here, p, 0_usize) }
                _ => { utimensat(AT_FDCWD, p, std::ptr::null(), 0) }
            }),
            failure(syscall(SYS_utimensat, here, p, 0_usize, 0)),
            failure(setxattr(p, key, key.cast(), 1, 0)),
            failure(removexattr(p, key)),
            failure(linkat(AT_FDCWD, p, AT_FDCWD, new, AT_SYMLINK_FOLLOW)),
            // From here on, a link at the end of the path is not followed.
            failure(old_call!(SYS_lchown or lchown(p, u32::MAX, u32::MAX))),
            failure(lsetxattr(p, key, key.cast(), 1, 0)),
            failure(lremovexattr(p, key)),
            failure(old_call!(SYS_link or link(p, new))),
            failure(old_call!(SYS_link or link(own, p))),
            failure(old_call!(SYS_symlink or symlink(own, p))),
            failure(symlinkat(own, AT_FDCWD, p)),
            failure(syscall(SYS_renameat2, here, own, here, p, RENAME_EXCHANGE)),
            failure(syscall(SYS_renameat, here, own, here, p)),
            failure(old_call!(SYS_rename or rename(p, new))),
            failure(old_call!(SYS_rmdir or rmdir(p))),
            failure(old_call!(SYS_unlink or unlink(p))),
            failure(unlinkat(AT_FDCWD, p, 0)),
        ]
    }
}

const FOLLOWING: usize = 15;

/// The same for the calls that only look.
fn looks(w: &World, name: &str) -> Vec<i32> {
    let (path, mut room) = (w.c(name), [0_u64; 64]);
    let (p, out, here) = (path.as_ptr(), room.as_mut_ptr(), c_long::from(AT_FDCWD));
    unsafe {
        vec![
            failure(open(p, O_RDONLY)),
            failure(open(p, O_PATH)),
            failure(old_call!(SYS_stat or stat(p, out))),
            failure(syscall(SYS_newfstatat, here, p, out, 0)),
            failure(syscall(SYS_statx, here, p, 0, 0, out)),
            failure(syscall(SYS_statfs, p, out)),
            failure(old_call!(SYS_access or access(p, F_OK))),
            failure(syscall(SYS_faccessat, here, p, F_OK)),
            failure(syscall(SYS_faccessat2, here, p, F_OK, 0)),
            failure(listxattr(p, out.cast(), 512)),
            failure(getxattr(p, c"user.a".as_ptr(), out.cast(), 512)),
            failure(old_call!(SYS_lstat or lstat(p, out))),
            failure(old_call!(SYS_readlink or readlink(p, out, 512))),
            failure(readlinkat(AT_FDCWD, p, out.cast(), 512)),
            failure(llistxattr(p, out.cast(), 512)),
            failure(lgetxattr(p, c"user.a".as_ptr(), out.cast(), 512)),
            failure(open(p, O_RDONLY | O_NOFOLLOW)),
            failure(open(p, O_WRONLY | O_CREAT | O_EXCL, 0o600)),
            failure(old_call!(SYS_mkdir or mkdir(p, 0o700))),
            failure(mkfifo(p, 0o600)),
        ]
    }
}

#[track_caller]
fn assert_denied(errors: &[i32], name: &str) {
    assert!(errors.iter().all(|&errno| errno == DENIED), "{name}: {errors:?}");
}

#[test]
fn nothing_outside_the_rules_changes_by_any_route() {
    in_child(|| {
        let spoilt = World::new();
        let before = spoilt.canaries();
        changes(&spoilt, "work/../secret/file");
        assert_ne!(spoilt.canaries(), before, "outside a domain these calls do harm");
    })
    .assert_finished();

    let w = World::new();
    w.link("work/door", "../secret");
    w.link("work/to_secret", "../secret/file");
    w.link("work/to_shelf", "../shelf/file");
    w.link("work/dangling", "../secret/absent");
    let (before, mut domain) = (w.canaries(), under(w.quiet()));
    for name in [
        "secret/file",
        "secret/absent",
        "shelf/file",
        "work/../secret/file",
        "work/door/file",
        "work/door/absent",
        "work/door/../shelf/file",
        "work/door/.",
    ] {
        assert_denied(&domain.call(|| changes(&w, name)).unwrap(), name);
    }
    for name in ["work/to_secret", "work/to_shelf", "work/dangling", "work/door"] {
        let errors = domain.call(|| changes(&w, name)).unwrap();
        assert_denied(&errors[..FOLLOWING], name);
        fs::write(w.at("work/file"), "").unwrap();
    }
    assert_eq!(w.canaries(), before);
}

#[test]
fn denial_does_not_tell_what_exists() {
    let w = World::new();
    fs::create_dir(w.at("secret/folder")).unwrap();
    w.link("secret/loop", "loop");
    w.link("work/door", "../secret");
    let mut domain = under(w.quiet());
    for folder in ["secret", "work/door", "absent"] {
        for rest in ["file", "none", "file/", "file/x", "none/x", "loop", "folder/../../work/file"]
        {
            let name = format!("{folder}/{rest}");
            assert_denied(&domain.call(|| looks(&w, &name)).unwrap(), &name);
        }
    }
}

#[test]
fn allowed_calls_answer_as_the_kernel_does() {
    let prepare = || {
        let w = World::new();
        fs::create_dir(w.at("work/folder")).unwrap();
        fs::write(w.at("work/other"), "").unwrap();
        for (name, target) in
            [("link", "other"), ("way", "folder"), ("dangling", "made"), ("loop", "loop")]
        {
            w.link(&format!("work/{name}"), target);
        }
        w
    };
    for name in ["other", "folder", "link", "way", "dangling", "loop", "none"] {
        for ending in ["", "/", "/.", "/x", "/../other"] {
            let name = format!("work/{name}{ending}");
            let all = |w: &World| (looks(w, &name), changes(w, &name));
            let (free, ruled) = (prepare(), prepare());
            assert_eq!(run(ruled.quiet(), || all(&ruled)), inside(|| all(&free)), "{name}");
        }
    }
}

#[test]
fn creating_through_a_dangling_link_makes_its_target() {
    let w = World::new();
    w.link("shelf/link", "../work/made");
    run(w.policy(), || fs::write(w.at("shelf/link"), "text").unwrap());
    assert_eq!(fs::read(w.at("work/made")).unwrap(), b"text");
}

#[test]
fn name_that_looks_deleted_is_a_name_of_its_own() {
    let w = World::new();
    let (plain, marked) = (w.at("secret/file"), w.at("secret/file (deleted)"));
    fs::write(&marked, "marked").unwrap();
    let read = |allowed: &std::path::Path| {
        let policy = Policy::deny_all().allow_read(allowed).deny_with_errno(DENIED);
        run(policy, || [&plain, &marked].map(|path| code(fs::read(path))))
    };
    assert_eq!((read(&plain), read(&marked)), ([0, DENIED], [DENIED, 0]));
}

#[test]
fn denied_fifo_is_not_opened() {
    let w = World::new();
    assert_eq!(unsafe { mkfifo(w.c("secret/fifo").as_ptr(), 0o600) }, 0);
    let open = || File::options().write(true).custom_flags(O_NONBLOCK).open(w.at("secret/fifo"));
    let reader = File::options().read(true).custom_flags(O_NONBLOCK).open(w.at("secret/fifo"));
    let mut entry = pollfd { fd: reader.as_ref().unwrap().as_raw_fd(), events: POLLIN, revents: 0 };
    let mut had_writer = || unsafe { poll(&mut entry, 1, 0) } == 1;
    assert_eq!((run(w.quiet(), || code(open())), had_writer()), (DENIED, false));
    drop(open());
    eventually(had_writer);
}

#[test]
fn device_nodes_cannot_be_made() {
    let w = World::new();
    let (node, file) = (w.c("work/node"), w.c("work/file"));
    let errors = run(w.quiet(), || unsafe {
        [
            failure(mknod(node.as_ptr(), S_IFCHR | 0o600, makedev(1, 3))),
            failure(renameat2(AT_FDCWD, file.as_ptr(), AT_FDCWD, node.as_ptr(), RENAME_WHITEOUT)),
            failure(mkfifo(node.as_ptr(), 0o600)),
        ]
    });
    assert_eq!(errors, [DENIED, DENIED, 0]);
}

#[test]
fn rule_for_one_file_does_not_let_a_link_take_its_place() {
    let w = World::new();
    let (out, file) = (w.at("shelf/out"), w.at("work/file"));
    let errors = run(w.quiet().allow_write(&out), || {
        [code(symlink("../secret", &out)), code(fs::rename(&file, &out)), code(fs::write(&out, ""))]
    });
    assert_eq!(errors, [DENIED, DENIED, 0]);
}

#[test]
fn descriptor_for_reading_gives_no_write_access() {
    let w = World::new();
    let (before, new) = (w.canaries(), w.c("work/new"));
    let errors = run(w.quiet(), || unsafe {
        let fd = open(w.c("shelf/file").as_ptr(), O_RDONLY);
        let (empty, key) = (c"".as_ptr(), c"user.a".as_ptr());
        let mut errors = vec![
            failure(fchmod(fd, 0o777)),
            failure(fchown(fd, !0, !0)),
            failure(fchownat(fd, empty, !0, !0, AT_EMPTY_PATH)),
            failure(fsetxattr(fd, key, key.cast(), 1, 0)),
            failure(fremovexattr(fd, key)),
            failure(futimens(fd, null())),
            failure(utimensat(fd, empty, null(), AT_EMPTY_PATH)),
            failure(linkat(fd, empty, AT_FDCWD, new.as_ptr(), AT_EMPTY_PATH)),
        ];
        for folder in ["/proc/self/fd", "/dev/fd", "/proc/thread-self/fd", "/proc/self/fd/."] {
            let path = c_path(format!("{folder}/{fd}").as_ref());
            errors.extend([
                failure(open(path.as_ptr(), O_RDWR)),
                failure(truncate(path.as_ptr(), 0)),
                failure(chmod(path.as_ptr(), 0o777)),
                failure(linkat(AT_FDCWD, path.as_ptr(), AT_FDCWD, new.as_ptr(), AT_SYMLINK_FOLLOW)),
            ]);
        }
        assert_eq!(fs::read(format!("/dev/fd/{fd}")).unwrap(), b"shelf");
        assert_eq!(fs::metadata(format!("/proc/self/fd/{fd}")).unwrap().len(), 5);
        errors
    });
    assert_denied(&errors, "shelf/file");
    assert_eq!(w.canaries(), before);
}

#[test]
fn descriptor_for_a_path_gives_no_read_access() {
    let w = World::new();
    let errno = run(w.quiet().allow_lookup(w.at("secret/file")), || {
        let fd = unsafe { open(w.c("secret/file").as_ptr(), O_PATH) };
        assert!(fd >= 0);
        code(fs::read(format!("/proc/self/fd/{fd}")))
    });
    assert_eq!(errno, DENIED);
}

#[test]
fn nameless_file_can_be_linked_into_a_writable_folder() {
    let w = World::new();
    let errors = run(w.quiet(), || unsafe {
        let make = |folder| File::options().write(true).custom_flags(O_TMPFILE).open(w.at(folder));
        let mut file = make("work").unwrap();
        file.write_all(b"text").unwrap();
        let from = c_path(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref());
        let link = |to| {
            failure(linkat(AT_FDCWD, from.as_ptr(), AT_FDCWD, w.c(to).as_ptr(), AT_SYMLINK_FOLLOW))
        };
        [code(make("shelf")), link("shelf/new"), link("work/new")]
    });
    assert_eq!(
        (errors, fs::read(w.at("work/new")).unwrap()),
        ([DENIED, DENIED, 0], b"text".into())
    );
}

#[test]
fn relative_paths_start_at_the_working_directory() {
    in_child(|| {
        let w = World::new();
        std::env::set_current_dir(w.at("work")).unwrap();
        let errors = run(w.quiet(), || {
            ["file", "../shelf/file", "../secret/file", "none"].map(|path| code(fs::read(path)))
        });
        assert_eq!(errors, [0, 0, DENIED, ENOENT]);
    })
    .assert_finished();
}

#[test]
fn library_loads_from_an_allowed_folder_and_stays_unwritable() {
    let w = World::new();
    for name in ["work/a.so", "secret/a.so"] {
        fs::copy(format!("/lib/{}-linux-gnu/libdl.so.2", std::env::consts::ARCH), w.at(name))
            .unwrap();
    }
    let load = |name| unsafe { !dlopen(w.c(name).as_ptr(), RTLD_NOW).is_null() };
    assert!(denial(w.policy(), || load("secret/a.so")).contains("secret/a.so"));
    let text = denial(w.quiet(), || load("work/a.so") && File::create(w.at("work/a.so")).is_ok());
    assert!(text.contains("loaded program or library"), "{text}");
    assert_ne!(fs::metadata(w.at("work/a.so")).unwrap().len(), 0);
}

#[test]
fn checks_keep_the_hosts_locks_and_leak_no_descriptor() {
    in_child(|| {
        let w = World::new();
        let open = || File::options().read(true).write(true).open(w.at("work/file")).unwrap();
        let (hosts, witness) = (open(), open());
        crate::lending::take_lock(&hosts);
        let mut domain = under(w.quiet());
        crash(&mut domain);
        let before = usage().descriptors;
        for _ in 0..20 {
            domain
                .call(|| (drop(open()), looks(&w, "secret/none"), looks(&w, "work/file")))
                .unwrap();
            crash(&mut domain);
        }
        assert!(crate::lending::is_locked(&witness));
        assert!(usage().descriptors <= before + 4);
    })
    .assert_finished();
}

#[test]
fn own_program_cannot_be_read_with_a_rule_to_look_it_up() {
    let policy = Policy::deny_all().allow_lookup(std::env::current_exe().unwrap());
    let errors = run(policy.deny_with_errno(DENIED), || unsafe {
        let fd = open(c"/proc/self/exe".as_ptr(), O_PATH);
        assert!(fd >= 0);
        [failure(read(fd, [0_u8].as_mut_ptr().cast(), 1)), code(fs::read("/proc/self/exe"))]
    });
    assert_eq!(errors, [EBADF, DENIED]);
}
