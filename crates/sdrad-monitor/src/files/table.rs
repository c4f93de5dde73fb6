//! Host: the table from a domain's descriptor numbers to the process's descriptors.

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Arc;

use sdrad_base::os;
use sdrad_base::{Error, ErrorKind, kept};

use crate::budget;
use crate::files::duplicates::Duplicates;
use crate::files::{Description, Descriptor, Streams};

const STREAMS: Range<RawFd> = 0..3;

#[derive(Clone)]
pub struct Slot {
    pub descriptor: Arc<Descriptor>,
    pub closes_on_exec: bool,
}

#[derive(Clone, Default)]
pub struct Descriptors {
    /// It is dropped first.
    pub duplicates: Duplicates,
    /// What differs from the start, when it has only the host's streams and loans. `None` hides one.
    changed: BTreeMap<RawFd, Option<Slot>>,
    lent: BTreeMap<RawFd, Arc<Descriptor>>,
    /// What constructors have left open, with each offset. They can open files only to read.
    kept: Vec<(RawFd, Slot, i64)>,
    /// How many it has opened or duplicated, and not closed.
    count: usize,
    pub limit: Option<usize>,
    /// Whether the kernel may use and change the platform's own table, which must then have all.
    pub is_mirrored: bool,
}

impl Descriptors {
    pub fn get(&self, number: RawFd) -> Option<Slot> {
        self.changed.get(&number).cloned().unwrap_or_else(|| self.at_start(number))
    }

    fn at_start(&self, number: RawFd) -> Option<Slot> {
        let is_stream = STREAMS.contains(&number);
        let stream = || Description { stream: true, ..Description::default() };
        let lent = self.lent.get(&number).cloned();
        let descriptor = lent.or_else(|| is_stream.then(|| Descriptor::of_host(number, stream())));
        descriptor.map(|descriptor| Slot { descriptor, closes_on_exec: !is_stream })
    }

    fn is_given(&self, number: RawFd) -> bool {
        STREAMS.contains(&number) || self.lent.contains_key(&number)
    }

    fn is_free(&self, number: RawFd) -> bool {
        self.changed.get(&number).map_or_else(|| !self.is_given(number), Option::is_none)
    }

    /// The lowest free one of `numbers`.
    pub fn first_free(&self, mut numbers: Range<RawFd>) -> Option<RawFd> {
        numbers.find(|number| self.is_free(*number))
    }

    /// Which of `numbers` a new descriptor gets. A standard stream that the domain has closed comes
    /// first, and then the `real` number, as in a direct call. So a number of the host's that a
    /// closure has captured by mistake gives `EBADF`, and not some file of the domain's.
    pub fn choose(&self, real: RawFd, numbers: Range<RawFd>) -> Option<RawFd> {
        self.first_free(numbers.start..numbers.end.min(STREAMS.end))
            .or_else(|| self.first_free(real.max(numbers.start)..numbers.end))
            .or_else(|| self.first_free(numbers))
    }

    /// Puts a new descriptor at `number`, if the limit and the budget allow. Returns what was there.
    pub fn insert(&mut self, number: RawFd, slot: Slot) -> Result<Option<Slot>, Error> {
        let real = slot.descriptor.number();
        let opened = |number: RawFd| self.changed.get(&number).and_then(Slot::opened);
        if opened(real).is_some_and(|it| it.number() == real) {
            return Err(kept::closed_by_host("a file that the domain had open"));
        }
        let others = self.count - usize::from(opened(number).is_some());
        budget::admit_descriptor(others, real)?;
        if let Some(limit) = self.limit.filter(|&limit| others >= limit) {
            let what = format!("domain opened more than {limit} descriptors");
            return Err(
                Error::new(ErrorKind::ResourceLimit, what).help("see `Builder::descriptor_limit`")
            );
        }
        self.count = others + 1;
        self.duplicates.remove(number);
        Ok(self.changed.insert(number, Some(slot)).flatten())
    }

    /// Returns `false` if `number` is not open.
    pub fn set_close_on_exec(&mut self, number: RawFd, closes_on_exec: bool) -> bool {
        let slot = self.get(number).map(|slot| Slot { closes_on_exec, ..slot });
        slot.map(|slot| self.changed.insert(number, Some(slot))).is_some()
    }

    pub fn remove(&mut self, number: RawFd) -> Option<Slot> {
        let slot = self.get(number)?;
        self.duplicates.remove(number);
        let old = match self.is_given(number) {
            true => self.changed.insert(number, None),
            false => self.changed.remove(&number),
        };
        self.count -= usize::from(old.as_ref().and_then(Slot::opened).is_some());
        Some(slot)
    }

    /// The numbers that are open, in order.
    pub fn numbers(&self) -> Vec<RawFd> {
        let known = STREAMS.chain(self.lent.keys().chain(self.changed.keys()).copied());
        let mut numbers: Vec<RawFd> = known.filter(|number| !self.is_free(*number)).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }

    /// One more than the highest number that the domain may use.
    pub fn end(&self) -> usize {
        let highest = [self.changed.keys().next_back(), self.lent.keys().next_back()];
        highest.into_iter().flatten().copied().fold(2, RawFd::max) as usize + 1
    }

    /// Replaces the host's descriptors that the domain may use besides 0 to 2, and its streams.
    pub fn lend(&mut self, numbers: &[RawFd], streams: &Streams) {
        self.duplicates.clear();
        self.lent = numbers.iter().map(|&number| (number, Descriptor::borrow(number))).collect();
        self.lent
            .extend((1..).zip(&streams.0).filter_map(|(number, it)| Some((number, it.clone()?))));
    }

    pub fn has_running_timer(&self) -> bool {
        let mut slots = self.numbers().into_iter().filter_map(|number| self.get(number));
        slots.any(|it| os::is_running_timer(it.descriptor.number()))
    }

    pub fn is_captured(&self) -> bool {
        self.lent.values().any(|it| it.description.capture.is_some())
    }

    /// Gives the domain `loan` as `number`, unless it has been given that number already.
    pub fn add_loan(&mut self, number: RawFd, loan: &Arc<Descriptor>) -> Result<(), Error> {
        // A captured or discarded stream has the number of the host's, and is another file.
        let is_stand_in = self.lent.get(&number).is_some_and(|it| {
            it.description.stream && it.number() != number && !Arc::ptr_eq(it, loan)
        });
        if self.is_given(number) && !is_stand_in {
            return Ok(());
        }
        if is_stand_in || !self.is_free(number) {
            let what =
                format!("cannot lend descriptor {number}, since the domain has one of that number");
            return Err(
                Error::new(ErrorKind::Busy, what).help("lend a duplicate, or reset the domain")
            );
        }
        self.lent.insert(number, Arc::clone(loan));
        Ok(())
    }

    pub fn end_loan(&mut self, number: RawFd, loan: &Descriptor) {
        let is_loan = |it: &Descriptor| Arc::ptr_eq(&it.description, &loan.description);
        for number in self.numbers() {
            if self.get(number).is_some_and(|slot| is_loan(&slot.descriptor)) {
                self.remove(number);
            }
        }
        if self.lent.get(&number).is_some_and(|it| is_loan(it)) {
            self.lent.remove(&number);
            if self.changed.get(&number).is_some_and(Option::is_none) {
                self.changed.remove(&number);
            }
        }
    }

    /// Whether a reset would close, open or move any.
    pub fn has_changed(&self) -> bool {
        let is_same = |(number, kept, offset): &(RawFd, Slot, i64)| {
            let is_there = |slot: Slot| Arc::ptr_eq(&slot.descriptor, &kept.descriptor);
            self.get(*number).is_some_and(is_there)
                && os::offset(kept.descriptor.number()) == Ok(*offset)
        };
        self.changed.len() != self.kept.len() || !self.kept.iter().all(is_same)
    }

    /// Makes the files that are open at the end of a boot outlast each reset.
    pub fn keep_open_files(&mut self) {
        let keep = |(number, slot): (&RawFd, &Option<Slot>)| {
            Some((*number, slot.clone()?, os::offset(Slot::opened(slot)?.number()).ok()?))
        };
        self.kept = self.changed.iter().filter_map(keep).collect();
    }

    pub fn forget_kept_files(&mut self) {
        self.kept.clear();
    }

    /// Goes back to the host's streams and loans, and the files of the boot.
    pub fn clear(&mut self) {
        self.is_mirrored = false;
        if self.changed.is_empty() && self.kept.is_empty() {
            return;
        }
        self.duplicates.clear();
        let others =
            self.changed.values().filter_map(Slot::opened).filter(|open| {
                open.description.file.is_none() && !open.is_hosts() && open.is_intact()
            });
        others.for_each(|open| os::stop_lingering(open.number()));
        self.kept.retain(|(_, Slot { descriptor, .. }, offset)| {
            descriptor
                .file()
                .is_some_and(|mut file| file.seek(SeekFrom::Start(*offset as u64)).is_ok())
        });
        self.changed =
            self.kept.iter().map(|(number, slot, _)| (*number, Some(slot.clone()))).collect();
        self.count = self.kept.len();
    }
}

impl Slot {
    /// The descriptor, if the domain has opened or duplicated it.
    fn opened(slot: &Option<Slot>) -> Option<&Descriptor> {
        slot.as_ref().map(|it| &*it.descriptor).filter(|it| !it.is_given())
    }
}
