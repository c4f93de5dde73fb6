//! Host: the three sides take turns, and their samples become a row.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use sdrad_measure::{Absolute, Estimate, Row, time};
use sdrad_memcached_client::{Client, Direct, Isolated, Protocol};

use crate::helper::Helper;
use crate::workload::{self, Mix, Operation, Records};
use crate::{Result, os};

/// The operations timed in a turn: few, so that all three turns meet the same conditions.
const TURN: usize = 8;
/// Untimed operations before them, which bring the side's code and socket back into the caches.
const LEAD_IN: usize = 2;
/// How often the clients are made anew, so that no side keeps a lucky socket or address.
const STAGES: u32 = 8;
/// Every order, so that each side is as often first, and as often follows each other side.
const ORDERS: [[usize; 3]; 6] = [[0, 1, 2], [0, 2, 1], [2, 1, 0], [1, 0, 2], [1, 2, 0], [2, 0, 1]];

/// In nanoseconds for each operation.
#[derive(Default)]
struct Side {
    /// The mean of each turn.
    elapsed: Vec<f64>,
    /// The mean of each turn.
    cpu: Vec<f64>,
    latencies: Vec<u64>,
}

impl Side {
    fn take_turn(
        &mut self,
        client: &mut dyn Client,
        records: &mut Records,
        plan: &[Operation],
    ) -> Result<()> {
        let (lead_in, timed) = plan.split_at(LEAD_IN);
        lead_in.iter().try_for_each(|operation| records.apply(client, operation))?;
        let cpu_start = os::cpu_time()?;
        let mut times: [Instant; TURN + 1] = [Instant::now(); TURN + 1];
        for (operation, end) in timed.iter().zip(&mut times[1..]) {
            records.apply(client, operation)?;
            *end = Instant::now();
        }
        let mean = |total: Duration| total.as_nanos() as f64 / TURN as f64;
        self.cpu.push(mean(os::cpu_time()? - cpu_start));
        self.elapsed.push(mean(times[TURN] - times[0]));
        self.latencies.extend(times.windows(2).map(|pair| (pair[1] - pair[0]).as_nanos() as u64));
        Ok(())
    }

    fn throughput_over(&self, baseline: &Side) -> Estimate {
        Estimate::of(baseline.elapsed.iter().zip(&self.elapsed).map(|(theirs, ours)| theirs / ours))
    }

    /// Over all turns, so it includes the rare slow ones that a median leaves out.
    fn per_second(&self) -> String {
        format!("{:.1}k/s", 1e6 * self.elapsed.len() as f64 / self.elapsed.iter().sum::<f64>())
    }

    fn percentiles(&mut self) -> String {
        self.latencies.sort_unstable();
        let at = |rank: usize| self.latencies[self.latencies.len() * rank / 1000] as f64 / 1e3;
        format!("{:.0}/{:.0}/{:.0} µs", at(500), at(990), at(999))
    }

    fn cpu_per_operation(&self) -> String {
        time(Estimate::of(self.cpu.iter().copied()).median)
    }
}

/// What one row measures.
pub struct Case {
    pub table: &'static str,
    pub name: String,
    pub mix: Mix,
    pub protocol: Protocol,
    pub backend: sdrad::Backend,
    pub duration: Duration,
}

pub fn measure(case: &Case, address: SocketAddr, records: &mut Records) -> Result<Row> {
    let mut operations = workload::operations(case.mix, records.count());
    let mut sides: [Side; 3] = Default::default();
    let start = Instant::now();
    for stage in 1..=STAGES {
        let clients: [&mut dyn Client; 3] = [
            &mut Direct::new(address, case.protocol),
            &mut Isolated::on(case.backend, address, case.protocol)?,
            &mut Helper::start(address, case.protocol)?,
        ];
        // Even when time has run out, a row has its first stage.
        while sides[0].elapsed.is_empty() || start.elapsed() < case.duration * stage / STAGES {
            for order in ORDERS {
                let plan: Vec<Operation> = operations.by_ref().take(LEAD_IN + TURN).collect();
                for side in order {
                    sides[side].take_turn(clients[side], records, &plan)?;
                }
            }
        }
        if start.elapsed() >= case.duration {
            break;
        }
    }

    let [mut direct, mut domain, mut helper] = sides;
    let results = [domain.per_second(), direct.per_second()];
    let row =
        Row::new(case.table, &case.name, "direct calls", results, domain.throughput_over(&direct));
    Ok(Row { helper: Some(helper.throughput_over(&direct)), ..row }
        .with("p50/p99/p99.9, direct", direct.percentiles())
        .with("p50/p99/p99.9, domain", domain.percentiles())
        .with("p50/p99/p99.9, helper", helper.percentiles())
        .with(
            "host's CPU per operation, domain/direct",
            format!("{}/{}", domain.cpu_per_operation(), direct.cpu_per_operation()),
        ))
}

/// Has criterion time the domain's operations. Returns whether its filter has chosen the case.
pub fn measure_alone(
    absolute: &mut Absolute,
    case: &Case,
    address: SocketAddr,
    records: &mut Records,
) -> Result<bool> {
    let (mut client, mut outcome) = (Isolated::on(case.backend, address, case.protocol)?, Ok(()));
    let mut operations = workload::operations(case.mix, records.count());
    let is_chosen = absolute.measure(&case.name, |rounds| {
        let (plan, start) =
            (operations.by_ref().take(rounds as usize).collect::<Vec<_>>(), Instant::now());
        if outcome.is_ok() {
            outcome = plan.iter().try_for_each(|operation| records.apply(&mut client, operation));
        }
        start.elapsed()
    });
    outcome.map(|()| is_chosen)
}
