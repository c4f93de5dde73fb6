//! Those cases of the Open POSIX Test Suite that fork, as whole programs under `sdrad run`.

use std::path::Path;
use std::{env, fs};

use crate::case::{Case, Side};
use crate::compare::{self, Verdict};
use crate::posix::Posix;
use crate::{Result, Suite};

pub struct Forks(pub Posix);

impl Suite for Forks {
    fn build(&self, folder: &Path, prefix: &str) -> Result<Vec<Case>> {
        fs::copy(env::current_exe()?.with_file_name("sdrad"), folder.join("sdrad"))?;
        self.0.cases(folder, prefix, true)
    }

    /// The other suite has compiled the same files.
    fn folder(&self) -> &'static str {
        self.0.folder()
    }

    fn sides(&self) -> &'static [Side] {
        &Side::COMMANDS
    }

    /// Many of these cases count on a child to start within a second.
    fn width(&self) -> usize {
        48
    }

    fn is_strict(&self) -> bool {
        false
    }

    fn minimum(&self) -> usize {
        200
    }

    fn table(&self, verdicts: &[Verdict]) -> String {
        let [run, hardened, learned] = Side::COMMANDS.map(|side| compare::share(verdicts, side));
        format!(
            "| By default | With `--hardened` | With `--learn`, and again under that policy |\n\
             |---|---|---|\n| {run} | {hardened} | {learned} |\n"
        )
    }
}
