//! Host: keeps each lasting callback for as long as its object.

use sdrad_abi::protocol::Lasting;
use sdrad_base::Error;

use crate::instance::Instance;
use crate::sandbox::Sandbox;

impl Sandbox {
    /// `serial` is that of a live object.
    pub fn tie(&mut self, serial: u64, callback: Lasting) -> Result<(), Error> {
        let instance = self.runner()?.instance();
        instance.space().open()?;
        instance.callbacks.tie(serial, callback);
        Ok(())
    }

    /// Its instance, if that has any. An orphan's locks belong to threads of another process.
    #[inline]
    pub(super) fn with_callbacks(&self) -> Option<&Instance> {
        let instance = &**self.runner.as_ref()?.instance();
        (instance.callbacks.has_lasting() && !self.is_orphaned()).then_some(instance)
    }

    /// Drops those whose objects are stale.
    #[inline]
    pub(super) fn untie_callbacks(&self) {
        if let Some(instance) = self.with_callbacks() {
            instance.callbacks.untie(.., |serial| !self.objects.is_live(serial));
        }
    }
}
