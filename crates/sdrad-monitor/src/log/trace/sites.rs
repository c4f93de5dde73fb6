//! Host: the call sites of domains' events and spans.
//!
//! `tracing` needs a site to live for ever, and a domain can make up any number. So equal sites are
//! kept once, within a budget for the process and a smaller one for each instance.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use sdrad_base::os::{ForkLock, Rank};
use sdrad_guest::logs::protocol::{self, MAX_FIELDS, Verdict};
use tracing::field::FieldSet;
use tracing::level_filters::LevelFilter;
use tracing::metadata::Kind;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, dispatcher};
use tracing_core::callsite::{self, Callsite, Identifier};

use crate::log::reader::{DOMAINS_TARGET, Reader, given};

/// In bytes. A site takes about 700.
const PROCESS_BUDGET: usize = 16 << 20;
const INSTANCE_BUDGET: usize = 2 << 20;
/// What a site, and each name of a field, takes apart from its text.
const SITE_SIZE: usize = 512;
const FIELD_SIZE: usize = 64;
/// In `Site::interest`: the subscriber has yet to be asked.
const UNKNOWN: usize = usize::MAX;

struct Sites {
    all: BTreeMap<&'static Description, &'static Site>,
    size: usize,
}

static SITES: ForkLock<Sites> =
    ForkLock::new(Rank::LogSites, Sites { all: BTreeMap::new(), size: 0 });
static EPOCH: AtomicU32 = AtomicU32::new(0);

/// Changes whenever the subscribers change their mind about a site.
#[inline(always)]
pub fn epoch() -> u32 {
    EPOCH.load(Acquire)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Description {
    level: Level,
    is_span: bool,
    pub name: String,
    pub target: String,
    module: String,
    file: String,
    line: Option<u32>,
    fields: Vec<String>,
}

impl Description {
    pub fn read(reader: &mut Reader<'_>) -> Option<Description> {
        Some(Description {
            level: protocol::level_of(reader.count()?)?,
            is_span: reader.number()? != 0,
            name: reader.text()?,
            target: reader.target()?,
            module: reader.text()?,
            file: reader.text()?,
            line: reader.line()?,
            fields: reader.texts(MAX_FIELDS)?,
        })
    }

    fn size(&self) -> usize {
        let texts = [&self.name, &self.target, &self.module, &self.file].into_iter();
        let length: usize = texts.chain(&self.fields).map(String::len).sum();
        SITE_SIZE + FIELD_SIZE * self.fields.len() + length
    }
}

pub struct Site {
    /// It refers to the site, and so is set just after that is made.
    metadata: OnceLock<Metadata<'static>>,
    /// A `Verdict`, or `UNKNOWN`.
    interest: AtomicUsize,
}

impl Site {
    /// `None` if the site is new and does not fit. `spent` is what the instance has added so far.
    pub fn find(description: &Description, spent: &AtomicUsize) -> Option<&'static Site> {
        Site::find_or_add(description, |total, size| {
            let fits =
                total + size <= PROCESS_BUDGET && spent.load(Relaxed) + size <= INSTANCE_BUDGET;
            spent.fetch_add(if fits { size } else { 0 }, Relaxed);
            fits
        })
    }

    /// The site for all of one level and kind that do not fit. Its only field is `message`.
    pub fn substitute(description: &Description) -> &'static Site {
        let description = Description {
            name: "domain".into(),
            target: DOMAINS_TARGET.into(),
            module: String::new(),
            file: String::new(),
            line: None,
            fields: vec!["message".into()],
            ..*description
        };
        Site::find_or_add(&description, |_, _| true).expect("it always fits")
    }

    fn find_or_add(
        description: &Description,
        fits: impl FnOnce(usize, usize) -> bool,
    ) -> Option<&'static Site> {
        let mut sites = SITES.lock();
        if let Some(site) = sites.all.get(description) {
            return Some(site);
        }
        fits(sites.size, description.size()).then_some(())?;
        sites.size += description.size();
        let kept: &Description = Box::leak(Box::new(description.clone()));
        let site: &Site =
            Box::leak(Box::new(Site { metadata: OnceLock::new(), interest: UNKNOWN.into() }));
        let names = kept.fields.iter().map(String::as_str).collect::<Vec<_>>().leak();
        let _ = site.metadata.set(Metadata::new(
            &kept.name,
            &kept.target,
            kept.level,
            given(&kept.file),
            kept.line,
            given(&kept.module),
            FieldSet::new(names, Identifier(site)),
            if kept.is_span { Kind::SPAN } else { Kind::EVENT },
        ));
        sites.all.insert(kept, site);
        drop(sites);
        callsite::register(site);
        Some(site)
    }

    pub fn metadata(&self) -> &Metadata<'static> {
        self.metadata.get().expect("it is set before the site is listed")
    }

    pub fn interest(&self) -> Verdict {
        Verdict::from_number(self.interest.load(Relaxed)).unwrap_or(Verdict::Sometimes)
    }

    /// The test that the macros of `tracing` make.
    pub fn is_enabled(&self) -> bool {
        *self.metadata().level() <= LevelFilter::current()
            && match self.interest() {
                Verdict::Sometimes => dispatcher::get_default(|it| it.enabled(self.metadata())),
                verdict => verdict == Verdict::Yes,
            }
    }
}

impl Callsite for Site {
    fn set_interest(&self, interest: Interest) {
        let verdict = match interest.is_sometimes() {
            true => Verdict::Sometimes,
            false => interest.is_always().into(),
        };
        let old = self.interest.swap(verdict as usize, Relaxed);
        if old != UNKNOWN && old != verdict as usize {
            EPOCH.fetch_add(1, Release);
            sdrad_guest::setup::note_change();
        }
    }

    fn metadata(&self) -> &Metadata<'_> {
        Site::metadata(self)
    }
}
