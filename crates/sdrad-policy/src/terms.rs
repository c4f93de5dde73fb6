//! Host or domain: a policy as plain data.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::record::Record;
use crate::rule::{Narrower, Rule};

/// A policy as its author gave it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub base: Base,
    pub rules: BTreeSet<Rule>,
    pub lent: Vec<Lent>,
    pub errno: Option<i32>,
}

impl Terms {
    pub fn to_narrower(&self) -> Narrower {
        let is_plain = self.lent.is_empty() && !matches!(self.base, Base::Learning(_));
        let (denies_all, rules) = (self.base == Base::DenyAll, self.rules.clone());
        Narrower { denies_all, rules, errno: self.errno, is_plain }
    }

    pub fn of(narrower: &Narrower) -> Terms {
        let base = if narrower.denies_all { Base::DenyAll } else { Base::Standard };
        Terms { base, rules: narrower.rules.clone(), lent: Vec::new(), errno: narrower.errno }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Base {
    #[default]
    Standard,
    DenyAll,
    Learning(Record),
}

/// The owner is only ever dropped, so no panic can show it half changed.
#[derive(Clone)]
pub struct Lent {
    pub number: i32,
    pub _owner: Arc<AssertUnwindSafe<Box<dyn Send + Sync>>>,
}

impl PartialEq for Lent {
    fn eq(&self, other: &Lent) -> bool {
        self.number == other.number
    }
}

impl Eq for Lent {}

impl fmt::Debug for Lent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
