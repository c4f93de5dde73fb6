//! Host: rows as a Markdown table.

use crate::Row;

/// A baseline that all rows share is named once, in the heading.
pub fn render(rows: &[&Row]) -> String {
    let shared = rows
        .first()
        .map(|it| &it.baseline)
        .filter(|first| rows.iter().all(|it| it.baseline == **first));
    let has_helper = rows.iter().any(|it| it.helper.is_some());
    let line = |cells: [&str; 5]| -> String {
        let cells = cells[..4 + usize::from(has_helper)].iter();
        cells.map(|cell| format!("| {} ", cell.replace('|', "\\|"))).collect::<String>() + "|\n"
    };
    let against = shared.map_or("Against".into(), |it| format!("Against {it}"));
    let mut text = line(["", "Result", &against, "Ratio", "Helper process"])
        + &line(["---"; 5]).replace(' ', "");
    for row in rows {
        let baseline = match shared {
            Some(_) => row.baselines_result.clone(),
            None => format!("{} for {}", row.baselines_result, row.baseline),
        };
        let helper = row.helper.map(|it| it.to_string()).unwrap_or_default();
        text += &line([&row.name, &row.result, &baseline, &row.ratio.to_string(), &helper]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Estimate;

    #[test]
    fn each_cell_is_under_its_heading() {
        let row = |baseline: &str| {
            Row::new("t", "a|b", baseline, ["3 s".into(), "2 s".into()], Estimate::of([1.5]))
        };
        let expected = "|  | Result | Against x | Ratio |\n|---|---|---|---|\n| a\\|b | 3 s | 2 s | 1.500 ±0.0% |\n";
        assert_eq!(render(&[&row("x")]), expected);
        let text = render(&[&row("x"), &Row { helper: Some(Estimate::of([0.5])), ..row("y") }]);
        assert!(text.ends_with("| 2 s for y | 1.500 ±0.0% | 0.500 ±0.0% |\n"), "{text}");
    }
}
