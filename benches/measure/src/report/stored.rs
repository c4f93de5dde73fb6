//! Host: reads back what `Row::report` wrote.

use crate::Estimate;

#[derive(Debug)]
pub struct Stored {
    pub name: String,
    pub ratio: Estimate,
    pub target: String,
    pub columns: Vec<(String, String)>,
}

impl Stored {
    pub fn column(&self, heading: &str) -> Option<&str> {
        self.columns.iter().find(|it| it.0 == heading).map(|it| it.1.as_str())
    }
}

/// Returns at least one row.
pub fn parse(table: &str, text: &str) -> Result<Vec<Stored>, String> {
    let rows: Option<Vec<Stored>> = text.lines().map(row).collect();
    rows.filter(|rows| !rows.is_empty())
        .ok_or_else(|| format!("{table}.tsv is empty or damaged; delete it, and run `cargo bench`"))
}

fn row(line: &str) -> Option<Stored> {
    let fields: Vec<&str> = line.split('\t').collect();
    let [name, low, median, high, target, ref rest @ ..] = fields[..] else { return None };
    let number = |text: &str| text.parse::<f64>().ok().filter(|value| value.is_finite());
    let (pairs, []) = rest.as_chunks::<2>() else { return None };
    Some(Stored {
        name: name.into(),
        ratio: Estimate { low: number(low)?, median: number(median)?, high: number(high)? },
        target: target.into(),
        columns: pairs.iter().map(|&[heading, value]| (heading.into(), value.into())).collect(),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn damaged_rows_are_an_error() {
        for text in ["", "a\t1\t1\t1", "a\t1\tNaN\t1\t", "a\t1\t1\t1\t\theading"] {
            assert!(super::parse("calls", text).unwrap_err().contains("calls.tsv"), "{text:?}");
        }
    }
}
