//! `tukwila rules`: the tools for writing rules.

mod lsp;
mod scenario;
mod simulated;
mod trial;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use tukwila_engine::session;
use tukwila_rules::{Mistakes, Names};
use tukwila_wrappers::catalog::{self, Catalog};

use self::scenario::Scenario;
use self::trial::Trial;
use crate::failure::{self, Failure, Result};
use crate::terminal;

#[derive(Subcommand)]
pub enum Command {
    /// Report the mistakes in rule files, and warn of rules that cannot fire or that contradict each other
    Check {
        /// Accept only this catalog's names [default: ./tukwila.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        catalog: Option<PathBuf>,
        /// Fail on a warning
        #[arg(long)]
        strict: bool,
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Format rule files in place
    Fmt {
        /// Change nothing, and fail if a file is not formatted
        #[arg(long)]
        check: bool,
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Run scenarios against simulated sources, in simulated time
    Test {
        /// A scenario, or a rule file with a scenario of the same name beside it
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Print the built-in rules
    Builtin,
    /// Serve an editor over standard input and output
    Lsp {
        /// Accept and offer this catalog's names [default: ./tukwila.toml, if it exists]
        #[arg(long, value_name = "FILE")]
        catalog: Option<PathBuf>,
    },
}

/// The exit statuses, from best to worst.
const PASSED: u8 = 0;
const FAILED: u8 = 1;
const MISTAKEN: u8 = 2;

impl Command {
    /// `named` is a `--catalog` that came before the command.
    pub fn run(self, named: Option<PathBuf>) -> Result<ExitCode> {
        let status = match self {
            Self::Check { catalog, strict, files } => {
                let names = names(catalog.or(named).as_deref())?;
                worst(&files, |path| check(path, names.as_ref(), strict))
            }
            Self::Fmt { check, files } => worst(&files, |path| format(path, check)),
            Self::Test { files } => worst(&files, test),
            Self::Builtin => {
                print(&tukwila_monitor::BUILTIN.map(|(_, text)| text).join("\n"))?;
                PASSED
            }
            Self::Lsp { catalog } => {
                // A catalog that is being edited must not take the server down: any name passes until it is sound.
                let names = || names(catalog.as_deref().or(named.as_deref())).unwrap_or_default();
                let orderly = lsp::serve(&mut io::stdin().lock(), &mut io::stdout().lock(), &names);
                if orderly.map_err(Failure::io("talk to the editor"))? { PASSED } else { FAILED }
            }
        };
        Ok(status.into())
    }
}

/// Goes through every file, whatever becomes of the others.
fn worst(files: &[PathBuf], each: impl Fn(&Path) -> Result<u8>) -> u8 {
    let refuse = |failure: Failure| {
        failure.report();
        MISTAKEN
    };
    files.iter().map(|path| each(path).unwrap_or_else(refuse)).max().unwrap_or(PASSED)
}

fn check(path: &Path, names: Option<&Names>, strict: bool) -> Result<u8> {
    let text = read(path)?;
    let found = tukwila_rules::review(&text, names);
    if !found.is_empty() {
        failure::report(&Mistakes::new(&path.display().to_string(), &text, &found));
    }
    let status = |warning: bool| {
        if !warning {
            MISTAKEN
        } else if strict {
            FAILED
        } else {
            PASSED
        }
    };
    Ok(found.iter().map(|mistake| status(mistake.warning)).max().unwrap_or(PASSED))
}

fn format(path: &Path, only_check: bool) -> Result<u8> {
    let text = read(path)?;
    let formatted = tukwila_rules::format(&path.display().to_string(), &text).map_err(session::Error::from)?;
    if formatted == text {
        return Ok(PASSED);
    }
    if only_check {
        terminal::tell(terminal::escape_line(&format!("{} is not formatted", path.display())));
        return Ok(FAILED);
    }
    replace(path, &formatted).map_err(Failure::io(format_args!("write {}", path.display())))?;
    Ok(PASSED)
}

/// Writes beside the file and renames, so that a full disk cannot cost the author their rules.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.persist(&path)?;
    Ok(())
}

fn test(path: &Path) -> Result<u8> {
    let is_rules = path.extension().is_some_and(|extension| extension == "rules");
    let path = if is_rules { &path.with_extension("toml") } else { path };
    let scenario = Scenario::open(path)?;
    let trial = Trial::run(&scenario)?;
    let differences = trial.differences(&scenario.expect);
    let mut report = format!("{}\n{trial}", path.display());
    report += &match &differences[..] {
        [] => "ok\n\n".to_owned(),
        lines => format!("FAILED (- expected, + found)\n{}\n\n", lines.join("\n")),
    };
    print(&terminal::escape(&report))
        .or_else(|failure| if let Failure::Done = failure { Ok(()) } else { Err(failure) })?;
    Ok(if differences.is_empty() { PASSED } else { FAILED })
}

fn names(catalog: Option<&Path>) -> Result<Option<Names>> {
    let catalog = crate::arguments::catalog(catalog).map(Catalog::open).transpose().map_err(session::Error::from)?;
    Ok(catalog.map(|catalog| catalog.rule_names()).filter(|names| !names.is_empty()))
}

fn read(path: &Path) -> Result<String> {
    catalog::read_text(path).map_err(Failure::opening(path))
}

fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(Failure::writing)
}
