//! The programs on large libraries. `programs/program.h` describes their form.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::build::{self, Linked};
use crate::case::{Case, Launch, Protocol, Side};
use crate::compare::Verdict;
use crate::{Result, Suite, package_path, parallel};

struct Program {
    name: String,
    source: PathBuf,
    /// Its opening comment, without the slashes.
    header: Vec<String>,
}

impl Program {
    fn words(&self, field: &str) -> impl Iterator<Item = &str> {
        let value = self.header.iter().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    /// Asks `pkg-config` for `--cflags` or `--libs`, and adds the header's `field`.
    fn flags(&self, option: &str, field: &str) -> Result<Vec<String>> {
        let mut text = String::new();
        if self.words("Modules").next().is_some() {
            text = build::output_of(
                Command::new("pkg-config").arg(option).args(self.words("Modules")),
            )?;
        }
        Ok(text.split_whitespace().chain(self.words(field)).map(str::to_owned).collect())
    }

    fn build(&self, suite: &Path) -> Result<[Case; 2]> {
        let name = &self.name;
        let folder = suite.join(name);
        let object = folder.join("program.o");
        let mut gcc = Command::new("gcc");
        gcc.args(["-c", "-O0", "-fPIC", "-Wall", "-Werror"])
            .args(self.flags("--cflags", "Compile")?);
        let inputs = [&*self.source, &package_path("programs/program.h")];
        build::make(&object, &inputs, gcc.arg(&self.source))?;

        let mut flags = self.flags("--libs", "Link")?;
        let (part, archive) = (self.source.with_extension("go"), folder.join("part.a"));
        if part.exists() {
            // Go takes no option after a file's name.
            let mut go = Command::new("sh");
            go.args(["-c", r#"go build -buildmode=c-archive "$@" "$0""#]).arg(&part);
            build::make(&archive, &[&part], &mut go)?;
            flags.push(archive.display().to_string());
        }
        let mut gcc = Command::new("gcc");
        gcc.args(["-shared", "-Wl,--no-undefined"]).arg(&object).args(&flags);
        build::make(&folder.join("program.so"), &[&object], &mut gcc)?;
        build::launchers(&folder, &Linked { object: Some(object), flags })?;

        let policy_file = self.source.with_extension("toml");
        let policy = policy_file.exists().then(|| format!("{name}/policy.toml"));
        if let Some(policy) = &policy {
            fs::write(suite.join(policy), fs::read(policy_file)?)?;
        }
        let environment = self.words("Environment").map(|word| {
            let (variable, value) =
                word.split_once('=').ok_or(format!("{name}: {word} has no value"))?;
            Ok((variable.to_owned(), value.to_owned()))
        });
        let environment: Vec<_> = environment.collect::<Result<_>>()?;
        let case = |way: &str, launchers: &str, object| Case {
            name: format!("{name}/{way}"),
            launch: Ok(Launch {
                protocol: Protocol::Entry,
                launchers: launchers.to_owned(),
                object,
                policy: policy.clone(),
                environment: environment.clone(),
            }),
        };
        Ok([case("linked", name, None), case("dlopen", ".", Some(format!("{name}/program.so")))])
    }
}

pub struct Libraries {
    programs: Vec<Program>,
}

impl Libraries {
    pub fn read() -> Result<Libraries> {
        let mut programs = Vec::new();
        for entry in fs::read_dir(package_path("programs"))? {
            let source = entry?.path();
            if source.extension().is_some_and(|extension| extension == "c" || extension == "cc") {
                let name = source.file_stem().unwrap_or_default().to_string_lossy().into_owned();
                let text = fs::read_to_string(&source)?;
                let header = text.lines().map_while(|line| line.strip_prefix("// "));
                let header: Vec<_> = header.map(str::to_owned).collect();
                if !header.first().is_some_and(|line| line.contains(": ")) {
                    Err(format!("{} must begin as program.h says", source.display()))?;
                }
                programs.push(Program { name, source, header });
            }
        }
        programs.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Libraries { programs })
    }
}

impl Suite for Libraries {
    fn build(&self, folder: &Path, prefix: &str) -> Result<Vec<Case>> {
        let stem = prefix.split('/').next().unwrap_or_default();
        let programs: Vec<_> =
            self.programs.iter().filter(|it| it.name.starts_with(stem)).collect();
        println!("Building {} programs", programs.len());
        build::launchers(folder, &Linked::default())?;
        let cases = parallel::map(&programs, parallel::cores(), |program| program.build(folder));
        let cases = cases.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(cases.into_iter().flatten().filter(|case| case.name.starts_with(prefix)).collect())
    }

    fn width(&self) -> usize {
        2 * parallel::cores()
    }

    fn folder(&self) -> &'static str {
        "libraries"
    }

    fn is_strict(&self) -> bool {
        true
    }

    /// Twenty-five libraries, in two ways each.
    fn minimum(&self) -> usize {
        50
    }

    fn table(&self, verdicts: &[Verdict]) -> String {
        let mut text =
            "| Library | The program | Linked | `dlopen` |\n|---|---|---|---|\n".to_owned();
        for Program { name, header, .. } in &self.programs {
            let [linked, loaded] = ["linked", "dlopen"].map(|way| {
                let verdict = verdicts.iter().find(|it| it.name == format!("{name}/{way}"));
                match Side::DOMAINS.map(|side| verdict.is_some_and(|it| it.passes(side))) {
                    [true, true] => "yes",
                    [true, false] => "only with keys",
                    [false, true] => "only in a process",
                    [false, false] => "**no**",
                }
            });
            let title = header[0].trim_end_matches('.').replacen(": ", " | ", 1);
            text += &format!("| {title} | {linked} | {loaded} |\n");
        }
        text
    }
}
