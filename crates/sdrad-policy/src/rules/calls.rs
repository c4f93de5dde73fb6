//! Host or domain: matches a system call against any number of rules in constant time.
//!
//! Rules that test the same bits of the same arguments share a shape, and differ only in the
//! values that they expect. One look-up in a hash table tries them all.

use std::collections::HashMap;
use std::ffi::{CString, c_long};

use super::pattern::{Pattern, Shape, Values};
use crate::Syscall;
use crate::flaw::Flaw;

const MAX_SHAPES: usize = 16;

#[derive(Debug)]
struct Group {
    shape: Shape,
    rules: HashMap<Values, Syscall>,
}

#[derive(Debug, Default)]
pub struct Calls(HashMap<c_long, Vec<Group>>);

impl Calls {
    pub fn add(&mut self, rule: &Syscall) -> Result<(), Flaw> {
        let Pattern { number, shape, values } = rule.pattern()?;
        let groups = self.0.entry(number).or_default();
        if let Some(group) = groups.iter_mut().find(|group| group.shape == shape) {
            group.rules.insert(values, rule.clone());
        } else if groups.len() < MAX_SHAPES {
            groups.push(Group { shape, rules: HashMap::from([(values, rule.clone())]) });
        } else {
            return Err(Flaw::new(
                format!("the rules for `{}` have more than {MAX_SHAPES} shapes", rule.name),
                "let them test the same arguments with the same masks and bounds; their values \
                 may differ without limit",
            ));
        }
        Ok(())
    }

    pub fn names(&self, number: c_long) -> bool {
        self.0.contains_key(&number)
    }

    pub fn allows_any(&self, call: &Syscall) -> bool {
        let Ok(Pattern { number, .. }) = call.pattern() else { return false };
        let any = Pattern::any(number).shape;
        self.0.get(&number).is_some_and(|groups| groups.iter().any(|group| group.shape == any))
    }

    /// A rule that allows the call.
    pub fn find(
        &self,
        number: c_long,
        args: &[usize; 6],
        texts: &[Option<CString>; 6],
    ) -> Option<&Syscall> {
        let groups = self.0.get(&number)?;
        groups.iter().find_map(|group| group.rules.get(&group.shape.values(args, texts)?))
    }
}
