//! `tukwila demo`: a real query over sources that are made up, slow and unreliable.

mod data;
mod mirror;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use axum::body::Bytes;
use crossterm::style::Stylize;
use itertools::Itertools;
use tukwila::Analysis;
use tukwila::monitor::{Entry, Monitor, Record};

use crate::arguments::{Options, SessionOptions};
use crate::failure::{Failure, Result};
use crate::print::Destination;
use crate::shell::Shell;
use crate::terminal::{self, Stream};

const STORY: &str = "\
A shop keeps its wholesalers and its orders in local files. Nothing tells the
planner that those few customers place most of the orders. The carrier publishes
parcel tracking as a CSV file on two slow web servers, and the first of them
will die in the middle of the download.
";

const QUERY: &str = "\
select w.name, count(*) as parcels,
       count(*) filter (where p.status = 'Delayed') as late,
       max(p.days) as worst_days, sum(o.total) as value
from wholesalers w
join orders o on o.customer_id = w.id
join parcels p using (track_no)
group by w.name
order by late desc, w.name
limit 5";

pub async fn run() -> Result<ExitCode> {
    let folder = tempfile::tempdir().map_err(Failure::io("make a folder for the demo"))?;
    let catalog = folder.path().join("tukwila.toml");
    set_up(folder.path(), &catalog).await.map_err(Failure::io("set up the demo's sources"))?;
    let mut shell = Shell::open(&Options {
        session: SessionOptions { catalog: Some(catalog), ..Default::default() },
        ..Default::default()
    })?;

    section("The sources", STORY).await?;
    section("The query", &format!("{QUERY};\n")).await?;
    section("The answer", "").await?;
    let monitor = shell.statement(QUERY).await?;
    section("What the engine did", &decisions(&monitor)).await?;
    section("Where the time went", &Analysis::of(&monitor).timeline(terminal::size().0)).await?;
    Ok(shell.close().await)
}

async fn set_up(folder: &Path, catalog: &Path) -> std::io::Result<()> {
    let data = data::generate();
    fs::write(folder.join("wholesalers.csv"), data.wholesalers)?;
    fs::write(folder.join("orders.csv"), data.orders)?;
    let parcels = Bytes::from(data.parcels);
    let doomed = mirror::serve(parcels.clone(), Some(parcels.len() / 4)).await?;
    let steady = mirror::serve(parcels, None).await?;
    let tables = format!(
        r#"
        tables.wholesalers.url = "wholesalers.csv"
        tables.orders.url = "orders.csv"
        tables.parcels.url = "http://{doomed}/parcels.csv"
        tables.parcels.mirrors = [{{ name = "backup", url = "http://{steady}/parcels.csv" }}]
        "#
    );
    fs::write(catalog, tables)
}

/// The first failure of each part and the first firing of each rule.
fn decisions(monitor: &Monitor) -> String {
    let line = |record: Record| {
        let (subject, text) = match record.entry {
            Entry::Event { event: "error", target, detail, .. } => {
                (target.clone(), format!("{target} failed: {detail}"))
            }
            Entry::Rule { rule, on, values, actions, .. } => {
                (rule, format!("{on}, where {}\n{:10}so: {}", values.join(", "), "", actions.join(", ")))
            }
            _ => return None,
        };
        Some((subject, format!("{:>8}  {text}\n", terminal::time(record.at))))
    };
    monitor.records().into_iter().filter_map(line).unique_by(|line| line.0.clone()).map(|line| line.1).collect()
}

async fn section(title: &str, text: &str) -> Result<()> {
    let mut out = Destination::stdout();
    out.write_styled(&format!("\n{}\n\n", Stream::Stdout.paint(title.bold()))).await?;
    out.write(text).await
}
