//! The meaning of events, names and actions in a user's rules.

use super::Mishap::*;
use super::*;

fn scan_of(site: &Site, name: &str, table: &str) -> Part {
    let scan = site.monitor.query().scan(name, &[table.into()], &site.collector);
    scan.open();
    scan
}

#[tokio::test(start_paused = true)]
async fn a_timeout_counts_only_waiting_and_is_armed_again_by_a_row() {
    let monitor = start("rule quiet when timeout(fragment f, 1s) then warn(\"quiet\")");
    let fragment = monitor.query().child(Kind::Fragment, "frag1");
    fragment.open();
    sleep(ms(5000)).await;
    let _awaited = fragment.awaited();
    for (wait, times) in [(990, 0), (20, 1), (5000, 1)] {
        sleep(ms(wait)).await;
        assert_eq!(fired(&monitor, "quiet"), times);
    }
    fragment.add_rows(1);
    sleep(ms(1010)).await;
    assert_eq!((fired(&monitor, "quiet"), monitor.warnings()), (2, vec!["quiet".into()]));
}

#[tokio::test(start_paused = true)]
async fn the_trace_says_what_a_rule_saw_and_why_it_did_not_fire() {
    let monitor = start(
        "rule runaway when threshold(join j, 10) or threshold(join j, 100) if card(j) > 5 * est_card(j) then fail(\"big\")
         rule unknown when closed(join1) if est_card(query) > 0 then replan",
    );
    let join = monitor.query().child(Kind::Join, "join1");
    join.estimate(10.0);
    join.open();
    (0..30).for_each(|_| join.add_rows(4));
    join.close();
    assert_eq!(
        decisions(&monitor),
        [
            "runaway did not fire on threshold(join1, 10) with card(join1) = 12, est_card(join1) = 10: its condition is false",
            "runaway fired on threshold(join1, 100) with card(join1) = 100, est_card(join1) = 10: fail(\"big\")",
            "unknown did not fire on closed(join1): est_card(query) is missing",
        ]
    );
    assert_eq!(monitor.stopped().await.cause, "big");
}

#[tokio::test(start_paused = true)]
async fn followers_get_the_whole_trace_as_json() {
    let monitor = start("");
    monitor.planned("", String::new(), "a plan".into(), ms(2));
    let mut records = monitor.follow();
    sleep(ms(5)).await;
    monitor.query().close();
    let mut lines = vec![];
    while let Some(record) = records.recv().await {
        lines.push(serde_json::to_string(&record).unwrap());
    }
    assert_eq!(
        lines,
        [
            r#"{"at_ms":0.0,"kind":"event","event":"opened","target":"query","part":"query"}"#,
            r#"{"at_ms":0.0,"kind":"plan","reason":"","text":"a plan","took_ms":2.0}"#,
            r#"{"at_ms":5.0,"kind":"event","event":"closed","target":"query","part":"query"}"#,
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn emitted_rules_hear_their_owner_end_and_then_end_too() {
    let monitor = start("");
    let [one, two] = ["frag1", "frag2"].map(|name| monitor.query().child(Kind::Fragment, name));
    one.open();
    let rules = "rule a when threshold(frag1, 1) then activate(frag2)  rule b when closed(fragment f) then replan";
    monitor.emit(tukwila_rules::parse("plan", rules).unwrap(), &one);
    one.add_rows(1);
    one.close();
    two.close();
    assert_eq!(
        monitor.take_orders(),
        [
            Order::Activate { rule: "a".into(), fragment: "frag2".into() },
            Order::Replan { rule: "b".into(), fragments: vec![] }
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn replans_and_attempts_have_budgets() {
    let monitor = start("when closed(fragment f) then replan  rule retry when error(mirror m) then retry(m)");
    let replan = |number| {
        monitor.query().child(Kind::Fragment, &format!("frag{number}")).close();
        monitor.take_orders().len()
    };
    assert_eq!((0..300).map(replan).sum::<usize>(), 256);
    let site = Site::new(&monitor, [server(&[(0, Die)])]);
    assert_eq!(site.fetch(1).await.unwrap_err().cause, "ups: connection reset (16 attempts)");
    assert!(
        decisions(&monitor).iter().any(|line| line.ends_with("retry(ups) refused: the budget of 16 attempts is spent"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_shared_name_fires_once_for_one_occurrence() {
    let rules =
        ["opened(ups)", "closed(ups)", "timeout(ups, 100ms)", "elapsed(ups, 50ms)", "threshold(ups, 1)", "error(ups)"];
    let text: String =
        rules.iter().enumerate().map(|(n, event)| format!("rule r{n} when {event} then warn(\"\")\n")).collect();
    for copies in 1..=2 {
        let monitor = start(&text);
        let site = Site::new(&monitor, (0..copies).map(|_| server(&[(0, Pause(ms(150))), (CHUNK, Cut)])));
        let scan = scan_of(&site, "scan1", "ups");
        let _awaited = scan.awaited();
        site.stream(3).await.unwrap();
        scan.add_rows(5);
        scan.close();
        assert_eq!([0, 1, 2, 3, 4, 5].map(|n| fired(&monitor, &format!("r{n}"))), [1; 6], "{copies} copies");
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_is_given_up_while_it_is_described_and_in_each_scan() {
    let rule = "rule late when elapsed(orders, 1s) then give_up(orders)";
    let monitor = start(rule);
    let collector = monitor.collector(&["sales".into()], None);
    let _opening = collector.opening(&["orders".into()]);
    let fault = collector.run(|_| std::future::pending::<Result<(), _>>()).await.unwrap_err();
    assert_eq!((fault.kind, monitor.now()), (FaultKind::GivenUp, ms(1000)));

    let monitor = start(rule);
    let collector = monitor.collector(&["shop".into()], None);
    drop(collector.opening(&["orders".into(), "items".into()]));
    let scan = |table: &str| monitor.query().scan("scan", &[table.into()], &collector);
    let (first, other) = (scan("orders"), scan("items"));
    assert_eq!(first.given_up().await, "late");
    assert_eq!((scan("orders").given_up_by(), other.given_up_by()), (Some("late".into()), None));
}

#[tokio::test(start_paused = true)]
async fn giving_up_the_query_spares_what_is_complete() {
    let monitor = start("rule deadline when elapsed(query, 1s) then give_up(query)");
    let [done, slow] = [(); 2].map(|()| scan_of(&Site::new(&monitor, [server(&[])]), "scan", "ups"));
    done.close();
    assert_eq!((slow.given_up().await, done.given_up_by()), ("deadline".into(), None));
}

#[tokio::test(start_paused = true)]
async fn giving_up_overrules_a_retry_and_needs_leave() {
    let rule = "rule spare when error(ups) then give_up(ups)";
    let monitor = start(rule);
    assert_eq!(Site::new(&monitor, [server(&[(0, Cut)])]).fetch(1).await.unwrap_err().kind, FaultKind::GivenUp);
    assert!(decisions(&monitor).iter().any(|line| line.ends_with("retry(ups) refused: overruled by spare")));

    let monitor = start_with(rule, Options { allow_partial: false, ..options() });
    let fault = Site::new(&monitor, [server(&[(0, Cut)])]).fetch(1).await.unwrap_err();
    assert!(fault.kind == FaultKind::Stopped && fault.cause.starts_with("rule spare gave up ups;"), "{fault}");
}

#[tokio::test(start_paused = true)]
async fn a_deactivated_copy_is_not_contacted() {
    let rule = "rule spare when opened(query) then deactivate(ups)";
    let site = Site::new(&start(rule), [server(&[]), server(&[])]).proved_equal();
    site.fetch(20).await.unwrap();
    assert_eq!(site.requests(), [0, 20]);
    let fault = Site::new(&start(rule), [server(&[])]).fetch(1).await.unwrap_err();
    assert_eq!(fault.cause, "ups: deactivated by rule spare");
}

#[tokio::test(start_paused = true)]
async fn a_race_keeps_the_fastest() {
    let monitor = start("when opened(ups) then set_policy(ups, race)");
    let site = Site::new(&monitor, [Server { bytes_per_second: 5e6, ..server(&[]) }, server(&[])]);
    site.fetch(1).await.unwrap();
    site.fetch(5).await.unwrap();
    assert_eq!(site.requests(), [1, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_disturbs_nothing() {
    let monitor = start("");
    let site = Site::new(&monitor, [server(&[]), server(&[])]);
    let probe = site.collector.run_on(1, |_| async {
        sleep(ms(60_000)).await;
        Err::<(), _>(Fault::permanent("403"))
    });
    assert_eq!(probe.await.unwrap_err().cause, "403");
    assert_eq!((site.collector.healthy(), fired(&monitor, "hedge")), (vec![0, 1], 0));
}

#[tokio::test(start_paused = true)]
async fn the_timeout_setting_and_cancel_stop_running_units() {
    let monitor = start_with("", Options { timeout: Some(ms(1500)), ..options() });
    let fault = Site::new(&monitor, [server(&[(0, Hang)])]).fetch(1).await.unwrap_err();
    assert_eq!((fault.cause.as_str(), monitor.now()), ("the query took longer than its timeout of 1.5s", ms(1500)));

    let monitor = start("");
    let site = Site::new(&monitor, [server(&[(0, Hang)])]);
    let (outcome, ()) = tokio::join!(site.fetch(1), async { monitor.cancel() });
    assert_eq!(outcome.unwrap_err().kind, FaultKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_tells_waiting_from_transfer() {
    let monitor = start("");
    Site::new(&monitor, [server(&[(UNIT, Pause(ms(200)))])]).stream(20).await.unwrap();
    let source = monitor.snapshot().swap_remove(1);
    assert_eq!((source.bytes, source.busy.len(), source.awaited), (2 * UNIT as u64, 1, ms(310)));
    assert_eq!(source.waits, [ms(0)..ms(34), ms(70)..ms(274)]);
}
