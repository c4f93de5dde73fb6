//! Host or domain: `sdrad doctor` says what this machine supports, and proves it.

mod machine;
mod service;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use clap::Command;
use sdrad::{Domain, ErrorKind, Protection};
use sdrad_base::os::{filter, is_gvisor};

const CANARY: u64 = 0x5afe_5afe_5afe_5afe;

/// How one check came out. The text of a warning or a failure includes the cure.
enum Outcome {
    Good(String),
    Weak(String),
    Failed(String),
}

pub fn command() -> Command {
    Command::new("doctor")
        .about("Says what this machine supports, and proves it with a contained crash")
        .after_help("Exit status: 0 if either back end contained the crash, and 1 otherwise.")
}

pub fn run() -> ExitCode {
    match filter::survey() {
        // What gVisor lacks has other cures than on Linux.
        _ if is_gvisor() => show("kernel", &Outcome::Failed("gVisor".into())),
        Ok(()) => {
            for (subject, outcome) in machine::checks().into_iter().chain(service::checks()) {
                show(subject, &outcome);
            }
        }
        Err(errno) => {
            let text = format!("cannot start a process to try it: {errno}");
            show("seccomp filter", &Outcome::Failed(text));
        }
    }
    let mut domain = Domain::new();
    let proof = prove(&mut domain);
    // Only a domain that has run knows its code. If no domain can run, the last check says why.
    if let Ok(protection) = domain.protection() {
        show_protection(&protection);
    }
    let proven = proof.is_ok();
    show("contained crash", &proof.map_or_else(Outcome::Failed, Outcome::Good));
    if proven {
        say("\nContainment is proven on this machine.");
        ExitCode::SUCCESS
    } else {
        say("\nContainment is NOT proven on this machine.");
        ExitCode::FAILURE
    }
}

fn prove(domain: &mut Domain) -> Result<String, String> {
    let canary = Box::new(AtomicU64::new(CANARY));
    let canary = &*canary;
    let address = ptr::from_ref(canary).addr();
    let (read, overwrite) = (|| canary.load(SeqCst), || canary.store(0, SeqCst));

    if domain.call(read).map_err(|error| error.to_string())? != CANARY {
        return Err(broken("a domain misread the host's canary"));
    }
    match domain.call(overwrite) {
        _ if read() != CANARY => return Err(broken("a domain overwrote the host's canary")),
        Ok(()) => return Err(broken("a domain's store at the host's canary did not fault")),
        Err(error)
            if error.kind() == ErrorKind::AccessViolation && error.address() == Some(address) => {}
        Err(error) => return Err(format!("the store failed for another reason: {error}")),
    }
    if domain.call(read).map_err(|error| format!("the next call failed: {error}"))? != CANARY {
        return Err(broken("the next call misread the host's canary"));
    }
    Ok(format!(
        "a domain's store at the host's canary ({address:#x}) returned AccessViolation\n\
         the canary is unchanged, and the next call works"
    ))
}

fn broken(what: &str) -> String {
    format!("{what}\nhelp: do not rely on domains here, and report this output as a bug in sdrad")
}

fn show_protection(protection: &Protection) {
    let name = format!("{:?}", protection.backend).to_lowercase();
    show("back end", &Outcome::Good(format!("{name}, because {}", protection.backend_reason)));
    // The lines after the first are the two lists, which get rows of their own.
    let text = protection.to_string();
    show("protection", &Outcome::Good(text.lines().next().unwrap_or_default().to_owned()));
    let weaknesses = protection.weaknesses.iter().map(ToString::to_string);
    for weakness in weaknesses.chain(protection.unfixed_code.iter().cloned()) {
        show("protection", &Outcome::Weak(weakness));
    }
}

fn show(subject: &str, outcome: &Outcome) {
    let (mark, text) = match outcome {
        Outcome::Good(text) => ("ok", text),
        Outcome::Weak(text) => ("weak", text),
        Outcome::Failed(text) => ("FAIL", text),
    };
    for (index, line) in text.lines().enumerate() {
        let (mark, subject) = if index == 0 { (mark, subject) } else { ("", "") };
        say(format_args!("{mark:4}  {subject:21}  {}", line.trim_start()));
    }
}

/// The exit status carries the verdict even if nobody reads the text.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
