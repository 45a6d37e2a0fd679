//! Backslash commands, named as in psql where psql has them.

use std::path::Path;
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use futures::stream;

use super::Shell;
use crate::failure::{Failure, Result};
use crate::print::{self, Destination, Format};
use crate::terminal::{self, note};

/// The name of each, its arguments and what it does.
pub const COMMANDS: &[(&str, &str, &str)] = &[
    (r"\d", "[TABLE]", "describe a table, or list them all"),
    (r"\dt", "", "list tables and views"),
    (r"\sources", "", "show the health and latency of every source"),
    (r"\rules", "[load FILE | reload]", "list your rules, load a file, or read all again"),
    (r"\save", "[FILE]", "write sources and views to the catalog file"),
    (r"\i", "FILE", "run a script"),
    (r"\o", "[FILE]", "send results to a file, or to the screen again"),
    (r"\format", "NAME", "table, csv, json, ndjson, markdown or expanded"),
    (r"\x", "[on | off]", "show a line for each column"),
    (r"\limit", "ROWS | off", "cut results on the screen after this many rows"),
    (r"\timing", "[on | off]", "show how long each statement takes"),
    (r"\?", "", "show this help"),
    (r"\q", "", "quit, as Ctrl-D does"),
];

const EXAMPLES: &str = "
Tab completes, Ctrl-R searches the history, and Ctrl-C cancels. Things to try:

  select * from 'data/*.csv';
  attach 'postgres://app@localhost/sales' as sales;
  create view big as select * from sales.orders where total > 1000;
  explain analyze select count(*) from big;
  set timeout = '30s';
";

impl Shell {
    pub(super) async fn command(&mut self, line: &str) -> Result<()> {
        let (name, argument) = first_word(line.trim_end_matches(';'));
        let misused = || misuse(name);
        let switch = |now: bool| match argument {
            "" => Ok(!now),
            "on" | "off" => Ok(argument == "on"),
            _ => Err(misused()),
        };
        let state = |on| if on { "on" } else { "off" };
        match (name, argument) {
            (r"\d" | r"\dt", "") => _ = self.statement("show tables").await?,
            (r"\d", table) => _ = self.statement(&format!("describe {table}")).await?,
            (r"\sources", "") => self.sources().await?,
            (r"\rules", _) => self.rules(argument).await?,
            (r"\save", _) => self.save(Some(argument).filter(|file| !file.is_empty()).map(path))?,
            (r"\i", file) if !file.is_empty() => self.include(path(file)).await?,
            (r"\o", "") => self.printer.out = Destination::stdout(),
            (r"\o", file) => self.printer.out = Destination::file(path(file))?,
            (r"\format", _) => self.printer.format = Format::from_str(argument, true).map_err(|_| misused())?,
            (r"\x", _) => {
                let on = switch(self.printer.format == Format::Expanded)?;
                self.printer.format = if on { Format::Expanded } else { Format::Table };
                note(&format!("expanded display is {}", state(on)));
            }
            (r"\limit", "off") => self.printer.terminal_rows = usize::MAX,
            (r"\limit", rows) => self.printer.terminal_rows = rows.parse().map_err(|_| misused())?,
            (r"\timing", _) => {
                self.timing = switch(self.timing)?;
                note(&format!("timing is {}", state(self.timing)));
            }
            (r"\?", _) => Destination::stdout().write(&help()).await?,
            (r"\q", "") => return Err(Failure::Done),
            _ => return Err(misused()),
        }
        Ok(())
    }

    async fn sources(&mut self) -> Result<()> {
        let sources = self.session.sources().await;
        let column =
            |cell: fn(&_) -> Option<String>| Arc::new(StringArray::from_iter(sources.iter().map(cell))) as ArrayRef;
        let batch = RecordBatch::try_from_iter([
            ("source", column(|source| Some(source.name.clone()))),
            ("kind", column(|source| Some(source.kind.to_owned()))),
            ("location", column(|source| Some(source.location.clone()))),
            ("health", column(|source| Some(if source.latency.is_ok() { "up" } else { "down" }.to_owned()))),
            ("latency", column(|source| source.latency.clone().ok().map(terminal::time))),
        ])?;
        print::rows(self.printer.format, batch.schema(), stream::iter([Ok(batch)]), &mut self.printer.out).await?;
        // In a cell, the cause would be cut.
        sources.iter().filter_map(|source| source.latency.as_ref().err()).for_each(|cause| terminal::warn(cause));
        Ok(())
    }

    async fn rules(&mut self, argument: &str) -> Result<()> {
        match first_word(argument) {
            ("" | "list", "") => {
                let rules = self.session.rules();
                let text: String = rules.iter().map(|(origin, rule)| format!("# {origin}\n{rule}\n\n")).collect();
                self.printer.out.write(&text).await?;
            }
            ("load", file) if !file.is_empty() => self.session.load_rules(path(file))?,
            ("reload", "") => self.session.reload_rules()?,
            _ => return Err(misuse(r"\rules")),
        }
        let rules = terminal::count(self.session.rules().len(), "rule");
        note(&format!("{rules} of your own; `tukwila rules builtin` prints the built-in ones"));
        Ok(())
    }

    fn save(&self, path: Option<&Path>) -> Result<()> {
        match self.session.save(path)?.join(", ").as_str() {
            "" => note("saved"),
            variables => terminal::tell(format_args!("saved without secrets; to use it, set {variables}")),
        }
        Ok(())
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn path(argument: &str) -> &Path {
    Path::new(argument.trim_matches(['\'', '"']))
}

fn misuse(name: &str) -> Failure {
    Failure::Usage(match COMMANDS.iter().find(|command| command.0 == name) {
        Some((_, arguments, purpose)) => format!("usage: {name} {arguments} ({purpose})"),
        None => format!(r"there is no command {name}; \? lists them"),
    })
}

fn help() -> String {
    let line = |(name, arguments, purpose): &(_, _, _)| format!("  {:28} {purpose}\n", format!("{name} {arguments}"));
    COMMANDS.iter().map(line).collect::<String>() + EXAMPLES
}
