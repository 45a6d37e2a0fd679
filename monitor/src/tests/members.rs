//! Which members are read, and when a fallback stands in.

use futures::FutureExt;

use super::Mishap::*;
use super::*;

/// `ups` is the first member; `covers` has, for each member, those that can stand for it.
fn cast(monitor: &Monitor, covers: &[&[usize]], policy: Policy) -> Vec<bool> {
    let member = |(name, covers): (&str, &&[usize])| Member { name: name.into(), covers: covers.to_vec() };
    monitor.cast("books", ["ups", "b", "c"].into_iter().zip(covers).map(member).collect(), policy)
}

fn is_recast(monitor: &Monitor) -> bool {
    let recast = monitor.recast().now_or_never().is_some();
    monitor.restart();
    recast
}

#[tokio::test(start_paused = true)]
async fn cover_skips_whoever_a_kept_member_stands_for() {
    assert_eq!(cast(&start(""), &[&[], &[0], &[1]], Policy::Cover), [true, false, false]);
    assert_eq!(cast(&start(""), &[&[1], &[0], &[]], Policy::Cover), [true, false, true]);
    assert_eq!(cast(&start(""), &[&[1], &[2], &[0]], Policy::Cover), [true, false, false]);
    assert_eq!(cast(&start(""), &[&[], &[0], &[1]], Policy::All), [true; 3]);
}

#[tokio::test(start_paused = true)]
async fn rules_choose_before_anything_is_contacted() {
    for (action, read) in [("set_policy(books, all)", [true; 3]), ("activate(next(books))", [true, true, false])] {
        let monitor = start(&format!("when opened(books) then {action}"));
        assert_eq!(cast(&monitor, &[&[], &[0], &[0]], Policy::Cover), read);
        assert!(!is_recast(&monitor));
    }
}

#[tokio::test(start_paused = true)]
async fn a_covered_member_is_read_when_its_cover_fails_and_that_can_help() {
    let spare = "when error(member m) then give_up(m)";
    let cases: [(_, &[usize], _); 3] =
        [("", &[1], Some([false, true])), (spare, &[], Some([true, true])), ("", &[], None)];
    for (rules, covers, read) in cases {
        let monitor = start(rules);
        assert_eq!(cast(&monitor, &[covers, &[0]], Policy::Cover), [true, false]);
        Site::new(&monitor, [server(&[(0, Die)])]).fetch(1).await.unwrap_err();
        let again = is_recast(&monitor).then(|| cast(&monitor, &[covers, &[0]], Policy::Cover));
        assert_eq!(again, read.map(Vec::from));
    }
}

#[tokio::test(start_paused = true)]
async fn a_view_is_a_member_through_its_tables() {
    let monitor = start("rule spare when timeout(b, 1s) then deactivate(b)");
    cast(&monitor, &[&[], &[0]], Policy::All);
    monitor.bind("b", &["sales.books".into()]);
    let _opening = monitor.collector(&["sales".into()], None).opening(&["sales.books".into()]);
    monitor.recast().await;
    assert_eq!((monitor.now(), cast(&monitor, &[&[], &[0]], Policy::All)), (ms(1000), vec![true, false]));
}

#[tokio::test(start_paused = true)]
async fn a_table_is_down_when_it_fails_or_is_silent_but_not_when_it_is_slow() {
    let cases =
        [(Refuse, Some("ups: 404 Not Found")), (Hang, Some("silent for 2s")), (Pause(ms(1900)), None), (Cut, None)];
    for (mishap, down) in cases {
        let monitor = start("");
        assert_eq!(monitor.guard("ups", Some(ms(2000))), None);
        let site = Site::new(&monitor, [server(&[(UNIT, mishap)])]);
        let scan = monitor.query().scan("scan1", &["ups".into()], &site.collector);
        let _awaited = scan.awaited();
        tokio::select! { () = monitor.recast() => {}, _ = site.stream(1000) => {} }
        assert_eq!(monitor.guard("ups", None).as_deref(), down);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_database_is_not_down() {
    let monitor = start("");
    monitor.guard("crm", Some(ms(2000)));
    let collector = monitor.collector(&["sales".into()], None);
    let _opening = collector.opening(&["crm".into()]);
    let statement = |attempt: Attempt| async move {
        for _ in 0..10 {
            sleep(ms(1000)).await;
            attempt.received(0);
        }
        Ok(())
    };
    collector.run_alone(statement).await.unwrap();
    assert!(!is_recast(&monitor));
}
