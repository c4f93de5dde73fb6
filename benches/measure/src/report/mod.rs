//! Host: turns the stored rows into the generated parts of a page, and its chart.

mod chart;
mod table;

use crate::{Results, Row};

const END: &str = "<!-- end -->";

/// A page and its chart.
#[derive(Debug)]
pub struct Report {
    /// Markdown.
    pub page: String,
    /// SVG.
    pub chart: String,
}

/// Fills what lies between each `<!-- table: NAME -->` or `<!-- machine -->` in `page` and the
/// next `<!-- end -->`.
///
/// # Errors
/// If a table has no rows, or the markers are not in pairs.
pub fn render(page: &str, results: &Results) -> Result<Report, String> {
    let rows = |table: &str| -> Result<Vec<&Row>, String> {
        let rows: Vec<&Row> = results.rows.iter().filter(|row| row.table == table).collect();
        let missing = || {
            format!(
                "the table `{table}` has no rows; run all of `cargo bench` with protection keys"
            )
        };
        Some(rows).filter(|rows| !rows.is_empty()).ok_or_else(missing)
    };
    let mut filled = String::new();
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        filled.extend([line, "\n"]);
        let part = match marker(line) {
            Some(Marker::Machine) => results.machine.clone(),
            Some(Marker::Table(name)) => table::render(&rows(name)?),
            Some(Marker::End) => return Err(format!("an `{END}` has no start; remove it")),
            None => continue,
        };
        // Reading on to a later `END` would delete the prose in between.
        if !matches!(lines.find_map(marker), Some(Marker::End)) {
            return Err(format!("`{line}` is not closed; add `{END}` after it"));
        }
        filled.extend(["\n", &part, "\n", END, "\n"]);
    }
    let chart = chart::render(&[("Client", rows("client")?), ("Server", rows("server")?)]);
    Ok(Report { page: filled, chart })
}

enum Marker<'a> {
    Machine,
    Table(&'a str),
    End,
}

fn marker(line: &str) -> Option<Marker<'_>> {
    match line.trim().strip_prefix("<!-- ")?.strip_suffix(" -->")? {
        "machine" => Some(Marker::Machine),
        "end" => Some(Marker::End),
        text => text.strip_prefix("table: ").map(Marker::Table),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "Before.\n<!-- machine -->\nstale\n<!-- end -->\nBetween.\n\
                        <!-- table: client -->\nstale\n<!-- end -->\nAfter.\n";

    fn results() -> Results {
        let row = |table: &str| {
            Row::new(table, "B", "direct", ["1".into(), "2".into()], crate::Estimate::of([0.5]))
        };
        Results { machine: "A machine.\n".into(), rows: vec![row("client"), row("server")] }
    }

    #[test]
    fn only_the_marked_parts_change_and_only_once() {
        let page = render(PAGE, &results()).unwrap().page;
        assert!(
            page.starts_with("Before.\n<!-- machine -->\n\nA machine.\n\n<!-- end -->\nBetween.")
        );
        assert!(page.ends_with("| 0.500 ±0.0% |\n\n<!-- end -->\nAfter.\n"), "{page}");
        assert!(!page.contains("stale"));
        assert_eq!(render(&page, &results()).unwrap().page, page);
    }

    #[test]
    fn missing_results_are_an_error() {
        assert!(
            render(&PAGE.replace("client", "scan"), &results()).unwrap_err().contains("`scan`")
        );
        let error =
            Results::read(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml").as_ref()).unwrap_err();
        assert!(error.contains("Cargo.toml") && error.contains("run `cargo bench`"), "{error}");
    }

    #[test]
    fn unpaired_markers_are_an_error() {
        for page in [&PAGE.replacen(END, "", 1), "<!-- machine -->\nProse.\n", END] {
            assert!(render(page, &results()).unwrap_err().contains(END));
        }
    }
}
