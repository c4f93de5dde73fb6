//! Host: the files behind the addresses of one crash, each looked up once.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use super::Capture;
use super::source::Source;
use super::tables::Tables;

/// An object whose file is still the one that was mapped.
pub struct Module {
    /// The object's base address.
    pub base: usize,
    pub tables: Arc<Tables>,
    source: Source,
}

impl Module {
    pub fn offset(&self, address: usize) -> u64 {
        (address - self.base) as u64
    }

    /// The file that has its DWARF.
    pub fn debug_source(&self) -> &Source {
        self.tables.debug_file.as_ref().unwrap_or(&self.source)
    }
}

pub struct Code<'a> {
    pub capture: &'a Capture,
    /// Keyed by base address.
    modules: BTreeMap<usize, Option<Rc<Module>>>,
}

impl Code<'_> {
    pub fn new(capture: &Capture) -> Code<'_> {
        Code { capture, modules: BTreeMap::new() }
    }

    pub fn module(&mut self, address: usize) -> Option<Rc<Module>> {
        let object = self.capture.object_at(address)?;
        let load = || -> Option<Rc<Module>> {
            let source = Source::of(object, self.capture.time)?;
            Some(Rc::new(Module { base: object.range.start, tables: Tables::of(&source)?, source }))
        };
        self.modules.entry(object.range.start).or_insert_with(load).clone()
    }

    /// The name in the symbol table.
    pub fn function(&mut self, address: usize) -> Option<String> {
        let module = self.module(address)?;
        module.tables.symbols.name(module.offset(address))
    }
}
