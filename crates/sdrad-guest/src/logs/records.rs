//! Inside a domain: the logger for the `log` crate.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log::kv::{self, VisitSource, VisitValue};
use log::{LevelFilter, Log, Metadata, Record};
use sdrad_base::os;

use super::message::Message;
use super::protocol::{Operation, Tag, Verdict};
use crate::output;

const MAX_TARGETS: usize = 1024;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
/// What the host has said of each target, for each level.
static ANSWERS: Mutex<BTreeMap<String, [Option<Answer>; 5]>> = Mutex::new(BTreeMap::new());

/// A logger does not say when its filter changes. The reply to a record corrects a `Wanted`, and a
/// refusal holds only for one call and one second.
#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Wanted,
    Refused { call: usize, second: libc::time_t },
}

impl Answer {
    fn refused_now() -> Answer {
        // SAFETY: with null it writes nothing. It makes no system call, whatever the clock source.
        let second = unsafe { libc::time(std::ptr::null_mut()) };
        Answer::Refused { call: output::call_number(), second }
    }
}

/// It does nothing if the user's set-up has installed a logger.
pub fn install() {
    if log::set_logger(&Forwarder).is_ok() {
        IS_INSTALLED.store(true, Relaxed);
    }
}

pub fn set_level(level: usize) {
    if IS_INSTALLED.load(Relaxed) {
        log::set_max_level(LevelFilter::iter().nth(level).unwrap_or(LevelFilter::Trace));
        os::lock(&ANSWERS).clear();
    }
}

fn recall(metadata: &Metadata<'_>) -> Option<bool> {
    match os::lock(&ANSWERS).get(metadata.target())?[metadata.level() as usize - 1]? {
        Answer::Wanted => Some(true),
        refused => (refused == Answer::refused_now()).then_some(false),
    }
}

fn remember(metadata: &Metadata<'_>, is_wanted: bool) {
    let answer = if is_wanted { Answer::Wanted } else { Answer::refused_now() };
    let mut answers = os::lock(&ANSWERS);
    if answers.len() >= MAX_TARGETS {
        answers.clear();
    }
    answers.entry(metadata.target().into()).or_default()[metadata.level() as usize - 1] =
        Some(answer);
}

fn begin(operation: Operation, metadata: &Metadata<'_>) -> Message {
    let mut message = Message::new(operation);
    message.number(metadata.level() as u64).name(metadata.target());
    message
}

struct Forwarder;

impl Log for Forwarder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        recall(metadata).unwrap_or_else(|| {
            let is_wanted = begin(Operation::WantsRecord, metadata).ask() == Verdict::Yes;
            remember(metadata, is_wanted);
            is_wanted
        })
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mut message = begin(Operation::Record, record.metadata());
        message
            .name(record.module_path().unwrap_or_default())
            .name(record.file().unwrap_or_default())
            .number(record.line().unwrap_or(0).into())
            .text(record.args());
        let _ = record.key_values().visit(&mut message);
        if message.tell(super::note_filter) == Verdict::No {
            remember(record.metadata(), false);
        }
    }

    fn flush(&self) {
        Message::new(Operation::Flush).ask();
    }
}

impl<'a> VisitSource<'a> for Message {
    fn visit_pair(&mut self, key: kv::Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
        value.visit(Pair { message: self, name: key.as_str() })
    }
}

struct Pair<'a> {
    message: &'a mut Message,
    name: &'a str,
}

impl Pair<'_> {
    fn put(
        &mut self,
        tag: Tag,
        write: impl FnOnce(&mut Message) -> &mut Message,
    ) -> Result<(), kv::Error> {
        self.message.field(self.name, tag, write);
        Ok(())
    }
}

impl VisitValue<'_> for Pair<'_> {
    fn visit_any(&mut self, value: kv::Value<'_>) -> Result<(), kv::Error> {
        self.put(Tag::Formatted, |it| it.text(value))
    }

    fn visit_null(&mut self) -> Result<(), kv::Error> {
        self.put(Tag::Null, |it| it)
    }

    fn visit_u64(&mut self, value: u64) -> Result<(), kv::Error> {
        self.put(Tag::Unsigned, |it| it.number(value))
    }

    fn visit_i64(&mut self, value: i64) -> Result<(), kv::Error> {
        self.put(Tag::Signed, |it| it.number(value as u64))
    }

    fn visit_u128(&mut self, value: u128) -> Result<(), kv::Error> {
        self.put(Tag::WideUnsigned, |it| it.wide(value))
    }

    fn visit_i128(&mut self, value: i128) -> Result<(), kv::Error> {
        self.put(Tag::WideSigned, |it| it.wide(value as u128))
    }

    fn visit_f64(&mut self, value: f64) -> Result<(), kv::Error> {
        self.put(Tag::Float, |it| it.number(value.to_bits()))
    }

    fn visit_bool(&mut self, value: bool) -> Result<(), kv::Error> {
        self.put(Tag::Bool, |it| it.number(value.into()))
    }

    fn visit_str(&mut self, value: &str) -> Result<(), kv::Error> {
        self.put(Tag::Text, |it| it.text(value))
    }
}
