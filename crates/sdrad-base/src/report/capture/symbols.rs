//! Host: function names from an ELF symbol table.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use sdrad_scan::elf::{Elf, StringTable, SymbolKind};

/// A short mangled name can stand for an enormous one.
const LONGEST_NAME: usize = 4096;

struct Function {
    start: u64,
    size: u64,
    name: u32,
}

#[derive(Default)]
pub struct Symbols {
    /// By address, with one name for each.
    functions: Vec<Function>,
    names: StringTable,
}

impl Symbols {
    pub fn read(elf: &Elf<'_>, section: &str) -> Option<Symbols> {
        let (symbols, names) = elf.symbol_table(section)?;
        let mut functions: Vec<Function> = (symbols.iter())
            .filter(|symbol| symbol.kind == SymbolKind::Function)
            .map(|symbol| Function {
                start: symbol.addresses.start,
                size: symbol.addresses.end - symbol.addresses.start,
                name: symbol.name,
            })
            .filter(|function| function.start != 0 && function.size != 0)
            .collect();
        // Of several aliases, prefer `free` to `__libc_free` and `free.localalias`.
        let oddness = |function: &Function| -> (usize, usize) {
            let name = names.get(function.name, 64).unwrap_or_default();
            (name.iter().take_while(|&&byte| byte == b'_').count(), name.len())
        };
        functions.sort_unstable_by(|a, b| {
            let (first, second) = ((a.start, Reverse(a.size)), (b.start, Reverse(b.size)));
            first.cmp(&second).then_with(|| oddness(a).cmp(&oddness(b)))
        });
        functions.dedup_by_key(|function| function.start);
        Some(Symbols { functions, names })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(self.functions.as_slice()) + self.names.size()
    }

    /// The function that covers `offset`. In a stripped file the nearest often does not.
    pub fn name(&self, offset: u64) -> Option<String> {
        let after = self.functions.partition_point(|function| function.start <= offset);
        let function = self.functions[..after].last()?;
        let name = self.names.get(function.name, LONGEST_NAME)?;
        let unversioned = name.split(|&byte| byte == b'@').next()?;
        (offset - function.start < function.size).then(|| demangle(unversioned))
    }
}

/// Text that refuses to grow beyond [`LONGEST_NAME`].
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_NAME { Err(fmt::Error) } else { Ok(()) }
    }
}

pub fn demangle(name: &[u8]) -> String {
    let name = printable(&String::from_utf8_lossy(&name[..name.len().min(LONGEST_NAME)]));
    let mut text = Bounded(String::new());
    // Rust's older scheme is valid C++ too, so Rust comes first.
    let written = match rustc_demangle::try_demangle(&name) {
        Ok(rust) => write!(text, "{rust:#}"),
        // Without the prefix, a C function named `f` would pass for the type `float`.
        #[cfg(feature = "backtrace")]
        Err(_) if name.starts_with("_Z") => cpp_demangle::Symbol::new(name.as_bytes())
            .map_err(|_| fmt::Error)
            .and_then(|cpp| cpp.structured_demangle(&mut text, &Default::default())),
        Err(_) => Err(fmt::Error),
    };
    written.map_or(name, |()| text.0)
}

/// Names come from files that a domain chose, and end up in logs.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

#[cfg(all(test, feature = "backtrace"))]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_demangled_by_language() {
        assert_eq!(demangle(b"f"), "f");
        assert_eq!(demangle(b"_ZN5shape4areaEi"), "shape::area(int)");
        assert_eq!(demangle(b"_ZN5shape4area17h0123456789abcdefE"), "shape::area");
        assert_eq!(demangle(b"_RNvCs1234_5shape4area"), "shape::area");
        assert_eq!(demangle(b"_Z\n"), "_Z\u{fffd}");
    }
}
