//! An analysis as one page that needs no other file and runs no script.

use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use tukwila_monitor::{Entry, Record};

use super::lane::{Activity, Lane, Stretch};
use super::{Analysis, time};

const HEAD: &str = include_str!("head.html");

impl Analysis {
    pub fn html(&self) -> String {
        let headlines = self.headlines().iter().map(|line| format!("<p>{}</p>", escape(line))).join("\n");
        let firings = self.firings().iter().map(|(rule, records)| marks(rule, records, self.took)).join("\n");
        let headings = Lane::HEADINGS.map(|heading| format!("<th>{heading}</th>")).join("");
        let lanes = self.timeline.iter().map(|lane| row(lane, self.took)).join("\n");
        let legend = Activity::NAMED.map(|(activity, name)| format!(r#"<i class="{activity:?}"></i>{name}"#)).join("");
        let section = |(heading, lines): &(String, Vec<String>)| {
            format!(
                "<details open><summary>{}</summary><pre>{}</pre></details>",
                escape(heading),
                escape(&lines.join("\n"))
            )
        };
        format!(
            "{HEAD}<h1>Where did the time go?</h1>\n{headlines}\n<table>\n<tr><th></th>{headings}<th class=\"axis\">{}</th></tr>\n\
             {firings}\n{lanes}\n</table>\n<p class=\"legend\">{legend}<mark></mark>rule fired</p>\n{}\n</html>\n",
            time(self.took),
            self.sections().iter().map(section).join("\n"),
        )
    }

    /// By rule, in the order in which they first fired.
    fn firings(&self) -> IndexMap<&str, Vec<&Record>> {
        let mut firings = IndexMap::<_, Vec<_>>::new();
        for record in &self.fired {
            if let Entry::Rule { rule, .. } = &record.entry {
                firings.entry(rule.as_str()).or_default().push(record);
            }
        }
        firings
    }
}

/// A rule's row: a mark at each time that it fired, or at one of several that would cover each other.
fn marks(rule: &str, records: &[&Record], whole: Duration) -> String {
    let placed = records.iter().map(|record| ((100.0 * record.at.div_duration_f64(whole)).min(100.0), record));
    let marks = placed.unique_by(|(left, _)| (2.0 * left) as u8).map(|(left, record)| {
        format!(r#"<mark style="left:{left:.2}%" title="{}"></mark>"#, escape(record.to_string().trim_start()))
    });
    let actions = records.iter().flat_map(|record| match &record.entry {
        Entry::Rule { actions, .. } => &actions[..],
        _ => &[],
    });
    let (rule, actions) = (escape(rule), escape(&actions.unique().take(3).join(", ")));
    format!(
        r#"<tr class="rule"><th title="{rule}">{rule}</th><td colspan="3">{actions}</td><td class="bar"><div>{}</div></td></tr>"#,
        marks.collect::<String>()
    )
}

fn row(lane: &Lane, whole: Duration) -> String {
    let percent = |part: Duration| 100.0 * part.div_duration_f64(whole);
    let block = |Stretch { activity, from, to }: &Stretch| {
        let (left, width) = (percent(*from), percent(*to - *from));
        format!(r#"<i class="{activity:?}" style="left:{left:.2}%;width:{width:.2}%"></i>"#)
    };
    let figures = lane.figures().map(|figure| format!("<td>{figure}</td>")).join("");
    let totals =
        format!("{} waiting, {} transfer, {} local work", time(lane.waiting), time(lane.transfer), time(lane.local));
    format!(
        r#"<tr><th style="padding-left:{}em">{}</th>{figures}<td class="bar" title="{totals}"><div>{}</div></td></tr>"#,
        lane.depth,
        escape(&lane.title()),
        lane.stretches.iter().map(block).join(""),
    )
}

/// For text between tags, or in an attribute in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
