//! Host: finds the addresses that a function forms from its own.

/// Each instruction of the function `code`, which is at `address`, that completes such an address.
/// The second of each pair is that address.
///
/// `adrp` gives a page, and an `add`, a load or a store the rest. This follows the page in its register
/// until that may have changed, so it misses an address whose two halves lie far apart.
pub fn references(code: &[u8], address: u64) -> Vec<(u64, u64)> {
    let (mut pages, mut found) = ([None::<u64>; 32], Vec::new());
    for (bytes, at) in code.as_chunks().0.iter().zip((address..).step_by(4)) {
        let word = u32::from_le_bytes(*bytes);
        let field = |low: u32, bits: u32| (word >> low) as usize & ((1 << bits) - 1);
        let distance = i64::from(((field(5, 19) << 2 | field(29, 2)) as i32) << 11 >> 11);
        let (is_vector, size) = (field(26, 1) == 1, field(30, 2));
        let offset = match word {
            _ if word & 0xffc0_0000 == 0x9100_0000 => Some(field(10, 12)),
            _ if word & 0x3b00_0000 != 0x3900_0000 => None,
            _ if is_vector && field(23, 1) == 1 => Some(field(10, 12) << 4),
            _ => Some(field(10, 12) << size),
        };
        found.extend(pages[field(5, 5)].zip(offset).map(|(page, it)| (at, page + it as u64)));
        let is_store = word & 0x3bc0_0000 == 0x3900_0000;
        match word & 0x9f00_0000 {
            0x9000_0000 => {
                pages[field(0, 5)] = Some((at & !0xfff).wrapping_add_signed(distance << 12))
            }
            0x1000_0000 => {
                found.push((at, at.wrapping_add_signed(distance)));
                pages[field(0, 5)] = None;
            }
            // A branch, a call or a return.
            _ if word & 0x1c00_0000 == 0x1400_0000 && word >> 24 != 0xd5 => pages = [None; 32],
            _ if is_store => {}
            // A load of a pair sets two registers.
            _ if word & 0x3a40_0000 == 0x2840_0000 => {
                (pages[field(0, 5)], pages[field(10, 5)]) = (None, None)
            }
            _ => pages[field(0, 5)] = None,
        }
        pages[31] = None;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::references;

    fn of(words: &[u32]) -> Vec<(u64, u64)> {
        references(&words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>(), 0x1ff0)
    }

    const ADRP_X8_NEXT_PAGE: u32 = 0xb000_0008;
    const ADD_X0_X8_16: u32 = 0x9100_4100;
    const LDR_X8_X8_24: u32 = 0xf940_0d08;

    #[test]
    fn page_is_completed_by_an_add_or_a_load() {
        let found = of(&[ADRP_X8_NEXT_PAGE, ADD_X0_X8_16, LDR_X8_X8_24]);
        assert_eq!(found, [(0x1ff4, 0x2010), (0x1ff8, 0x2018)]);
    }

    #[test]
    fn page_is_forgotten_when_its_register_changes_or_at_a_call() {
        assert_eq!(of(&[ADRP_X8_NEXT_PAGE, LDR_X8_X8_24, ADD_X0_X8_16]).len(), 1);
        assert_eq!(of(&[ADRP_X8_NEXT_PAGE, 0x9400_0010, ADD_X0_X8_16]), []);
    }
}
