//! Host: what this CPU offers.

use std::arch::is_aarch64_feature_detected as has;

use sdrad_base::os;

use super::Feature;

/// Whether domains can run behind protection keys on such a CPU.
pub const HAS_GATE: bool = false;

pub fn features() -> Vec<Feature> {
    let extension = |is_there: bool| match is_there {
        true => Ok("available, and libraries that use it keep it in a domain".to_owned()),
        false => Ok("the CPU does not have it, and domains do not need it".to_owned()),
    };
    vec![
        ("pages", Ok(format!("{} KiB", os::page_size() >> 10))),
        ("signed pointers", extension(has!("paca"))),
        ("branch targets (BTI)", extension(has!("bti"))),
    ]
}
