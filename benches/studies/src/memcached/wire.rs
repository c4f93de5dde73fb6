//! Host: the client's side of both protocols.

use super::workload::VALUE_SIZE;

/// Which one a client speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    /// Lines of words.
    Text,
    /// Packets with a header of 24 bytes.
    Binary,
}

/// A binary request.
pub fn packet(opcode: u8, extras: &[u8], key: &[u8], value: &[u8]) -> Vec<u8> {
    [&header(0x80, opcode, extras.len(), key.len(), value.len()), extras, key, value].concat()
}

/// A binary `set` which says that its body is shorter than its key, by `shortfall`.
pub fn negative_set(key: &[u8], shortfall: usize) -> Vec<u8> {
    let mut request = packet(1, &[0; 8], key, b"");
    let body = (key.len() - shortfall) as u32;
    request[8..12].copy_from_slice(&body.to_be_bytes());
    request
}

fn header(magic: u8, opcode: u8, extras: usize, key: usize, value: usize) -> [u8; 24] {
    let mut header: [u8; 24] = [0; 24];
    (header[0], header[1], header[4]) = (magic, opcode, extras as u8);
    header[2..4].copy_from_slice(&(key as u16).to_be_bytes());
    header[8..12].copy_from_slice(&((extras + key + value) as u32).to_be_bytes());
    header
}

fn append(output: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| output.extend_from_slice(part));
}

const _: () = assert!(VALUE_SIZE == 1024, "the text below spells it out");

impl Protocol {
    pub(crate) fn get(self, key: &[u8], output: &mut Vec<u8>) {
        match self {
            Protocol::Text => append(output, &[b"get ", key, b"\r\n"]),
            Protocol::Binary => append(output, &[&header(0x80, 0, 0, key.len(), 0), key]),
        }
    }

    pub(crate) fn set(self, key: &[u8], [head, tail]: [&[u8]; 2], output: &mut Vec<u8>) {
        match self {
            Protocol::Text => {
                append(output, &[b"set ", key, b" 0 0 1024\r\n", head, tail, b"\r\n"])
            }
            Protocol::Binary => {
                append(
                    output,
                    &[&header(0x80, 1, 8, key.len(), VALUE_SIZE), &[0; 8], key, head, tail],
                );
            }
        }
    }

    pub(crate) fn reply_size(self, key: &[u8], is_set: bool) -> usize {
        match (self, is_set) {
            (Protocol::Text, true) => b"STORED\r\n".len(),
            (Protocol::Text, false) => {
                b"VALUE  0 1024\r\n\r\nEND\r\n".len() + key.len() + VALUE_SIZE
            }
            (Protocol::Binary, true) => 24,
            (Protocol::Binary, false) => 28 + VALUE_SIZE,
        }
    }

    pub(crate) fn is_stored(self, reply: &[u8]) -> bool {
        match self {
            Protocol::Text => reply == b"STORED\r\n",
            Protocol::Binary => reply.starts_with(&header(0x81, 1, 0, 0, 0)[..16]),
        }
    }

    /// The value in a hit for `key`.
    pub(crate) fn value<'a>(self, key: &[u8], reply: &'a [u8]) -> Option<&'a [u8]> {
        match self {
            Protocol::Text => {
                let rest = reply.strip_prefix(b"VALUE ")?.strip_prefix(key)?;
                rest.strip_prefix(b" 0 1024\r\n")?.strip_suffix(b"\r\nEND\r\n")
            }
            Protocol::Binary => {
                let rest = reply.strip_prefix(&header(0x81, 0, 4, 0, VALUE_SIZE)[..16])?;
                rest.get(8..)?.strip_prefix(&[0; 4])
            }
        }
    }
}
