//! The command line. Its comments are the text of `--help` and of the man page.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;
use tukwila::Session;

use crate::print::Format;

const AFTER_HELP: &str = "\
With no -c or -f, statements come from standard input, or from a prompt if that is a terminal.

Exit status:
  0  complete
  1  failed
  2  bad usage, catalog or rule file
  3  partial, or from a fallback";

/// One SQL query over databases, files and APIs that are slow, overlap or fail
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// Run these statements
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    sql: Vec<String>,
    /// Run the statements in this file
    #[arg(short, long)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a query over built-in sources that are slow and fail, and show how it adapts
    Demo,
    /// Check, format and test rule files
    #[command(subcommand)]
    Rules(crate::rules::Command),
    /// Serve the catalog over PostgreSQL's protocol, Arrow Flight SQL and HTTP
    Serve(Box<crate::serve::Serve>),
    /// Do the work of other processes' large queries
    Worker(crate::worker::Worker),
    /// Edit the users of a server
    Users(crate::users::Users),
    /// List or remove the saved results in a state_dir
    Cache(crate::cache::Cache),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

#[derive(Args, Default)]
pub struct Options {
    #[command(flatten)]
    pub session: SessionOptions,
    /// Bind $NAME
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    pub parameters: Vec<(String, String)>,
    /// Fail on a warning, a partial result or a fallback
    #[arg(long)]
    pub strict: bool,
    /// How to print rows
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Write each plan, request, event and rule firing as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

// What the shell and the server have in common.
#[derive(Args, Default)]
pub struct SessionOptions {
    /// The sources, tables and views [default: ./tukwila.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub catalog: Option<PathBuf>,
    /// Load a rule file
    #[arg(long, value_name = "FILE")]
    pub rules: Vec<PathBuf>,
    /// Change a setting, such as adaptive=off or timeout=30s
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = assignment)]
    pub settings: Vec<(String, String)>,
    /// Spill to disk beyond this much memory, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    pub memory_limit: Option<ByteSize>,
    #[command(flatten)]
    pub workers: crate::worker::Workers,
}

impl SessionOptions {
    pub fn open(&self) -> crate::failure::Result<Session> {
        let limit = self.memory_limit.map(|limit| limit.as_u64() as usize);
        let session = Session::open(catalog(self.catalog.as_deref()), limit)?;
        self.rules.iter().try_for_each(|path| session.load_rules(path))?;
        self.settings.iter().try_for_each(|(key, value)| session.set(key, value))?;
        self.workers.join(&session)?;
        Ok(session)
    }
}

/// Where statements come from.
pub enum Input {
    Sql(String),
    File(PathBuf),
    Stdin,
}

impl Arguments {
    /// The process's arguments, and its `-c` and `-f` in the order given. Exits on bad usage.
    pub fn read() -> (Self, Vec<Input>) {
        let matches = Self::command().get_matches();
        let arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(command) = matches.subcommand_name() {
            let mut options = Self::command();
            let is_idle = |id: &str| {
                let applies =
                    matches!((command, id), ("rules", "catalog") | ("cache", "catalog" | "settings" | "format"));
                matches.value_source(id) == Some(ValueSource::CommandLine) && !applies
            };
            let idle = options.get_arguments().find(|option| is_idle(option.get_id().as_str()));
            if let Some(option) = idle.and_then(|option| option.get_long()).map(str::to_owned) {
                options.error(ErrorKind::ArgumentConflict, format!("--{option} does not apply to `{command}`")).exit();
            }
        }
        let inputs = arguments.inputs(&matches);
        (arguments, inputs)
    }

    fn inputs(&self, matches: &ArgMatches) -> Vec<Input> {
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let sql = positions("sql").zip(self.sql.iter().cloned().map(Input::Sql));
        let files = positions("file").zip(self.file.iter().cloned().map(Input::File));
        sql.merge_by(files, |a, b| a.0 < b.0).map(|(_, input)| input).collect()
    }
}

/// The catalog that was named, or else the one in the working directory.
pub fn catalog(named: Option<&Path>) -> Option<&Path> {
    named.or(Some(Path::new("tukwila.toml")).filter(|path| path.exists()))
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it has no `=`")?;
    Ok((name.to_owned(), value.to_owned()))
}
