//! Host: matches a system call against any number of rules in constant time.
//!
//! Rules that test the same bits of the same arguments share a shape, and differ only in the
//! values that they expect. One look-up in a hash table tries them all.

use std::collections::HashMap;
use std::ffi::{CString, c_long};

use super::Syscall;
use super::rule::Flaw;

const MOST_SHAPES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    masks: [u64; 6],
    bounds: [u64; 6],
    strings: [bool; 6],
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Values {
    bits: [u64; 6],
    texts: [Option<CString>; 6],
}

/// The tests of one rule. Each `require` tells whether some call can still pass them all.
pub struct Pattern {
    number: c_long,
    shape: Shape,
    values: Values,
}

impl Pattern {
    pub fn any(number: c_long) -> Pattern {
        let shape: Shape = Shape { masks: [0; 6], bounds: [u64::MAX; 6], strings: [false; 6] };
        Pattern { number, shape, values: Values::default() }
    }

    pub fn require_bits(&mut self, argument: usize, mask: u64, value: u64) -> bool {
        let clash: u64 = (self.values.bits[argument] ^ value) & self.shape.masks[argument] & mask;
        self.shape.masks[argument] |= mask;
        self.values.bits[argument] |= value;
        clash == 0 && value & !mask == 0 && self.is_within_bound(argument)
    }

    pub fn require_at_most(&mut self, argument: usize, most: u64) -> bool {
        self.shape.bounds[argument] = most.min(self.shape.bounds[argument]);
        self.is_within_bound(argument)
    }

    pub fn require_text(&mut self, argument: usize, text: &[u8]) -> bool {
        self.shape.strings[argument] = true;
        CString::new(text).is_ok_and(|text| self.values.texts[argument].replace(text).is_none())
    }

    fn is_within_bound(&self, argument: usize) -> bool {
        self.values.bits[argument] <= self.shape.bounds[argument]
    }
}

impl Shape {
    fn values(&self, args: &[usize; 6], texts: &[Option<CString>; 6]) -> Option<Values> {
        let mut values: Values = Values::default();
        for (index, &argument) in args.iter().enumerate() {
            if argument as u64 > self.bounds[index] {
                return None;
            }
            values.bits[index] = argument as u64 & self.masks[index];
            if self.strings[index] {
                values.texts[index] = Some(texts[index].clone()?);
            }
        }
        Some(values)
    }
}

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
        let groups: &mut Vec<Group> = self.0.entry(number).or_default();
        if let Some(group) = groups.iter_mut().find(|group| group.shape == shape) {
            group.rules.insert(values, rule.clone());
        } else if groups.len() < MOST_SHAPES {
            groups.push(Group { shape, rules: HashMap::from([(values, rule.clone())]) });
        } else {
            return Err(Flaw::new(
                format!("the rules for `{}` have more than {MOST_SHAPES} shapes", rule.name),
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
        let any: Shape = Pattern::any(number).shape;
        self.0.get(&number).is_some_and(|groups| groups.iter().any(|group| group.shape == any))
    }

    /// A rule that allows the call.
    pub fn find(
        &self,
        number: c_long,
        args: &[usize; 6],
        texts: &[Option<CString>; 6],
    ) -> Option<&Syscall> {
        let groups: &[Group] = self.0.get(&number)?;
        groups.iter().find_map(|group| group.rules.get(&group.shape.values(args, texts)?))
    }
}
