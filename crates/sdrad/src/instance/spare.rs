//! Host: clean instances that wait for their next domain.

use std::sync::Mutex;

use super::Instance;
use crate::builder::Settings;
use crate::os;

const MOST: usize = 64;

#[expect(clippy::vec_box, reason = "instances are large, and move in and out")]
pub static SPARE: Mutex<Vec<Box<Instance>>> = Mutex::new(Vec::new());

/// Takes the one used last, which is the likeliest to still have its key.
pub fn take(settings: &Settings) -> Option<Box<Instance>> {
    let mut spare = os::lock(&SPARE);
    let fits = |instance: &Instance| {
        instance.settings == settings.without_limits() && !instance.shared().is_orphaned()
    };
    let index: usize = spare.iter().rposition(|instance| fits(instance))?;
    Some(spare.remove(index))
}

pub fn give(instance: Box<Instance>) {
    let mut spare = os::lock(&SPARE);
    spare.push(instance);
    let oldest: Option<Box<Instance>> = (spare.len() > MOST).then(|| spare.remove(0));
    drop(spare);
    drop(oldest);
}
