//! Host: a description of the vDSO that leaves out `getrandom`.
//!
//! That function keeps a generator's state in the caller's memory, which a reset would replay. So
//! a domain cannot map such state, and from 2.41 on glibc would ask for it again at every draw.

use std::ffi::CStr;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::OnceLock;

use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};

use super::{address_of, auxiliary, span};

const SHT_DYNSYM: usize = 11;
const STT_FUNC: u8 = 2;

/// A copy of the vDSO's file, for a loader to look symbols up in. None of its code runs.
pub struct VdsoWithoutRandom {
    bytes: Vec<u8>,
    /// The address of the real one.
    original: usize,
    /// Where the copy holds the address of each function.
    addresses: Vec<usize>,
}

impl VdsoWithoutRandom {
    /// `None` if the real one will do: it has no `getrandom`, or this glibc does not use it.
    pub fn get() -> Option<&'static VdsoWithoutRandom> {
        static COPY: OnceLock<Option<VdsoWithoutRandom>> = OnceLock::new();
        if COPY.get().is_none() {
            // Made outside the lock, which a `fork` could leave taken.
            let _ =
                COPY.set(glibc_version().filter(|it| *it >= (2, 41)).and_then(|_| Self::copy()));
        }
        COPY.get()?.as_ref()
    }

    fn copy() -> Option<VdsoWithoutRandom> {
        let original = Some(auxiliary(libc::AT_SYSINFO_EHDR)).filter(|it| *it != 0)?;
        let start = std::ptr::with_exposed_provenance::<u8>(original);
        // SAFETY: the kernel maps the whole file for good, and the file ends with its sections' table.
        let (file, sections): (&[u8], &[Elf64_Shdr]) = unsafe {
            let header = &*start.cast::<Elf64_Ehdr>();
            let table = start.add(header.e_shoff as usize).cast();
            let sections = std::slice::from_raw_parts(table, header.e_shnum.into());
            let length = address_of(sections) + size_of_val(sections) - original;
            (std::slice::from_raw_parts(start, length), sections)
        };
        let place =
            |it: &Elf64_Shdr| -> Range<usize> { span(it.sh_offset as usize, it.sh_size as usize) };
        let symbols = sections.iter().find(|it| it.sh_type as usize == SHT_DYNSYM)?;
        let names = file.get(place(sections.get(symbols.sh_link as usize)?))?;

        let (mut bytes, mut addresses) = (file.to_vec(), Vec::new());
        for symbol in place(symbols).step_by(size_of::<Elf64_Sym>()) {
            let name =
                bytes.get_mut(symbol + offset_of!(Elf64_Sym, st_name)..)?.first_chunk_mut()?;
            let text = names.get(u32::from_ne_bytes(*name) as usize..)?;
            if CStr::from_bytes_until_nul(text).ok()?.to_bytes().ends_with(b"getrandom") {
                *name = [0; 4];
            }
            if file.get(symbol + offset_of!(Elf64_Sym, st_info))? & 0xf == STT_FUNC {
                addresses.push(symbol + offset_of!(Elf64_Sym, st_value));
            }
        }
        (bytes != file).then_some(VdsoWithoutRandom { bytes, original, addresses })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The bytes that belong at `address`, with symbols that lead to the real functions.
    pub fn placed_at(&self, address: usize) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for &at in &self.addresses {
            if let Some(value) = bytes[at..].first_chunk_mut() {
                let real = usize::from_ne_bytes(*value).wrapping_add(self.original);
                *value = real.wrapping_sub(address).to_ne_bytes();
            }
        }
        bytes
    }
}

fn glibc_version() -> Option<(u32, u32)> {
    // SAFETY: glibc returns a literal.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) };
    let mut numbers = version.to_str().ok()?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
