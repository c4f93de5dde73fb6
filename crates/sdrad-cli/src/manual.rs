//! Host: `sdrad completions` and `sdrad manual`, which describe the command to a shell and to `man`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Arg, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use clap_mangen::Man;

pub fn commands() -> [Command; 2] {
    let shell = Arg::new("SHELL").required(true).value_parser(value_parser!(Shell));
    [
        Command::new("completions")
            .about("Prints the script that lets a shell complete this command")
            .arg(shell.help("The shell that is to read it")),
        Command::new("manual").about("Prints the manual page, for `man -l -`"),
    ]
}

pub fn run(mut command: Command, arguments: &ArgMatches) -> ExitCode {
    let mut text = Vec::new();
    let written = match arguments.try_get_one::<Shell>("SHELL") {
        Ok(Some(shell)) => {
            clap_complete::generate(*shell, &mut command, "sdrad", &mut text);
            Ok(())
        }
        _ => page(command, &mut text),
    };
    match written.and_then(|()| io::stdout().write_all(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: cannot write the output: {error}");
            ExitCode::from(2)
        }
    }
}

/// One page, with a section for each subcommand.
fn page(command: Command, out: &mut Vec<u8>) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let top = Man::new(command.clone());
    top.render_title(out)?;
    top.render_name_section(out)?;
    top.render_synopsis_section(out)?;
    top.render_options_section(out)?;
    for leaf in leaves(&command) {
        let (man, mut text) = (Man::new(leaf.clone()), Vec::new());
        man.render_synopsis_section(&mut text)?;
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        if leaf.get_after_help().is_some() {
            man.render_extra_section(&mut text)?;
        }
        let name = leaf.get_bin_name().unwrap_or_default().to_uppercase();
        let text = String::from_utf8_lossy(&text)
            .replace(".SH EXTRA", ".SH NOTES")
            .replace(".SH ", ".SS ");
        write!(out, ".SH \"{name}\"\n{text}")?;
    }
    Ok(())
}

fn leaves(command: &Command) -> Vec<&Command> {
    if command.has_subcommands() {
        command.get_subcommands().flat_map(leaves).collect()
    } else {
        vec![command]
    }
}
