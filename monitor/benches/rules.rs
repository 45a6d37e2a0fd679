//! What rules cost a query of 1,000 open sources: `cargo bench -p tukwila-monitor --bench rules`.
//!
//! Each source is opened, scanned for a simulated second in 100 batches, and closed. No rows are made and nothing is
//! waited for, so the times are the monitor's alone.

use std::time::{Duration, Instant};

use tukwila_monitor::{Kind, Monitor, Options, Rulebook};

const SOURCES: usize = 1000;
const RULES: usize = 1000;

/// The text of the nth rule.
type Writer = fn(usize) -> String;

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let cost = |rules: &Rulebook| fastest(|| runtime.block_on(query(rules)));
    let base = cost(&Rulebook::builtin());
    println!("{SOURCES} sources, built-in rules only: {base:.2?}");
    let sets: [(&str, Writer); 4] = [
        ("each naming a source", |n| {
            format!("when closed(s{n}) or timeout(s{n}, 5s) if card(s{n}) > 2 * est_card(s{n}) then replan")
        }),
        ("each picking a source by name(s)", |n| {
            format!("when closed(source s) if name(s) = \"s{n}\" and card(s) > 1e9 then replan")
        }),
        ("each watching all sources", |n| format!("when timeout(source s, {}ms) then reschedule", 5000 + n)),
        ("each triggered by all sources", |n| format!("when closed(source s) if card(s) = {n} then replan")),
    ];
    for (what, write) in sets {
        let text: String = (0..RULES).map(|n| write(n) + "\n").collect();
        let parse = || tukwila_rules::parse("", &text).unwrap();
        let (parsing, cost) = (fastest(|| drop(parse())), cost(&Rulebook::builtin().with(parse())));
        println!("with {RULES} rules, {what}: {cost:.2?} (parsed in {parsing:.2?})");
    }
}

fn fastest(mut work: impl FnMut()) -> Duration {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    (0..10).map(time).min().unwrap()
}

async fn query(rules: &Rulebook) {
    let monitor = Monitor::start(rules, Options { adaptive: true, ..Options::default() });
    let fragment = monitor.query().child(Kind::Fragment, "frag1");
    let mut scans = vec![];
    for n in 0..SOURCES {
        let names = [format!("s{n}")];
        let collector = monitor.collector(&names, None);
        collector.run(|_| async { Ok(()) }).await.unwrap();
        let scan = fragment.scan(&format!("scan{n}"), &names, &collector);
        scan.estimate(1e6);
        scan.open();
        scans.push(scan);
    }
    for _ in 0..100 {
        scans.iter().for_each(|scan| scan.add_rows(8192));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    scans.iter().for_each(|scan| scan.close());
    monitor.query().close();
}
