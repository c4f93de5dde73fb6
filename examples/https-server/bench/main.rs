//! Host: what the domains cost the HTTPS server, and AES-256-GCM.
//!
//! Usage: `https-server-bench [FILTER] [--quick]`. It runs the rows whose names contain `FILTER`.
//! With `--quick` it only shows that they work, and stores nothing.

#![forbid(unsafe_code)]

mod aes;
mod https;

use std::cell::RefCell;
use std::env;

use sdrad_measure::{Estimate, Row, Session};

struct Bench {
    filter: String,
    quick: bool,
    session: RefCell<Session>,
}

/// Two values of one measure.
#[derive(Clone, Copy)]
struct Pair {
    protected: f64,
    unprotected: f64,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        name.contains(&self.filter).then(|| Session::announce(name)).is_some()
    }

    fn count(&self, full: usize) -> usize {
        if self.quick { 1 } else { full }
    }

    /// Each sample is from its own start, since all turns of one share the luck of its layout.
    fn report(
        &self,
        name: String,
        table: &str,
        samples: &[Pair],
        show: fn(f64) -> String,
        note: Option<String>,
    ) {
        let estimate = |of: fn(&Pair) -> f64| Estimate::of(samples.iter().map(of));
        let ratio = estimate(|it| it.protected / it.unprotected);
        if self.quick {
            return println!("checked {name}: {ratio}");
        }
        let results =
            [show(estimate(|it| it.protected).median), show(estimate(|it| it.unprotected).median)];
        let row = Row::new(table, &name, "no protection", results, ratio);
        self.session
            .borrow_mut()
            .add(note.into_iter().fold(row, |row, note| row.with("note", note)));
    }
}

impl Pair {
    /// Measures the protected side, which is 0, and the other. They take turns to go first.
    fn in_turn(turn: usize, mut measure: impl FnMut(usize) -> f64) -> Pair {
        let mut values: [f64; 2] = [0.0; 2];
        for side in [turn % 2, 1 - turn % 2] {
            values[side] = measure(side);
        }
        Pair { protected: values[0], unprotected: values[1] }
    }

    /// A typical pair, whose ratio is the median of the ratios. Neighbours in time share the
    /// machine's drift, so that is steadier than the ratio of the medians.
    fn median(pairs: &[Pair]) -> Pair {
        let median = |of: fn(&Pair) -> f64| Estimate::of(pairs.iter().map(of)).median;
        let unprotected = median(|it| it.unprotected);
        Pair { protected: unprotected * median(|it| it.protected / it.unprotected), unprotected }
    }
}

fn main() {
    let (flags, filters): (Vec<String>, Vec<String>) =
        env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let bench = Bench {
        filter: filters.into_iter().next().unwrap_or_default(),
        session: RefCell::default(),
        quick: flags.iter().any(|flag| flag == "--quick"),
    };
    https::measure(&bench);
    aes::measure(&bench);
}
