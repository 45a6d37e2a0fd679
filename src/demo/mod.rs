//! `tukwila demo`: a real query over sources that are made up, slow and unreliable.

mod data;
mod mirror;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use axum::body::Bytes;
use crossterm::style::Stylize;
use tukwila_engine::analyze::Analysis;

use crate::arguments::Options;
use crate::failure::{Failure, Result};
use crate::print::Destination;
use crate::shell::Shell;
use crate::terminal::{self, Stream};

const STORY: &str = "\
A shop keeps its customers and orders in local files. Its carrier publishes parcel tracking as a CSV file on two slow
web servers, one of which is about to die in the middle of the download. Nothing tells the planner that the few
wholesale customers place most of the orders.
";

const QUERY: &str = "\
select c.name, count(*) as late_parcels, sum(o.total) as value, max(p.days) as worst_days
from customers c
join orders o on o.customer_id = c.id
join parcels p on p.track_no = o.track_no
where c.segment = 'wholesale' and p.status = 'Delayed'
group by c.name
order by value desc
limit 5";

pub async fn run() -> Result<ExitCode> {
    let folder = tempfile::tempdir().map_err(Failure::io("make a folder for the demo"))?;
    let catalog = folder.path().join("tukwila.toml");
    set_up(folder.path(), &catalog).await.map_err(Failure::io("set up the demo's sources"))?;
    let mut shell = Shell::open(&Options { catalog: Some(catalog), ..Options::default() })?;

    section("The sources", STORY).await?;
    section("The query", &format!("{QUERY};\n")).await?;
    section("The answer", "").await?;
    let monitor = shell.statement(QUERY).await?;
    section("What the engine did", &Analysis::of(&monitor).text(terminal::size().0)).await?;
    Ok(shell.close().await)
}

async fn set_up(folder: &Path, catalog: &Path) -> std::io::Result<()> {
    let data = data::generate();
    fs::write(folder.join("customers.csv"), data.customers)?;
    fs::write(folder.join("orders.csv"), data.orders)?;
    let parcels = Bytes::from(data.parcels);
    let doomed = mirror::serve(parcels.clone(), Some(parcels.len() / 4)).await?;
    let steady = mirror::serve(parcels, None).await?;
    let tables = format!(
        r#"
        tables.customers.url = "customers.csv"
        tables.orders.url = "orders.csv"
        tables.parcels.url = "http://{doomed}/parcels.csv"
        tables.parcels.mirrors = [{{ name = "backup", url = "http://{steady}/parcels.csv" }}]
        "#
    );
    fs::write(catalog, tables)
}

async fn section(title: &str, text: &str) -> Result<()> {
    let mut out = Destination::stdout();
    out.write_styled(&format!("\n{}\n\n", Stream::Stdout.paint(title.bold()))).await?;
    out.write(text).await
}
