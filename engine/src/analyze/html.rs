//! An analysis as one page that needs no other file and runs no script.

use std::time::Duration;

use itertools::Itertools;

use super::lane::{Activity, Lane, Stretch};
use super::{Analysis, time};

const HEAD: &str = include_str!("head.html");

impl Analysis {
    pub fn html(&self) -> String {
        let headlines = self.headlines().iter().map(|line| format!("<p>{}</p>", escape(line))).join("\n");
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
             {lanes}\n</table>\n<p class=\"legend\">{legend}</p>\n{}\n</html>\n",
            time(self.took),
            self.sections().iter().map(section).join("\n"),
        )
    }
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

/// For text between tags. No attribute holds anything from outside.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
