//! Host: with no back end a policy can be built, read and written, but there is nothing to check it against.

use std::collections::BTreeSet;
use std::path::Path;

use sdrad_base::Error;

use crate::Syscall;
use crate::flaw::Flaw;
use crate::record::Record;
use crate::rule::Rule;
use crate::terms::Terms;

pub enum Rules {}

impl Rules {
    pub(crate) fn new(_: &Terms, _: Option<()>) -> Result<Rules, Error> {
        Err(Error::no_back_end("check a policy"))
    }

    pub(crate) fn target(&self, _: &Path) -> Option<&Path> {
        match *self {}
    }
}

/// No domain has run under the policy.
pub fn least_rules(_: &Record) -> BTreeSet<Rule> {
    BTreeSet::new()
}

impl Syscall {
    pub(crate) fn validate(&self) -> Result<(), Flaw> {
        Ok(())
    }

    pub(crate) fn takes_any_name(&self) -> bool {
        false
    }
}
