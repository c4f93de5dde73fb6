//! Compares libmemcached called directly, in a domain, and in a helper process.
//!
//! `cargo bench --bench memcached` runs it, with criterion's arguments. docs/performance.md lists the
//! variables that choose the server and the workload. `--check [FILTER]` only shows that the rows whose
//! names contain `FILTER` work, and stores nothing.

#![deny(unsafe_code)]

mod helper;
mod os;
mod settings;
mod turns;
mod workload;

use std::process::ExitCode;
use std::time::Duration;

use sdrad::Backend;
use sdrad_measure::{Absolute, Session};
use sdrad_memcached_client::{Direct, Protocol, Server};

use settings::Settings;
use turns::Case;
use workload::{Mix, Records};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        [helper::FLAG, address, protocol] => helper::serve(address, protocol),
        ["--check"] => run(Some("")),
        ["--check", filter] => run(Some(filter)),
        _ => run(None),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn cases(settings: &Settings) -> Vec<Case> {
    // Each has its name, its mix, and its seconds for each protocol. The second is the main one.
    let mut workloads = vec![
        ("YCSB A".to_owned(), Mix::Reads(0.5), 5),
        ("YCSB B".into(), Mix::Reads(0.95), 5),
        ("YCSB C".into(), Mix::Reads(1.0), 3),
    ];
    workloads.extend(settings.fits_multi_get().then(|| ("Multi-get".into(), Mix::MultiGet, 3)));
    let own =
        settings.reads.map(|share| (format!("{:.1}% reads", 100.0 * share), Mix::Reads(share), 10));
    let main = own.clone().unwrap_or_else(|| workloads[1].clone());
    let case =
        |(name, mix, seconds): (String, Mix, u64), protocol: Protocol, backend: Backend| Case {
            table: if settings.is_custom() { "custom" } else { "client" },
            name: format!(
                "{name}, {}{}",
                helper::name_of(protocol),
                if backend == Backend::Process { ", process back end" } else { "" }
            ),
            mix,
            protocol,
            backend,
            duration: Duration::from_secs(seconds),
        };
    let both = |workload: (String, Mix, u64)| {
        [Protocol::Text, Protocol::Binary].map(|it| case(workload.clone(), it, Backend::Auto))
    };
    let usual = own.map_or(workloads, |own| vec![own]).into_iter().flat_map(both);
    usual.chain([case(main, Protocol::Text, Backend::Process)]).collect()
}

/// With a filter to `check`, it measures nothing.
fn run(check: Option<&str>) -> Result<()> {
    let settings = Settings::read()?;
    // The helper and a domain's process share the client's CPU, where a switch needs no interrupt.
    let cpus = os::cpus()?;
    os::pin(cpus[0])?;
    let server = settings.server.is_none().then(Server::start).transpose()?;
    let address =
        settings.server.or(server.as_ref().map(Server::address)).ok_or("there is no server")?;
    os::pin(cpus[1 % cpus.len()])?;

    let count = settings.keys.unwrap_or(if check.is_some() { 500 } else { 100_000 });
    let load = || {
        Records::load(
            &mut Direct::new(address, Protocol::Text),
            count,
            settings.value_size.unwrap_or(1024),
        )
    };
    let mut records =
        load().map_err(|error| format!("cannot fill the server at {address}: {error}"))?;
    if let Some(filter) = check {
        for case in cases(&settings).into_iter().filter(|case| case.name.contains(filter)) {
            let row =
                turns::measure(&Case { duration: Duration::ZERO, ..case }, address, &mut records)?;
            println!("{}: every value verified", row.name);
        }
        return Ok(());
    }
    let (mut absolute, mut session) = (Absolute::default(), Session::default());
    for case in cases(&settings) {
        if turns::measure_alone(&mut absolute, &case, address, &mut records)?
            && sdrad_measure::is_measuring()
        {
            Session::announce(&format!(
                "{} beside direct calls, for {:?}",
                case.name, case.duration
            ));
            session.add(turns::measure(&case, address, &mut records)?);
        }
    }
    Ok(())
}
