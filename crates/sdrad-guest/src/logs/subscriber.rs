//! Inside a domain: the subscriber for the `tracing` crate.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::error::Error;
use std::mem::ManuallyDrop;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::{fmt, iter};

use sdrad_base::os;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Event, Metadata, Subscriber, dispatcher};
use tracing_core::span::Current;

use super::message::Message;
use super::protocol::{self, MAX_FIELDS, MAX_SOURCES, Operation, Tag, Verdict};

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
static LEVEL: AtomicUsize = AtomicUsize::new(0);
/// It starts far from the ids of a subscriber in the host, one of which a closure may capture.
static NEXT_ID: AtomicU64 = AtomicU64::new(0x5d << 56);
/// The site of each open span, and the count of its handles.
static SPANS: Mutex<BTreeMap<u64, (&Metadata<'static>, usize)>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The spans that this thread is in. A destructor would be an exit handler, which makes the
    /// domain's end slower, so the memory is freed when the last span is left.
    static ENTERED: ManuallyDrop<RefCell<Vec<u64>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// It does nothing if the user's set-up has installed a subscriber.
pub fn install() {
    if dispatcher::get_default(|it| it.is::<NoSubscriber>())
        && tracing::subscriber::set_global_default(Forwarder).is_ok()
    {
        IS_INSTALLED.store(true, Relaxed);
    }
}

/// Also asks the host again about each site.
pub fn set_level(level: usize) {
    LEVEL.store(level, Relaxed);
    if IS_INSTALLED.load(Relaxed) {
        tracing_core::callsite::rebuild_interest_cache();
    }
}

fn level(site: &Metadata<'_>) -> usize {
    protocol::number_of((*site.level()).into())
}

fn about_site(operation: Operation, site: &Metadata<'_>) -> Message {
    let mut message = Message::new(operation);
    message
        .number(level(site) as u64)
        .number(site.is_span().into())
        .name(site.name())
        .name(site.target())
        .name(site.module_path().unwrap_or_default())
        .name(site.file().unwrap_or_default())
        .number(site.line().unwrap_or(0).into())
        .number(site.fields().len().min(MAX_FIELDS) as u64);
    for field in site.fields().iter().take(MAX_FIELDS) {
        message.name(field.name());
    }
    message
}

fn about_span(operation: Operation, span: &Id) -> Message {
    let mut message = Message::new(operation);
    message.number(span.into_u64());
    message
}

fn parent(explicit: Option<&Id>, is_root: bool) -> u64 {
    match explicit.map(Id::into_u64) {
        _ if is_root => protocol::ROOT,
        None | Some(protocol::ROOT) => protocol::CURRENT,
        Some(id) => id,
    }
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(protocol::level_of(LEVEL.load(Relaxed)).into())
    }

    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if level(site) > LEVEL.load(Relaxed) {
            return Interest::never();
        }
        match about_site(Operation::Register, site).ask() {
            Verdict::No => Interest::never(),
            Verdict::Sometimes => Interest::sometimes(),
            Verdict::Yes => Interest::always(),
        }
    }

    fn enabled(&self, site: &Metadata<'_>) -> bool {
        level(site) <= LEVEL.load(Relaxed)
            && about_site(Operation::WantsSite, site).ask() == Verdict::Yes
    }

    fn event(&self, event: &Event<'_>) {
        let mut message = about_site(Operation::Event, event.metadata());
        event.record(message.number(parent(event.parent(), event.is_root())));
        message.tell(super::note_filter);
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let id = NEXT_ID.fetch_add(1, Relaxed);
        let mut message = about_site(Operation::Open, span.metadata());
        span.record(message.number(parent(span.parent(), span.is_root())).number(id));
        message.ask();
        os::lock(&SPANS).insert(id, (span.metadata(), 1));
        Id::from_u64(id)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        let mut message = about_span(Operation::Amend, span);
        values.record(&mut message);
        message.ask();
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        about_span(Operation::Follow, span).number(follows.into_u64()).ask();
    }

    fn enter(&self, span: &Id) {
        ENTERED.with(|entered| entered.borrow_mut().push(span.into_u64()));
        about_span(Operation::Enter, span).ask();
    }

    fn exit(&self, span: &Id) {
        ENTERED.with(|entered| {
            let mut entered = entered.borrow_mut();
            if let Some(index) = entered.iter().rposition(|id| *id == span.into_u64()) {
                entered.remove(index);
            }
            if entered.is_empty() {
                entered.shrink_to_fit();
            }
        });
        about_span(Operation::Exit, span).ask();
    }

    fn current_span(&self) -> Current {
        let id = ENTERED.with(|entered| entered.borrow().last().copied());
        id.and_then(|id| Some(Current::new(Id::from_u64(id), os::lock(&SPANS).get(&id)?.0)))
            .unwrap_or_else(Current::none)
    }

    fn clone_span(&self, span: &Id) -> Id {
        os::lock(&SPANS).entry(span.into_u64()).and_modify(|(_, handles)| *handles += 1);
        span.clone()
    }

    fn try_close(&self, span: Id) -> bool {
        let mut spans = os::lock(&SPANS);
        let Some((_, handles)) = spans.get_mut(&span.into_u64()) else { return false };
        *handles -= 1;
        if *handles > 0 {
            return false;
        }
        spans.remove(&span.into_u64());
        drop(spans);
        about_span(Operation::Close, &span).ask();
        true
    }
}

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.field(field.name(), Tag::Formatted, |it| it.text(format_args!("{value:?}")));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.field(field.name(), Tag::Float, |it| it.number(value.to_bits()));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.field(field.name(), Tag::Signed, |it| it.number(value as u64));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.field(field.name(), Tag::Unsigned, |it| it.number(value));
    }

    fn record_i128(&mut self, field: &Field, value: i128) {
        self.field(field.name(), Tag::WideSigned, |it| it.wide(value as u128));
    }

    fn record_u128(&mut self, field: &Field, value: u128) {
        self.field(field.name(), Tag::WideUnsigned, |it| it.wide(value));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.field(field.name(), Tag::Bool, |it| it.number(value.into()));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.field(field.name(), Tag::Text, |it| it.text(value));
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.field(field.name(), Tag::Bytes, |it| it.bytes(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        let chain: Vec<_> =
            iter::successors(Some(value), |&it| it.source()).take(MAX_SOURCES).collect();
        self.field(field.name(), Tag::Error, |it| {
            chain.iter().fold(it.number(chain.len() as u64), |it, error| it.text(error))
        });
    }
}
