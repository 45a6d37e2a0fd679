//! Runs statements on a session and shows what comes of them.

mod script;
mod watch;

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;
use std::process::ExitCode;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::{TryStreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};
use tukwila_engine::session::{Output, Parameters, Query, Session};

use self::watch::Watch;
use crate::arguments::Options;
use crate::failure::{Failure, Result};
use crate::print::{self, Destination, Format};
use crate::terminal;

const DEFAULT_CATALOG: &str = "tukwila.toml";

/// The exit status after a result that is partial or comes from a fallback.
const PARTIAL: u8 = 3;

pub struct Shell {
    pub session: Session,
    parameters: Parameters,
    strict: bool,
    printer: Printer,
    trace: Option<BufWriter<File>>,
    status: ExitCode,
}

impl Shell {
    pub fn open(options: &Options) -> Result<Self> {
        let catalog = options.catalog.as_deref().or(Some(Path::new(DEFAULT_CATALOG)).filter(|path| path.exists()));
        let session = Session::open(catalog, options.memory_limit.map(|limit| limit.as_u64() as usize))?;
        options.rules.iter().try_for_each(|path| session.load_rules(path))?;
        options.settings.iter().try_for_each(|(key, value)| session.set(key, value))?;
        let parameter = |(name, value): &(String, String)| (name.clone(), ScalarValue::from(value.as_str()));
        let trace = options.trace.as_deref().map(|path| File::create(path).map_err(Failure::opening(path)));
        Ok(Self {
            session,
            parameters: options.parameters.iter().map(parameter).collect(),
            strict: options.strict,
            printer: Printer { format: options.format, out: Destination::stdout(), terminal_rows: usize::MAX },
            trace: trace.transpose()?.map(BufWriter::new),
            status: ExitCode::SUCCESS,
        })
    }

    /// Lets cancels reach the sources, and gives the exit status that the results call for.
    pub async fn close(self) -> ExitCode {
        self.session.shutdown().await;
        self.status
    }

    async fn statement(&mut self, sql: &str) -> Result<()> {
        let mut query = self.session.query(sql, &self.parameters)?;
        let monitor = query.monitor().clone();
        let mut watch = Watch::new(&monitor, self.trace.as_mut());
        let printed = watch.during(self.printer.print(&mut query)).await;
        let (warnings, labels) = (query.warnings(), query.labels());
        drop(query);
        let traced = watch.finish();
        if !labels.is_empty() {
            self.status = PARTIAL.into();
        }
        let remarks = [warnings, labels].concat();
        if self.strict && printed.is_ok() && !remarks.is_empty() {
            return Err(Failure::Strict(remarks.join("; ")));
        }
        remarks.iter().for_each(|remark| terminal::warn(remark));
        printed.and(traced)
    }
}

struct Printer {
    format: Format,
    out: Destination,
    /// A result on a terminal stops after this many rows.
    terminal_rows: usize,
}

impl Printer {
    async fn print(&mut self, query: &mut Query) -> Result<()> {
        let (schema, output) = (query.schema().await?, query.output());
        let is_cut = output == Output::Rows && self.out.is_terminal();
        let limit = if is_cut { self.terminal_rows } else { usize::MAX };
        let mut seen = 0;
        let batches = stream::try_unfold((query, &mut seen), async |(query, seen)| {
            let batch = next_within(limit, query, seen).await?;
            Ok(batch.map(|batch| (batch, (query, seen))))
        });
        match output {
            Output::Rows => print::rows(self.format, schema, batches, &mut self.out).await,
            Output::Text | Output::Nothing => print::lines(schema, batches, &mut self.out).await,
        }
    }
}

/// The next rows among the first `limit`. `seen` ends up above `limit` only if there are more.
async fn next_within(limit: usize, query: &mut Query, seen: &mut usize) -> Result<Option<RecordBatch>> {
    let Some(room) = limit.checked_sub(*seen) else { return Ok(None) };
    let Some(batch) = query.try_next().await? else { return Ok(None) };
    *seen += batch.num_rows();
    Ok(Some(batch.slice(0, batch.num_rows().min(room))))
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
