//! Host or domain: the tests of one rule for a system call, merged.

use std::ffi::{CString, c_long};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    masks: [u64; 6],
    bounds: [u64; 6],
    strings: [bool; 6],
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Values {
    bits: [u64; 6],
    texts: [Option<CString>; 6],
}

/// The tests of one rule. Each `require` tells whether some call can still pass them all.
pub struct Pattern {
    pub number: c_long,
    pub shape: Shape,
    pub values: Values,
}

impl Pattern {
    pub fn any(number: c_long) -> Pattern {
        let shape = Shape { masks: [0; 6], bounds: [u64::MAX; 6], strings: [false; 6] };
        Pattern { number, shape, values: Values::default() }
    }

    pub fn require_bits(&mut self, argument: usize, mask: u64, value: u64) -> bool {
        let clash = (self.values.bits[argument] ^ value) & self.shape.masks[argument] & mask;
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
    pub fn values(&self, args: &[usize; 6], texts: &[Option<CString>; 6]) -> Option<Values> {
        let mut values = Values::default();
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
