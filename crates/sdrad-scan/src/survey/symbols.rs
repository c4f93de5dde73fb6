//! The symbol tables. They are hints, so a broken one counts as empty.

use std::cmp::Reverse;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use super::Source;
use super::dynamic::Dynamic;
use super::elf::{Elf, Section};
use super::input::LONGEST_STRING;

/// For each address, the innermost symbol that covers it: its name as the file has it, and
/// how far into it the address lies.
pub fn symbols(source: Source<'_>, addresses: &[u64]) -> Vec<Option<(String, u64)>> {
    let mut names: Vec<Option<(String, u64)>> = vec![None; addresses.len()];
    let Some(elf) = Elf::open(source).ok().filter(|_| !addresses.is_empty()) else {
        return names;
    };
    let mut all: Vec<Symbol> = read(&elf);
    all.retain(|symbol| !symbol.addresses.is_empty());
    all.sort_by_key(|it| (it.addresses.start, Reverse(it.addresses.end), it.global));
    let mut order: Vec<usize> = (0..addresses.len()).collect();
    order.sort_by_key(|&index| addresses[index]);

    let mut ahead = all.iter().peekable();
    let mut begun: Vec<&Symbol> = Vec::new();
    // Many addresses can share a long name, so the file's length does not bound their sum.
    let mut budget: usize = 1 << 28;
    for index in order {
        let address: u64 = addresses[index];
        begun.extend(std::iter::from_fn(|| ahead.next_if(|it| it.addresses.start <= address)));
        while begun.pop_if(|symbol| symbol.addresses.end <= address).is_some() {}
        names[index] = begun.last().filter(|_| budget > 0).and_then(|symbol| {
            let name: Option<Vec<u8>> = elf.input.string(&symbol.strings, symbol.name.into()).ok();
            budget = budget.saturating_sub(name.as_ref().map_or(LONGEST_STRING as usize, Vec::len));
            let name: Vec<u8> = name?;
            let name: String = String::from_utf8_lossy(&name).into_owned();
            (!name.is_empty()).then(|| (name, address - symbol.addresses.start))
        });
    }
    names
}

pub struct Symbol {
    /// Empty if it has no size.
    pub addresses: Range<u64>,
    pub kind: elf::SymbolType,
    global: bool,
    name: u32,
    strings: Range<u64>,
}

/// The functions, objects and labels that the file defines, in no order.
pub fn read(elf: &Elf<'_>) -> Vec<Symbol> {
    let sections: &[Section] = elf.sections();
    let mut symbols: Vec<Symbol> = Vec::new();
    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        if let Some(table) = sections.iter().find(|section| section.kind == kind)
            && let Some(strings) = sections.get(table.link as usize)
        {
            let count: u64 = table.size / size_of::<Sym64<LE>>() as u64;
            append(elf, table.offset, count, strings.offsets(), &mut symbols);
        }
    }
    if symbols.is_empty()
        && let Ok(dynamic) = Dynamic::read(elf)
        && let Some((offset, count)) = dynamic.symbols(elf)
        && let Some(strings) = dynamic.strings(elf)
    {
        append(elf, offset, count, strings, &mut symbols);
    }
    symbols
}

fn append(elf: &Elf<'_>, offset: u64, count: u64, strings: Range<u64>, to: &mut Vec<Symbol>) {
    let table: Vec<Sym64<LE>> = elf.input.table(offset, count, "symbols").unwrap_or_default();
    for entry in &table {
        let kind: elf::SymbolType = match entry.st_type() {
            elf::STT_GNU_IFUNC => elf::STT_FUNC,
            kind @ (elf::STT_FUNC | elf::STT_OBJECT | elf::STT_NOTYPE) => kind,
            _ => continue,
        };
        let section: u16 = entry.st_shndx.get(LE).0;
        // Undefined, or from the reserved indices on: absolute, common and so forth.
        if section == 0 || section >= 0xff00 {
            continue;
        }
        let base: u64 = match elf.sections().get(usize::from(section)) {
            _ if elf.kind != elf::ET_REL => 0,
            Some(section) if section.kind != elf::SHT_NOBITS => section.address,
            _ => continue,
        };
        let start: u64 = base.saturating_add(entry.st_value.get(LE));
        to.push(Symbol {
            addresses: start..start.saturating_add(entry.st_size.get(LE)),
            kind,
            global: entry.st_bind() != elf::STB_LOCAL,
            name: entry.st_name.get(LE),
            strings: strings.clone(),
        });
    }
}
