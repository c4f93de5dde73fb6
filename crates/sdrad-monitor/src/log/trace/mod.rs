//! Host: gives the user's `tracing` subscriber a domain's events and spans, and the runtime's own.

mod scope;
mod sites;
mod spans;
mod values;

use std::sync::Once;

use sdrad_base::Error;
use sdrad_guest::logs::protocol::{self, Operation, Verdict};
use tracing::level_filters::LevelFilter;
use tracing::span::Id;
use tracing::{Event, Span};

use super::reader::{Reader, Value};
use super::user;
pub use scope::Scope;
pub use sites::epoch;
use sites::{Description, Site};
pub use spans::{Entered, Spans};
use values::with_values;

pub fn rewind(error: &Error, rewinds: u64) {
    // The text may be a domain's, as that of a panic is.
    let text = || user::one_line(&error.headline().to_string());
    let _ =
        user::run(|| tracing::warn!(target: "sdrad", kind = ?error.kind(), rewinds, "{}", text()));
}

pub fn record_is_full() {
    let _ = user::run(|| {
        tracing::warn!(target: "sdrad", "a learning policy's record is full, so what it learns is incomplete");
    });
}

fn spans_are_full() {
    static SAID: Once = Once::new();
    let mut is_first = false;
    SAID.call_once(|| is_first = true);
    if is_first {
        tracing::warn!(target: "sdrad", "a domain's spans are too many, too large or too deep, so some are left out");
    }
}

#[inline(always)]
pub fn level() -> usize {
    protocol::number_of(LevelFilter::current())
}

/// Carries out an operation that begins with a site.
pub fn at_site(
    operation: Operation,
    reader: &mut Reader<'_>,
    spans: &Spans,
    entered: &Entered,
) -> Option<Verdict> {
    let description = Description::read(reader)?;
    let kept = Site::find(&description, &spans.sites_size);
    let site = kept.unwrap_or_else(|| Site::substitute(&description));
    if operation == Operation::Register {
        return Some(site.interest());
    }
    let is_wanted = site.is_enabled();
    if operation == Operation::WantsSite || !is_wanted {
        return Some(is_wanted.into());
    }
    let (metadata, parent) = (site.metadata(), reader.number()?);
    if metadata.is_span() != (operation == Operation::Open) {
        return None;
    }
    let id = if metadata.is_span() { reader.number()? } else { 0 };
    let (size, mut fields) = (reader.remaining(), reader.fields()?);
    if kept.is_none() {
        fields = vec![("message".into(), Value::Formatted(values::flatten(&description, &fields)))];
    }
    let (is_root, explicit) = (parent == protocol::ROOT, spans.get(parent));
    if metadata.is_event() {
        with_values(metadata, &fields, |values| match &explicit {
            Some(parent) => Event::child_of(parent.span(), metadata, values),
            None if is_root => Event::child_of(None::<Id>, metadata, values),
            None => Event::dispatch(metadata, values),
        });
        return Some(Verdict::Yes);
    }
    // The subscriber keeps a span's parent, so it must be the one that is counted here.
    let parent = explicit.or_else(|| entered.innermost().filter(|_| !is_root));
    let is_open = spans.open(id, size, parent.clone(), || {
        with_values(metadata, &fields, |values| match &parent {
            Some(parent) => Span::child_of(parent.span(), metadata, values),
            None if is_root => Span::new_root(metadata, values),
            None => Span::new(metadata, values),
        })
    });
    if !is_open {
        spans_are_full();
    }
    Some(is_open.into())
}

/// Carries out an operation that begins with a span's id.
pub fn on_span(
    operation: Operation,
    reader: &mut Reader<'_>,
    spans: &Spans,
    entered: &mut Entered,
) -> Option<Verdict> {
    let id = reader.number()?;
    if operation == Operation::Exit {
        entered.exit(id);
        return Some(Verdict::Yes);
    }
    // It may be disabled, or older than the snapshot.
    let Some(open) = spans.get(id) else { return Some(Verdict::No) };
    let mut fits = true;
    match operation {
        Operation::Enter => fits = entered.enter(id, open),
        Operation::Close => spans.close(id),
        _ if !open.grow(reader.remaining()) => fits = false,
        Operation::Follow => _ = open.span().follows_from(spans.get(reader.number()?)?.span()),
        _ => with_values(open.span().metadata()?, &reader.fields()?, |values| {
            open.span().record_all(values);
        }),
    }
    if !fits {
        spans_are_full();
    }
    Some(fits.into())
}
