//! Runs statements on a session and shows what comes of them.

mod command;
mod progress;
mod script;
mod trace;

use std::process::ExitCode;
use std::time::Duration;

use datafusion::common::ScalarValue;
use futures::{TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tukwila::monitor::Monitor;
use tukwila::{Output, Parameters, Query, Session};

pub use self::command::COMMANDS;
pub use self::script::is_whole;
use self::trace::Trace;
use crate::arguments::Options;
use crate::failure::{Failure, Result};
use crate::print::{self, Destination, Format};
use crate::terminal;

/// The exit status after a result that is partial or comes from a fallback.
const PARTIAL: u8 = 3;

/// At the prompt, a result stops after this many rows: a few screens, and little to ask of a slow source.
const PROMPT_ROWS: usize = 100;

/// At the prompt, a statement that kept its user waiting this long is timed unasked.
const NOTABLE_TIME: Duration = Duration::from_secs(1);

pub struct Shell {
    pub session: Session,
    parameters: Parameters,
    strict: bool,
    printer: Printer,
    trace: Trace,
    at_prompt: bool,
    timing: bool,
    /// How many script files are open.
    depth: usize,
    last_input: Option<script::LastInput>,
    status: ExitCode,
}

impl Shell {
    pub fn open(options: &Options) -> Result<Self> {
        let session = options.session.open()?;
        if options.strict {
            session.set("partial", "error")?;
        }
        let parameter = |(name, value): &(String, String)| (name.clone(), ScalarValue::from(value.as_str()));
        Ok(Self {
            session,
            parameters: options.parameters.iter().map(parameter).collect(),
            strict: options.strict,
            printer: Printer { format: options.format, out: Destination::stdout(), terminal_rows: usize::MAX },
            trace: Trace::create(options.trace.as_deref())?,
            at_prompt: false,
            timing: false,
            depth: 0,
            last_input: None,
            status: ExitCode::SUCCESS,
        })
    }

    /// For a person who types the statements: long results are cut, and each is summed up.
    pub fn at_prompt(mut self) -> Self {
        (self.at_prompt, self.printer.terminal_rows) = (true, PROMPT_ROWS);
        self
    }

    /// Lets cancels reach the sources, and gives the exit status that the results call for.
    pub async fn close(self) -> ExitCode {
        self.session.shutdown().await;
        self.status
    }

    /// Runs one statement and prints its result.
    pub async fn statement(&mut self, sql: &str) -> Result<Monitor> {
        let query = self.session.query(sql, &self.parameters)?;
        let monitor = query.monitor().clone();
        let printing = progress::shown(&monitor, self.printer.print(query));
        let printed = self.trace.follow(&monitor, printing).await;
        if !monitor.labels().is_empty() {
            self.status = PARTIAL.into();
        }
        let remarks = [monitor.warnings(), monitor.labels()].concat();
        if self.strict && printed.is_ok() && !remarks.is_empty() {
            return Err(Failure::Strict(remarks.join("; ")));
        }
        remarks.iter().for_each(|remark| terminal::warn(remark));
        monitor.staleness().inspect(|staleness| terminal::note(&staleness.to_string()));
        self.sum_up(printed?, monitor.now());
        Ok(monitor)
    }

    fn sum_up(&self, printed: Printed, took: Duration) {
        let what = match printed {
            Printed::Rows(rows) => terminal::count(rows, "row"),
            Printed::FirstRows(rows) => format!("first {}", terminal::count(rows, "row")),
            Printed::NoRows => "done".to_owned(),
        };
        let is_timed = self.timing || (self.at_prompt && took >= NOTABLE_TIME);
        let time = if is_timed { format!(" in {}", terminal::time(took)) } else { String::new() };
        match printed {
            Printed::FirstRows(_) => {
                terminal::tell(format_args!("{what}{time}; there are more (\\limit off shows all)"))
            }
            _ if self.at_prompt || is_timed => terminal::note(&(what + &time)),
            _ => {}
        }
    }
}

struct Printer {
    format: Format,
    out: Destination,
    /// A result on a terminal stops after this many rows.
    terminal_rows: usize,
}

#[derive(Clone, Copy)]
enum Printed {
    Rows(usize),
    FirstRows(usize),
    NoRows,
}

impl Printer {
    async fn print(&mut self, mut query: Query) -> Result<Printed> {
        let schema = query.schema().await?;
        if query.output() != Output::Rows {
            return print::lines(schema, query.err_into(), &mut self.out).await.map(|()| Printed::NoRows);
        }
        let limit = if self.out.is_terminal() { self.terminal_rows } else { usize::MAX };
        // It passes the limit only if there are more rows.
        let mut seen = 0;
        let batches = stream::try_unfold((query, &mut seen), async |(mut query, seen)| {
            let Some(room) = limit.checked_sub(*seen) else { return Ok(None) };
            let Some(batch) = query.try_next().await? else { return Ok(None) };
            *seen += batch.num_rows();
            Ok(Some((batch.slice(0, batch.num_rows().min(room)), (query, seen))))
        });
        print::rows(self.format, schema, batches, &mut self.out).await?;
        Ok(if seen > limit { Printed::FirstRows(limit) } else { Printed::Rows(seen) })
    }
}

/// Does `work` unless a signal comes first. Dropping the work is what cancels a query at its sources.
pub async fn unless<T>(kind: SignalKind, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = signal(kind).map_err(Failure::io("listen for signals"))?;
    tokio::select! {
        biased;
        _ = signals.recv() => Err(Failure::Signal(kind)),
        outcome = work => outcome,
    }
}
