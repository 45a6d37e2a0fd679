//! `tukwila cache`. Its comments are the text of `--help`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::{Args, Subcommand};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use futures::stream;
use tukwila::{SavedResult, Session};

use crate::arguments::{Options, assignment};
use crate::failure::Result;
use crate::print::{self, Destination, Format};
use crate::terminal;

#[derive(Args)]
pub struct Cache {
    #[command(subcommand)]
    command: Command,
    /// Name the folder, as in state_dir=DIR
    #[arg(id = "cache_settings", long = "set", value_name = "KEY=VALUE", value_parser = assignment, global = true)]
    settings: Vec<(String, String)>,
}

#[derive(Subcommand)]
enum Command {
    /// Print each saved result, newest first
    List {
        /// How to print them
        #[arg(long, value_enum)]
        format: Option<Format>,
    },
    /// Remove all saved results and learned statistics
    Clear,
}

impl Cache {
    /// `options` are those before the word `cache`.
    pub async fn run(self, options: &Options) -> Result<ExitCode> {
        let session = Session::open(None, None)?;
        options.session.settings.iter().chain(&self.settings).try_for_each(|(key, value)| session.set(key, value))?;
        match self.command {
            Command::List { format } => {
                let (results, troubles) = session.saved()?;
                troubles.iter().for_each(|trouble| terminal::warn(trouble));
                let (batch, format) = (table(&results)?, format.unwrap_or(options.format));
                print::rows(format, batch.schema(), stream::iter([Ok(batch)]), &mut Destination::stdout()).await?;
            }
            Command::Clear => {
                terminal::note(&format!("removed {}", terminal::count(session.clear_saved()?, "saved result")))
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn table(results: &[SavedResult]) -> Result<RecordBatch> {
    let numbers = |of: fn(&SavedResult) -> u64| Arc::new(UInt64Array::from_iter_values(results.iter().map(of))) as _;
    let tables = StringArray::from_iter_values(results.iter().map(|result| result.tables.join(", ")));
    Ok(RecordBatch::try_from_iter([
        ("tables", Arc::new(tables) as ArrayRef),
        ("rows", numbers(|result| result.rows as u64)),
        ("bytes", numbers(|result| result.bytes)),
        ("age_s", numbers(|result| result.age.as_secs())),
        ("took_ms", numbers(|result| result.took.as_millis() as u64)),
    ])?)
}
