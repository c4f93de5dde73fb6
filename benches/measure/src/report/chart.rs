//! Host: Memcached's throughput in a domain and through a helper process, as SVG.

use crate::{Estimate, Row};

const HELPER: &str = "Helper process";

const WIDTH: f64 = 800.0;
/// The edges of the plot.
const LEFT: f64 = 270.0;
const RIGHT: f64 = 725.0;
const TOP: f64 = 96.0;
const BAR: f64 = 13.0;

const INK: &str = "#1f2328";
/// A dark and a light colour, which differ for the colour-blind too.
const SERIES: [(&str, &str); 2] = [("Domain", "#3f83d4"), (HELPER, "#f2b45c")];

type Bars<'a> = (&'a str, [Estimate; 2]);

/// It draws the rows that have a helper's ratio.
pub fn render(tables: &[(&str, Vec<&Row>)]) -> String {
    let groups: Vec<(&str, Vec<Bars<'_>>)> = tables
        .iter()
        .map(|(title, rows)| {
            (
                *title,
                rows.iter()
                    .filter_map(|row| Some((&*row.name, [row.ratio, row.helper?])))
                    .collect(),
            )
        })
        .collect();
    let estimates = groups.iter().flat_map(|(_, rows)| rows).flat_map(|(_, pair)| pair);
    let most = estimates.fold(1.0, |most, estimate| estimate.high.max(most));
    let x = |ratio: f64| LEFT + (RIGHT - LEFT) * ratio / most;

    let (mut plot, mut y) = (String::new(), TOP);
    for (title, rows) in &groups {
        plot += &text(20.0, y + 14.0, r#"font-weight="bold""#, title);
        y += 22.0;
        for (name, pair) in rows {
            plot += &text(LEFT - 10.0, y + BAR + 4.0, r#"text-anchor="end""#, name);
            for (estimate, (_, colour)) in pair.iter().zip(SERIES) {
                plot += &rectangle(LEFT, y, x(estimate.median) - LEFT, colour);
                plot += &whisker(x(estimate.low), x(estimate.high), y + BAR / 2.0);
                let value = format!("{:.3}", estimate.median);
                plot += &text(RIGHT + 14.0, y + BAR - 2.0, r#"font-size="12""#, &value);
                y += BAR + 1.0;
            }
            y += 10.0;
        }
    }

    let mut grid = String::new();
    for tick in (0..=5).map(|step| f64::from(step) / 5.0) {
        grid += &upright(x(tick), y, r##"stroke="#d0d7de""##);
        grid += &text(x(tick), y + 16.0, r#"text-anchor="middle""#, &format!("{tick:.1}"));
    }
    frame(y + 32.0, &(grid + &plot))
}

/// It has its own background, so the page's theme does not matter.
fn frame(height: f64, plot: &str) -> String {
    let title = "Memcached throughput, relative to unprotected";
    let mut heading = text(20.0, 32.0, r#"font-size="17" font-weight="bold""#, title);
    heading += &text(20.0, 52.0, "", "Higher is better. Medians, with 95% confidence intervals.");
    for ((name, colour), left) in SERIES.into_iter().zip([LEFT, LEFT + 100.0]) {
        heading +=
            &(rectangle(left, TOP - 24.0, BAR, colour) + &text(left + 19.0, TOP - 13.0, "", name));
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>{title}</title>
<rect width="{WIDTH}" height="{height}" rx="8" fill="#ffffff"/>
<g font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">
{heading}{plot}</g>
</svg>
"##
    )
}

fn text(x: f64, y: f64, style: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{words}</text>\n")
}

fn rectangle(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!("<rect x=\"{x}\" y=\"{y}\" width=\"{width:.1}\" height=\"{BAR}\" fill=\"{colour}\"/>\n")
}

fn whisker(from: f64, to: f64, y: f64) -> String {
    if from == to {
        return String::new();
    }
    let path = format!("M{from:.1} {y}H{to:.1}m0 -4v8M{from:.1} {}v8", y - 4.0);
    format!("<path d=\"{path}\" fill=\"none\" stroke=\"{INK}\"/>\n")
}

fn upright(x: f64, bottom: f64, style: &str) -> String {
    format!("<line x1=\"{x:.1}\" y1=\"{TOP}\" x2=\"{x:.1}\" y2=\"{bottom}\" {style}/>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_and_intervals_are_to_scale_and_need_a_helper() {
        let ratio = Estimate { low: 0.7, median: 0.8, high: 1.0 };
        let row = |name: &str| Row::new("server", name, "direct", Default::default(), ratio);
        let drawn =
            Row { helper: Some(Estimate { low: 0.2, median: 0.4, high: 0.6 }), ..row("a < b") };
        let (svg, span) = (render(&[("Server", vec![&drawn, &row("Memory")])]), RIGHT - LEFT);
        for part in [
            format!("width=\"{:.1}\"", span * 0.8),
            format!("width=\"{:.1}\"", span * 0.4),
            format!("M{:.1} ", LEFT + span * 0.2),
            format!("H{:.1}m", LEFT + span * 0.6),
            format!("H{RIGHT:.1}m"),
            "a &lt; b".to_owned(),
        ] {
            assert!(svg.contains(&part), "{part} is not in {svg}");
        }
        assert!(!svg.contains("Memory"));
    }
}
