//! Live progress of a long query: a line for each source, and the rules that fired last.

use std::collections::VecDeque;
use std::time::Duration;

use bytesize::ByteSize;
use itertools::Itertools;
use tukwila::monitor::{Entry, Kind, Monitor, Reading, State};

use crate::terminal::{self, Stream, count, time};

/// A quicker query shows no progress, which would only flicker.
const DELAY: Duration = Duration::from_millis(400);
const REFRESH: Duration = Duration::from_millis(100);

/// A shorter silence is an ordinary round trip.
const NOTABLE_SILENCE: Duration = Duration::from_millis(300);

const MOST_SOURCES: usize = 8;
const MOST_RULES: usize = 3;

/// Shows progress while `work` runs, if a person is watching.
pub async fn shown<T>(monitor: &Monitor, work: impl Future<Output = T>) -> T {
    let outcome = tokio::select! {
        outcome = work => outcome,
        never = draw(monitor) => never,
    };
    terminal::clear_status();
    outcome
}

async fn draw(monitor: &Monitor) -> ! {
    // The reader of a pipe, such as a pager, may be drawing on the same screen.
    let to_file = || std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
    if !(Stream::Stderr.is_screen() && (Stream::Stdout.is_terminal() || to_file())) {
        std::future::pending::<()>().await;
    }
    tokio::time::sleep(DELAY).await;
    let (mut records, mut fired) = (monitor.follow(), VecDeque::new());
    loop {
        while let Ok(record) = records.try_recv() {
            if let Entry::Rule { .. } = record.entry {
                fired.push_back(record.to_string());
                fired.drain(..fired.len().saturating_sub(MOST_RULES));
            }
        }
        let mut lines = lines(&monitor.snapshot(), monitor.now());
        lines.extend(fired.iter().cloned());
        terminal::show_status(&lines);
        tokio::time::sleep(REFRESH).await;
    }
}

fn lines(parts: &[Reading], now: Duration) -> Vec<String> {
    let sources = parts.iter().filter(|part| part.kind == Kind::Source);
    let sources = sources.sorted_by_key(|source| source.ended.is_some()).take(MOST_SOURCES).collect_vec();
    let width = sources.iter().map(|source| source.name.chars().count()).max().unwrap_or(0).min(40);
    let line = |source: &&Reading| {
        let (name, rows) = (terminal::cut(&source.name, width), count(source.rows as usize, "row"));
        let received = if source.bytes > 0 { ByteSize(source.bytes).to_string() } else { String::new() };
        format!("  {name:width$} {rows:>16} {received:>11}  {}", activity(source))
    };
    let heading = format!("{}, {} so far (Ctrl-C cancels)", time(now), count(parts[0].rows as usize, "row"));
    [heading].into_iter().chain(sources.iter().map(line)).collect()
}

fn activity(source: &Reading) -> String {
    match source.state {
        State::Closed => "done".to_owned(),
        State::Failed => "failed".to_owned(),
        _ if source.silence >= NOTABLE_SILENCE => format!("waiting for {}", time(source.silence)),
        _ => count(source.rate as usize, "row") + "/s",
    }
}
