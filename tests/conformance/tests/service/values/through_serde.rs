//! Values that cross through serde, honest and forged.

use super::*;

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(untagged)]
enum Loose {
    Address(IpAddr),
    Number(i64),
    List(Vec<Loose>),
    Nothing,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
enum Shape {
    Unit,
    One(Option<Option<()>>),
    Two(u128, i128),
    Named { letter: char, ratio: f32, text: CString },
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(tag = "kind")]
struct Document {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<Loose>,
    body: Option<Value>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[test]
fn serde_types_cross_unchanged() {
    let notes = || {
        vec![
            Loose::Address([1, 2, 3, 4].into()),
            Loose::List(vec![Loose::Number(-1)]),
            Loose::Nothing,
        ]
    };
    let rest = || BTreeMap::from([("kind".to_owned(), json!("Document"))]);
    all_cross! {
        Serde(json!({"a": [1, -2, 0.5, null, "x".repeat(5000)], "b": {"c": u64::MAX, "d": []}}));
        Serde([None, Some(None), Some(Some(()))].map(Shape::One));
        Serde((Shape::Unit, Shape::Two(u128::MAX, i128::MIN), Shape::Two(1, i128::MAX)));
        Serde(Shape::Named { letter: 'é', ratio: 0.1, text: c"text".into() });
        Serde(HashMap::from([((1, true), Some(2))]));
        Serde(Document { notes: notes(), body: Some(Value::Null), rest: rest() });
        Serde(Document { notes: Vec::new(), body: None, rest: rest() });
    }
}

#[test]
fn field_crosses_through_serde() {
    #[derive(Transfer, Clone, Debug, PartialEq)]
    struct Report<T> {
        pub size: usize,
        #[transfer(serde)]
        pub details: Vec<T>,
    }
    #[derive(Transfer, Clone, Debug, PartialEq)]
    enum Outcome {
        Parsed(#[transfer(serde)] Value, u8),
    }
    all_cross! {
        Report { size: 3, details: vec![Shape::Unit] };
        vec![Outcome::Parsed(json!({"a": null}), 1); 2];
    }
}

#[test]
fn hostile_serde_bytes_are_invalid() {
    #[derive(Serialize, Deserialize, Default)]
    #[serde(default)]
    struct Large {
        rows: [[u128; 32]; 32],
    }
    on_stack(256 << 10, || {
        let domain = &mut Domain::new();
        refused::<Serde<Value>>(domain, &serde_wire(u32::MAX, &[0]), "too deeply");
        refused::<Serde<Value>>(domain, &serde_wire(4096, &[0x9f; 5000]), "too deeply");
        refused::<Serde<Loose>>(domain, &serde_wire(9, &[0xc6; 5000]), "too deeply");
        refused::<Serde<Endless>>(domain, &serde_wire(0, &[1]), "too deeply");
        refused::<Serde<Value>>(domain, &serde_wire(0, &[1, 1]), "malformed");
        refused::<Serde<String>>(
            domain,
            &serde_wire(0, &[0x7b, 127, 0, 0, 0, 0, 0, 0, 0]),
            "malformed",
        );
        refused::<Serde<u8>>(domain, &serde_wire(0, &[0x20]), "`Deserialize` refuses");
        // Two bytes stand for 16 KiB.
        let empty = [&[0x9f][..], &[0xbf, 0xff].repeat(50_000), &[0xff]].concat();
        refused::<Serde<Vec<Box<Large>>>>(
            domain,
            &serde_wire(2, &empty),
            "larger than the domain's",
        );
        let nones = serde_wire(2, &[&[0x9f][..], &[0xf6].repeat(50_000), &[0xff]].concat());
        refused::<Serde<Vec<Box<Option<Large>>>>>(domain, &nones, "larger than the domain's");
    });
    // In a debug build, even a good value of 8 KiB is copied through some thirty frames.
    on_stack(512 << 10, || {
        let domain = &mut Domain::new();
        #[derive(Serialize, Deserialize)]
        #[serde(tag = "t")]
        #[expect(clippy::large_enum_variant)]
        enum Tagged {
            L { a: [[u64; 32]; 32] },
            N { n: Box<Tagged> },
        }
        for levels in [300, 1000] {
            let opened = b"\xbfataNan".repeat(levels as usize - 1);
            let wire = [opened, vec![0xbf], vec![0xff; levels as usize]].concat();
            refused::<Serde<Tagged>>(domain, &serde_wire(levels, &wire), "");
        }
    });
}

#[derive(Serialize, Deserialize)]
struct Endless(Option<Box<Endless>>);

#[derive(Serialize, Deserialize)]
#[serde(tag = "t")]
enum Packet {
    A { n: Endless },
}

/// serde takes the 1 for `Some`, again and again.
const ENDLESS_PACKET: &[u8] = b"\xbfataAan\x01\xff";

#[test]
fn forged_value_that_serde_buffers_cannot_overflow_the_stack() {
    let outside = in_child(|| _ = serde_json::from_str::<Packet>(r#"{"t": "A", "n": 1}"#));
    assert!(outside.stderr.contains("overflowed its stack"), "{outside:?}");
    let check = || {
        refused::<Serde<Packet>>(&mut Domain::new(), &serde_wire(1, ENDLESS_PACKET), "too deeply")
    };
    on_stack(256 << 10, check);
    inside(check);
}

#[test]
fn forged_values_that_serde_buffers_cannot_exhaust_the_memory() {
    #[derive(Serialize, Deserialize, Default)]
    #[serde(default)]
    struct Large {
        rows: [[u128; 32]; 32],
    }
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Rows {
        All(Vec<Box<Large>>),
    }
    // Two bytes stand for 16 KiB.
    let rows = |count| serde_wire(2, &[&[0x9f][..], &[0xbf, 0xff].repeat(count), &[0xff]].concat());
    let domain = &mut Domain::builder().stack_size(256 << 10).build().unwrap();
    refused::<Serde<Rows>>(domain, &rows(50_000), "larger than the domain's");
    #[derive(Serialize, Deserialize)]
    struct Row {
        #[serde(skip)]
        _large: Box<Large>,
    }
    refused::<Serde<Vec<Row>>>(domain, &rows(50_000), "larger than the domain's");
    let many = [500_usize.to_ne_bytes().to_vec(), rows(100).repeat(500)].concat();
    refused::<Vec<Serde<Rows>>>(domain, &many, "larger than the domain's");
}

#[test]
fn forged_value_that_serde_buffers_cannot_take_for_ever() {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Twice {
        Left(Vec<Twice>),
        Right(Vec<Twice>),
    }
    // Each level tries both variants on all that lies below it.
    let nested = [vec![0x9f; 60], vec![1], vec![0xff; 60]].concat();
    refused::<Serde<Twice>>(&mut Domain::new(), &serde_wire(60, &nested), "takes too long");
}

#[test]
fn rehearsed_values_cross_in_callbacks_of_any_thread_and_from_any_domain() {
    let mut domain = Domain::builder().host_access(sdrad::HostAccess::None).build().unwrap();
    let state = domain.create(|| ()).unwrap();
    let length =
        domain.register(&state, |Serde(list): Serde<Value>| list.to_string().len()).unwrap();
    let ask = move || length.call(Serde(json!([1, 2])));
    assert_eq!(
        domain.call(move || (ask(), std::thread::spawn(ask).join().unwrap())).unwrap(),
        (5, 5)
    );
    let from_child = || Domain::new().call(|| Serde(json!({"a": 1}))).unwrap();
    assert_eq!(domain.call(from_child).unwrap().0, json!({"a": 1}));
}

#[test]
fn rehearsed_value_leaves_a_private_domain_and_its_child_with_keys() {
    let from_child = || Domain::new().call(|| Serde(json!([7]))).unwrap();
    assert_eq!(keyed().private(true).build().unwrap().call(from_child).unwrap().0, json!([7]));
}

mod slow {
    use super::*;

    #[test]
    fn small_graph_of_shared_nodes_cannot_fill_the_senders_memory() {
        #[expect(clippy::rc_clone_in_vec_init)]
        let graph = || vec![Rc::new(vec![Rc::<str>::from("x".repeat(2000)); 1000]); 1000];
        for (ballast, reason) in [(0, "larger than the domain's"), (1 << 30, "over 1 GiB")] {
            let call = || {
                (std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(ballast))), graph())
            };
            let error = Domain::new().call(call).unwrap_err();
            assert!(error.kind() == InvalidValue && error.to_string().contains(reason), "{error}");
        }
    }
}

#[test]
fn deep_serde_values_cross() {
    on_stack(2 << 20, || {
        let mut domain = Domain::new();
        let arrays = |levels| (0..levels).fold(Value::Null, |below, _| Value::Array(vec![below]));
        let Serde(value) = domain.call(|| Serde(arrays(4000))).unwrap();
        assert_eq!(std::iter::successors(Some(&value), |it| it.get(0)).count(), 4001);
        assert_eq!(domain.call(|| Serde(arrays(5000))).err().unwrap().kind(), InvalidValue);
        let loose = || (0..400).fold(Loose::Nothing, |below, _| Loose::List(vec![below]));
        assert!(domain.call(|| Serde(loose())).unwrap().0 == loose());
    });
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Cached(u32, #[serde(skip)] u32);

#[test]
fn write_back_that_could_reset_a_skipped_field_is_refused_before_the_call() {
    #[derive(Transfer)]
    struct Holder(#[transfer(serde)] pub Cached);
    #[sdrad::isolate]
    fn raise(holder: &mut Holder) {
        holder.0.0 += 1;
    }
    let domain = &mut Domain::new();
    let calls = domain.create(|| 0_u32).unwrap();
    let (mut nested, mut holder) = (vec![Some(Serde(Cached(1, 2)))], Holder(Cached(1, 2)));
    let errors = [
        domain.call_using((&calls, &mut nested), |(calls, _)| *calls += 1).unwrap_err(),
        domain.call_mut(&mut holder, |it| it.0.0 += 1).unwrap_err(),
        raise(&mut holder).unwrap_err(),
    ];
    for error in errors {
        assert!(error.kind() == InvalidValue && !error.was_reset(), "{error}");
        assert!(error.to_string().contains("`WholeSerde`"), "{error}");
    }
    assert_eq!((nested, holder.0), (vec![Some(Serde(Cached(1, 2)))], Cached(1, 2)));
    assert_eq!(domain.call_using(&calls, |calls| *calls).unwrap(), 0);
}

#[test]
fn serde_value_that_is_only_read_crosses_beside_a_write_back() {
    let (value, mut before, mut after) = (Serde(Cached(1, 2)), 0, 0);
    let copy = |(before, it, after): (&mut u32, &Serde<Cached>, &mut u32)| {
        (*before, *after) = (it.0.0, it.0.0 + 1);
    };
    Domain::new().call_using((&mut before, &value, &mut after), copy).unwrap();
    assert_eq!((before, after, value.0), (1, 2, Cached(1, 2)));
}

#[test]
fn value_that_is_declared_whole_is_written_back() {
    #[derive(Transfer)]
    struct Holder<T>(#[transfer(serde(whole))] pub Vec<T>);
    let (mut value, mut holder) = (WholeSerde(json!([1])), Holder(vec![json!(null)]));
    let swap = |(value, holder): (&mut WholeSerde<Value>, &mut Holder<Value>)| {
        std::mem::swap(&mut value.0, &mut holder.0[0]);
    };
    Domain::new().call_using((&mut value, &mut holder), swap).unwrap();
    assert_eq!((value.0, holder.0), (json!(null), vec![json!([1])]));
}
