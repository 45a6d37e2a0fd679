//! An analysis for a terminal.

use std::time::Duration;

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::lane::{Activity, Lane};
use super::{Analysis, count, time};

/// About a screenful. Of a wider query, the lanes that took longest are shown.
const MOST_LANES: usize = 60;
const SHORTEST_BAR: usize = 20;

impl Analysis {
    /// The whole account, with bars that fit in `width` columns.
    pub fn text(&self, width: usize) -> String {
        let mut text = self.timeline(width);
        for (heading, lines) in self.sections() {
            text += &format!("\n{}\n", printable(&heading));
            lines.iter().for_each(|line| text += &format!("  {}\n", printable(line)));
        }
        text
    }

    /// Only the verdict and the bars.
    pub fn timeline(&self, width: usize) -> String {
        let busiest =
            self.timeline.iter().enumerate().sorted_by_key(|(_, lane)| lane.waiting + lane.transfer + lane.local);
        let lanes = busiest.rev().take(MOST_LANES).sorted_by_key(|(at, _)| *at).map(|(_, lane)| lane).collect_vec();
        let cells = |lane: &&Lane| ("  ".repeat(lane.depth) + &printable(&lane.title()), lane.figures());
        let rows = [(String::new(), Lane::HEADINGS.map(str::to_owned))]
            .into_iter()
            .chain(lanes.iter().map(cells))
            .collect_vec();
        let titles = rows.iter().map(|(title, _)| title.width()).max().unwrap_or_default();
        let figures = [0, 1, 2].map(|at| rows.iter().map(|(_, figures)| figures[at].len()).max().unwrap_or_default());
        let margin = titles + figures.iter().map(|width| width + 2).sum::<usize>() + 2;
        let length = width.saturating_sub(margin).max(SHORTEST_BAR);

        let axis = format!("0{:>1$}", time(self.took), length - 1);
        let bars = [axis].into_iter().chain(lanes.iter().map(|lane| bar(lane, self.took, length)));
        let mut lines = self.headlines().iter().map(|line| printable(line)).collect_vec();
        lines.push(String::new());
        for ((title, cells), bar) in rows.iter().zip(bars) {
            let cells = cells.iter().zip(figures).map(|(cell, width)| format!("  {cell:>width$}")).join("");
            lines.push(format!("{title}{}{cells}  {bar}", " ".repeat(titles - title.width())));
        }
        if self.timeline.len() > lanes.len() {
            lines.push(format!("and {} shorter ones", count((self.timeline.len() - lanes.len()) as u64)));
        }
        let legend = Activity::NAMED.map(|(activity, name)| format!("{} {name}", shade(activity)));
        lines.push(" ".repeat(margin) + &legend.join("  "));
        lines.iter().map(|line| format!("{}\n", line.trim_end())).join("")
    }
}

/// Each character shows what the part did most in its slice of the time.
fn bar(lane: &Lane, whole: Duration, length: usize) -> String {
    let slice = |at: usize| {
        let edge = |at: usize| whole.mul_f64(at as f64 / length as f64);
        let (from, to) = (edge(at), edge(at + 1));
        let mut spent = [Duration::ZERO; 3];
        for stretch in &lane.stretches {
            spent[stretch.activity as usize] += stretch.to.min(to).saturating_sub(stretch.from.max(from));
        }
        let most = Activity::NAMED
            .into_iter()
            .zip(spent)
            .filter(|(_, spent)| !spent.is_zero())
            .max_by_key(|(_, spent)| *spent);
        most.map_or(' ', |((activity, _), _)| shade(activity))
    };
    (0..length).map(slice).collect()
}

fn shade(activity: Activity) -> char {
    match activity {
        Activity::Waiting => '░',
        Activity::Transfer => '▒',
        Activity::Local => '█',
    }
}

/// Names, causes and requests come from outside, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|each| if each.is_control() { each.escape_default().to_string() } else { each.to_string() })
        .collect()
}
