use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use sdrad::ErrorKind::{InvalidValue, Panic, Stale};
use sdrad::{Serde, Transfer};

use crate::{as_usual, kind};

#[derive(Clone, Debug, PartialEq, Transfer)]
enum Tree {
    Leaf(PathBuf),
    Branch(Vec<Tree>),
}

#[test]
fn results_are_copies() {
    as_usual(|domain| {
        let tree = (0..100).fold(Tree::Leaf("é".into()), |it, _| Tree::Branch(vec![it]));
        assert_eq!(domain.call(|| tree.clone()).unwrap(), tree);
        let map = BTreeMap::from([(1, vec![7_u64; 100_000]), (2, vec![])]);
        assert_eq!(domain.call_with(&map, |map| map.clone()).unwrap(), map);
        let pair = || {
            let one = Rc::new(7);
            (one.clone(), one)
        };
        let (one, other) = domain.call(pair).unwrap();
        assert!(one == other && !Rc::ptr_eq(&one, &other));
        let error = domain.call(|| io::Error::other(std::fmt::Error)).unwrap();
        assert!(!error.get_ref().unwrap().is::<std::fmt::Error>());
    });
}

#[test]
fn value_that_is_too_deep_is_refused() {
    as_usual(|domain| {
        let deep = || (0..9000).fold(Tree::Branch(vec![]), |it, _| Tree::Branch(vec![it]));
        let outcome = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(16 << 20);
            thread.spawn_scoped(scope, || kind(domain.call(deep))).unwrap().join().unwrap()
        });
        assert_eq!(outcome, InvalidValue);
    });
}

#[test]
fn serde_values_of_any_shape_cross() {
    as_usual(|domain| {
        let value = serde_json::json!({ "list": vec![[1, 2]; 2000], "none": null });
        let Serde(back) = domain.call_with(&Serde(value.clone()), |it| it.clone()).unwrap();
        assert_eq!(back, value);
    });
}

#[test]
fn write_back_is_all_or_nothing() {
    as_usual(|domain| {
        let (mut text, mut count) = (String::from("a"), 0);
        domain
            .call_using((&mut text, &mut count), |(text, count)| {
                text.push('b');
                *count = 1;
            })
            .unwrap();
        let failed = domain.call_using((&mut text, &mut count), |(text, count)| {
            text.push('c');
            *count = 2;
            assert!(text.is_empty(), "too late");
        });
        assert_eq!((kind(failed), &*text, count), (Panic, "ab", 1));
    });
}

#[test]
fn function_pointer_comes_back_only_if_it_went_in() {
    extern "C" fn seven() -> c_int {
        7
    }
    as_usual(|domain| {
        let mut hook = Some(seven as extern "C" fn() -> c_int);
        assert_eq!(domain.call_mut(&mut hook, |hook| hook.unwrap()()).unwrap(), 7);
        assert_eq!(hook.unwrap()(), 7);
        assert_eq!(kind(domain.call(|| Some(seven as extern "C" fn() -> c_int))), InvalidValue);
    });
}

#[test]
fn buffers_and_outputs_hold_what_was_written() {
    as_usual(|domain| {
        let mut buffer = domain.buffer(10_000).unwrap();
        assert_eq!(buffer.as_mut_ptr() as usize % 4096, 0);
        domain.view_mut(&mut buffer).unwrap()[0] = 6;
        domain.call_into(&mut buffer, |bytes| bytes[9999] = bytes[0] + bytes[1] + 1).unwrap();
        domain.reset().unwrap();
        assert_eq!(domain.view(&buffer).unwrap()[9999], 7);
        assert_eq!(kind(crate::direct().view(&buffer)), Stale);
        assert_eq!(kind(domain.buffer(usize::MAX)), sdrad::ErrorKind::ResourceLimit);

        let made = domain.create(|| (0..100_000).map(|it| it as u8).collect::<Vec<_>>()).unwrap();
        let output = domain.take_over(made).unwrap();
        assert!(output.iter().copied().eq((0..100_000).map(|it| it as u8)));
    });
}

#[test]
fn pointers_are_read_and_checked() {
    as_usual(|domain| {
        let text = domain.create(|| CString::from(c"kept")).unwrap();
        let start = domain.call_on(&text, |text| text.as_ptr()).unwrap();
        assert_eq!(&*domain.read_c_str(start).unwrap(), c"kept");
        assert_eq!(domain.read_slice(start.cast::<u8>(), 2).unwrap(), b"ke");
        assert_eq!(kind(domain.read_c_str(std::ptr::null())), InvalidValue);
        assert_eq!(kind(domain.read(std::ptr::null::<u8>())), InvalidValue);
        assert_eq!(kind(domain.read(start.cast::<bool>())), InvalidValue);
    });
}

#[test]
fn errno_is_that_of_the_last_call() {
    as_usual(|domain| {
        let errno = domain.call(|| std::fs::remove_dir("/no/such").unwrap_err().raw_os_error());
        std::fs::create_dir(".").unwrap_err();
        assert_eq!(Some(domain.errno()), errno.unwrap());
    });
}
