//! Host: rows as a table of 80 columns.

use crate::Row;

const NAME: usize = 42;

fn line(name: &str, [result, baseline, ratio]: [&str; 3]) -> String {
    format!("{name:NAME$} {result:>11} {baseline:>11} {ratio:>13}").trim_end().to_owned() + "\n"
}

pub fn render(rows: &[Row]) -> String {
    let mut text = line("", ["Result", "Baseline", "Ratio"]) + &"-".repeat(80) + "\n";
    for row in rows {
        let (name, ratio) = (row.name.replace('`', ""), row.ratio.to_string());
        let mut cells = [&*row.result, &row.baselines_result, &ratio];
        for part in textwrap::wrap(&name, NAME) {
            text += &line(&part, std::mem::take(&mut cells));
        }
        let baseline = format!("baseline: {}", row.baseline.replace('`', ""));
        let details = row.details.iter().map(|(name, figure)| format!("{name}: {figure}"));
        for note in [baseline].into_iter().chain(details) {
            text += &(textwrap::indent(&textwrap::fill(&note, 76), "    ") + "\n");
        }
        text.extend(
            row.helper.map(|it| line("    a helper process instead", ["", "", &it.to_string()])),
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Estimate;

    #[test]
    fn long_names_wrap_and_figures_line_up_within_80_columns() {
        let ratio = Estimate::of([1.0, 1.01, 1.02]);
        let row = |name: &str| {
            Row::new("t", name, &"long ".repeat(30), ["1.25 µs".into(), "900 ns".into()], ratio)
        };
        let text =
            render(&[row("`short`"), Row { helper: Some(ratio), ..row(&"word ".repeat(20)) }]);
        assert!(
            text.lines().all(|line| line.chars().count() <= 80) && !text.contains('`'),
            "{text}"
        );
        let widths = text
            .lines()
            .filter(|line| line.ends_with("1.010 ±1.0%"))
            .map(|line| line.chars().count());
        assert_eq!(widths.collect::<Vec<_>>(), [80; 3]);
        assert_eq!(text.matches("word").count(), 20);
    }
}
