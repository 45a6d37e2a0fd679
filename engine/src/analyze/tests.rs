use std::time::Duration;

use tokio::time::sleep;
use tukwila_monitor::{Attempt, Kind, Monitor, Options, Rulebook};

use super::Analysis;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// A source that is silent for 400 ms and sends for 400 ms, a replan, and 200 ms of local work.
async fn analysis(source: &str) -> Analysis {
    let monitor = Monitor::start(&Rulebook::builtin(), Options { adaptive: true, ..Options::default() });
    let collector = monitor.collector(&[source.to_owned()], None);
    monitor.planned("", String::new(), format!("frag1\n  scan1 {source}"), ms(1));
    let [first, last] = ["frag1", "frag2"].map(|name| monitor.query().child(Kind::Fragment, name));
    let rule = "rule surprise when closed(frag1) if card(scan1) > 2 * est_card(scan1) then replan";
    monitor.emit(tukwila_rules::parse("plan", rule).unwrap(), &first);
    let scan = first.scan("scan1", &["t".to_owned()], &collector);
    scan.estimate(1000.0);
    last.wait();
    first.open();
    scan.open();
    let download = |attempt: Attempt| async move {
        attempt.request(&format!("GET {source}"));
        sleep(ms(395)).await;
        for _ in 0..81 {
            sleep(ms(5)).await;
            attempt.received(1 << 16);
        }
        Ok(())
    };
    collector.run_alone(download).await.unwrap();
    for part in [&scan, &first] {
        part.add_rows(25_000);
        part.close();
    }
    monitor.planned("surprise", "frag0\n  guess".into(), "frag2\n  stored frag1".into(), ms(2));
    last.open();
    sleep(ms(200)).await;
    for part in [last, monitor.query()] {
        part.add_rows(1);
        part.close();
    }
    Analysis::of(&monitor)
}

#[tokio::test(start_paused = true)]
async fn text_shows_bars_plans_and_rules() {
    let expected = "\
1 row in 1.00s. ups held the query up: 400ms waiting and 400ms transferring 5.1 MiB.

             rows  estimate  received  0              1.00s
ups        25,000             5.1 MiB  ░░░░░░░░▒▒▒▒▒▒▒▒
frag1      25,000                      ░░░░░░░░▒▒▒▒▒▒▒▒
  scan1 t  25,000     1,000            ░░░░░░░░▒▒▒▒▒▒▒▒
frag2           1                      ░░░░░░░░░░░░░░░░████
                                       ░ waiting  ▒ transfer  █ local work

Plan at 0.0ms, in 1.0ms
  frag1
    scan1 ups

Replan at 800ms, in 2.0ms: surprise
  before:
    frag0
      guess
  after:
    frag2
      stored frag1

Rules that fired
    0.800s  surprise fired on closed(frag1) with card(scan1) = 25000, est_card(scan1) = 1000: replan

Rules that did not
    0.000s  stripe did not fire on opened(ups) with copies(ups) = 1: its condition is false
    0.250s  hedge did not fire on timeout(ups, 250ms) with healthy(ups) = 1: its condition is false

Requests
    0.000s  asked ups: GET ups
";
    let text = analysis("ups").await.text(0);
    assert_eq!(text, expected, "\n{text}");
}

#[tokio::test(start_paused = true)]
async fn json_has_the_same_facts() {
    let json: serde_json::Value = serde_json::from_str(&analysis("ups").await.json()).unwrap();
    assert_eq!((&json["held_up_by"], &json["fired"][0]["rule"]), (&"ups".into(), &"surprise".into()));
    let times = |lane: usize| ["waiting_ms", "transfer_ms", "local_ms"].map(|key| json["timeline"][lane][key].as_f64());
    assert_eq!([times(0), times(3)], [[400.0, 400.0, 0.0].map(Some), [800.0, 0.0, 200.0].map(Some)]);
}

#[tokio::test(start_paused = true)]
async fn data_stays_text() {
    let analysis = analysis("<script>\x1b[2J").await;
    assert!(!analysis.html().contains("<script") && analysis.html().contains("GET &lt;script&gt;"));
    assert!(!analysis.text(80).contains('\x1b') && analysis.text(80).contains(r"GET <script>\u{1b}[2J"));
}
