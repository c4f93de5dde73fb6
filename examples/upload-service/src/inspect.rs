//! Inside a domain: counts the elements of each XML file in an archive. It is ordinary code over
//! two safe wrapper crates.

use std::error::Error;
use std::io::{Read, Seek};

use compress_tools::{ArchiveContents, ArchiveIterator};
use libxml::parser::{Parser, ParserOptions};
use libxml::tree::Node;
use serde::{Deserialize, Serialize};

/// What the service says of one file.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    name: String,
    root: String,
    elements: usize,
}

/// Reads `upload` as it arrives, and holds one file at a time.
///
/// # Errors
/// If it is no archive, or one of its XML files is malformed.
pub fn inspect(upload: impl Read + Seek) -> Result<Vec<Summary>, Box<dyn Error>> {
    let (mut summaries, mut name, mut text) = (Vec::new(), String::new(), Vec::new());
    for content in ArchiveIterator::from_read(upload)? {
        let is_xml = name.ends_with(".xml");
        match content {
            ArchiveContents::StartOfEntry(next, _) => (name, text) = (next, Vec::new()),
            ArchiveContents::DataChunk(bytes) if is_xml => text.extend(bytes),
            ArchiveContents::EndOfEntry if is_xml => summaries.push(summarise(&name, &text)?),
            ArchiveContents::Err(error) => return Err(error.into()),
            _ => {}
        }
    }
    Ok(summaries)
}

fn summarise(name: &str, text: &[u8]) -> Result<Summary, String> {
    let strict = ParserOptions { recover: false, no_net: true, ..ParserOptions::default() };
    let document = Parser::default().parse_string_with_options(text, strict).ok();
    let root = document.as_ref().and_then(|it| it.get_root_element());
    let root = root.ok_or_else(|| format!("{name} is not well-formed XML"))?;
    let elements = count(&root);
    tracing::info!(name, elements, "parsed");
    Ok(Summary { name: name.into(), root: root.get_name(), elements })
}

fn count(node: &Node) -> usize {
    1 + node.get_child_elements().iter().map(count).sum::<usize>()
}
