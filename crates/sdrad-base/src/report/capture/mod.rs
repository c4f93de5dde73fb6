//! Host: the evidence of a crash. It is copied at once, and read only on demand.

#![cfg_attr(not(feature = "backtrace"), allow(dead_code, reason = "nothing reads DWARF"))]

mod cache;
mod code;
mod elf;
mod frames;
#[cfg(feature = "backtrace")]
mod lines;
mod sample;
mod source;
pub mod symbols;
mod tables;
mod unwind;

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::{Backtrace, Frame, Location};
use crate::arch::{DWARF_IP, DwarfRegisters};
use crate::os;
use crate::os::objects::Object;
use code::Code;
use unwind::Walk;

/// Libraries that crash on their caller's behalf, as in `abort` and `memcpy`.
const SYSTEM_LIBRARIES: [&str; 8] = [
    "libc.so",
    "libc-2.",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libunwind",
    "linux-vdso",
];

fn is_vdso(object: &Object) -> bool {
    object.range.start == os::auxiliary(libc::AT_SYSINFO_EHDR)
}

/// A stopped thread of an instance.
pub struct Capture {
    registers: DwarfRegisters,
    /// A copy of the stack, from `stack_address` up.
    stack: Vec<u8>,
    stack_address: usize,
    objects: Arc<Vec<Object>>,
    /// The object of the host's that the thread was running, if any.
    host_object: Option<Object>,
    time: SystemTime,
    location: OnceLock<Option<Location>>,
    backtrace: OnceLock<Backtrace>,
}

impl Capture {
    pub fn new(
        registers: DwarfRegisters,
        stack_address: usize,
        stack: Vec<u8>,
        objects: Arc<Vec<Object>>,
        host_object: Option<Object>,
    ) -> Box<Capture> {
        let (location, backtrace, time) = (OnceLock::new(), OnceLock::new(), SystemTime::now());
        Box::new(Capture {
            registers,
            stack,
            stack_address,
            objects,
            host_object,
            time,
            location,
            backtrace,
        })
    }

    /// What the stack held at `address`.
    fn word(&self, address: u64) -> Option<u64> {
        let offset = (address as usize).checked_sub(self.stack_address)?;
        self.stack.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn object_at(&self, address: usize) -> Option<&Object> {
        self.objects.iter().chain(&self.host_object).find(|object| object.range.contains(&address))
    }

    fn locate(&self, address: usize) -> Option<Location> {
        let object = self.object_at(address)?;
        Some(Location { object: object.path.clone(), offset: address - object.range.start })
    }

    pub fn location(&self) -> Option<&Location> {
        self.location.get_or_init(|| self.locate(self.registers[DWARF_IP])).as_ref()
    }

    pub fn backtrace(&self) -> &Backtrace {
        self.backtrace.get_or_init(|| Backtrace::of(self))
    }

    /// The gate and the vDSO are the host's code too, but every domain runs those.
    pub fn is_in_host_code(&self) -> bool {
        let ip = self.registers[DWARF_IP];
        let gate = sdrad_sys::gate_range();
        self.host_object.as_ref().is_some_and(|object| !is_vdso(object)) && !gate.contains(&ip)
    }

    /// Whether `address` is in a program or library that may be to blame.
    fn is_suspect(&self, address: usize) -> bool {
        let name = self.object_at(address).and_then(|object| object.path.file_name());
        name.map(|name| name.to_string_lossy())
            .is_some_and(|name| !SYSTEM_LIBRARIES.iter().any(|system| name.starts_with(system)))
    }

    /// Writes the lines of an error that say where it happened. Reads no DWARF.
    pub fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut code, ip) = (Code::new(self), self.registers[DWARF_IP]);
        let word = if self.location().is_some() { "in" } else { "at" };
        write!(f, "\n  {word} {}", Frame::brief(&mut code, ip))?;
        if !self.is_suspect(ip)
            && let Some(caller) = Walk::new(&mut code).find(|address| self.is_suspect(*address))
        {
            write!(f, "\n  called from {}", Frame::brief(&mut code, caller))?;
        }
        Ok(())
    }
}
