//! Host: takes the place of this folder on a CPU that has no gate.

use sdrad_base::Error;

use crate::machine;
use crate::seam::Platform;

pub fn platform() -> Result<&'static dyn Platform, Error> {
    Err(machine::no_keys("sdrad has no gate for this CPU"))
}
