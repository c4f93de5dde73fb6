//! What a domain logs reaches the host's logger. That is one for the process, so this is a program
//! of its own, and its tests take turns.

use std::fmt::{Debug, Write};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::thread;

use common::{fails_in, inside, keyed};
use log::kv;
use sdrad::{Domain, ErrorKind, HostAccess};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber, info_span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() != "muted"
    }

    fn log(&self, record: &log::Record) {
        assert_ne!(record.target(), "panics");
        let size = record.key_values().get(kv::Key::from("size")).and_then(|it| it.to_u64());
        let line = format!("{} {} {} {size:?}", record.level(), record.target(), record.args());
        LINES.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_event(&self, event: &Event, context: Context<S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|it| it.from_root());
        let mut line: String = spans.map(|it| format!("{}/", it.name())).collect();
        write!(line, "{} {}", event.metadata().level(), event.metadata().target()).unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap()
        });
        LINES.lock().unwrap().push(line);
    }
}

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static INSTALLED: Once = Once::new();
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    INSTALLED.call_once(|| {
        // A domain from before the logger is left as a spare.
        inside(|| log::error!("nobody listens"));
        log::set_logger(&Recorder).unwrap();
        let filter = Targets::new().with_default(Level::INFO).with_target("muted", Level::ERROR);
        let subscriber = tracing_subscriber::registry().with(filter).with(Recorder);
        tracing::subscriber::set_global_default(subscriber).unwrap();
    });
    log::set_max_level(log::LevelFilter::Info);
    lines();
    turn
}

/// Takes what has been logged, but for the runtime's own events.
fn lines() -> Vec<String> {
    let all = std::mem::take(&mut *LINES.lock().unwrap());
    all.into_iter().filter(|it| !it.contains("WARN sdrad ")).collect()
}

fn say() {
    log::warn!(target: "lib", size = 7; "record {}", 1);
    info_span!("inner").in_scope(|| tracing::error!(target: "lib", size = 7, name = "a", "event"));
}

const SAID: [&str; 2] =
    ["WARN lib record 1 Some(7)", r#"outer/inner/ERROR lib message=event size=7 name="a""#];

#[test]
fn logs_are_those_of_a_direct_call_from_any_thread_and_before_a_crash() {
    let (_turn, _span) = (turn(), info_span!("outer").entered());
    say();
    assert_eq!(lines(), SAID);
    for access in [HostAccess::ReadOnly, HostAccess::None] {
        let domain = &mut Domain::builder().host_access(access).build().unwrap();
        for _ in 0..2 {
            domain.call(say).unwrap();
            domain.call(|| thread::spawn(say).join().unwrap()).unwrap();
            domain.call(|| inside(say)).unwrap();
            fails_in::<()>(domain, ErrorKind::Abort, || {
                say();
                let _open = info_span!("left open").entered();
                std::process::abort()
            });
            say();
            assert_eq!(lines(), SAID.repeat(6));
        }
    }
}

#[test]
fn thread_that_outlasts_its_call_logs_in_the_span_of_the_present_one() {
    let (_turn, mut domain) = (turn(), Domain::new());
    let pool = info_span!("first")
        .in_scope(|| domain.create(|| rayon::ThreadPoolBuilder::new().build().unwrap()).unwrap());
    info_span!("outer").in_scope(|| domain.call_on(&pool, |pool| pool.install(say)).unwrap());
    assert_eq!(lines(), SAID);
}

#[test]
fn disabled_event_costs_no_crossing_and_a_new_level_is_followed() {
    let (_turn, mut domain) = (turn(), Domain::new());
    let chatter = |rounds: u32| {
        for _ in 0..rounds {
            log::debug!(target: "lib", "detail");
            log::info!(target: "muted", "detail");
            tracing::debug!("detail");
            tracing::info!(target: "muted", "detail");
        }
    };
    domain.call(|| chatter(1)).unwrap();
    let before = domain.stats().system_calls;
    domain.call(|| chatter(10_000)).unwrap();
    // The logger is asked about a muted target once in each call and second.
    assert!(domain.stats().system_calls - before < 100);
    assert_eq!(lines(), [""; 0]);
    log::set_max_level(log::LevelFilter::Debug);
    domain.call(|| chatter(1)).unwrap();
    assert_eq!(lines(), ["DEBUG lib detail None"]);
}

#[test]
fn text_cannot_forge_a_line_or_the_runtimes_target() {
    let _turn = turn();
    let forge = || {
        log::error!(target: "sdrad", "a\nERROR b\r\x1b[2J");
        tracing::error!(target: "x\ny", { "k\n" = %"v\u{2028}" }, "m\n");
    };
    forge();
    assert!(lines().iter().all(|it| it.contains('\n')));
    inside(forge);
    let expected = [
        r"ERROR sdrad::domain a\nERROR b\r\u{1b}[2J None",
        r"ERROR x\ny message=m\n k\n=v\u{2028}",
    ];
    assert_eq!(lines(), expected);
}

#[test]
fn long_text_is_cut_and_a_loggers_panic_fails_only_the_call() {
    let (_turn, mut domain) = (turn(), Domain::new());
    domain.call(|| log::error!("{}", "é".repeat(1 << 20))).unwrap();
    assert!(matches!(&lines()[..], [line] if line.len() < 40_000 && line.contains("é[...]")));
    let error = fails_in(&mut domain, ErrorKind::Panic, || log::error!(target: "panics", ""));
    assert!(error.to_string().contains("the host's logger panicked"), "{error}");
}

#[test]
fn forwarding_can_be_turned_off_and_a_child_cannot_turn_it_on() {
    let _turn = turn();
    let mut quiet = Domain::builder().forward_logs(false).build().unwrap();
    quiet.call(say).unwrap();
    quiet.call(|| Domain::builder().forward_logs(true).build()?.call(say)).unwrap().unwrap();
    assert_eq!(lines(), [""; 0]);
}

#[test]
fn private_domain_forwards_only_if_asked_with_keys() {
    let (_turn, _span) = (turn(), info_span!("outer").entered());
    keyed().private(true).build().unwrap().call(say).unwrap();
    inside(|| Domain::builder().private(true).build()?.call(say)).unwrap();
    assert_eq!(lines(), [""; 0]);
    keyed().private(true).forward_logs(true).build().unwrap().call(say).unwrap();
    assert_eq!(lines(), SAID);
}

#[test]
fn prints() {
    let _turn = turn();
    let print = |place: &str| (println!("<out {place}>"), eprintln!("<err {place}>"));
    inside(|| {
        print("caller");
        thread::spawn(move || print("thread")).join().unwrap();
    });
    assert!(std::env::var_os("PRINTS_FAILS").is_none());
}

#[test]
fn println_obeys_the_harnesss_capture() {
    let run = |flags: &[&str], fails: bool| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "prints"]).args(flags).env_remove("RUST_TEST_NOCAPTURE");
        let output = command.envs(fails.then_some(("PRINTS_FAILS", "1"))).output().unwrap();
        assert_eq!(output.status.success(), !fails);
        let count = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            text.matches("<out ").count() + text.matches("<err ").count()
        };
        [count(&output.stdout), count(&output.stderr)]
    };
    assert_eq!(run(&[], false), [0, 0]);
    assert_eq!(run(&[], true), [4, 0]);
    assert_eq!(run(&["--nocapture"], false), [2, 2]);
}
