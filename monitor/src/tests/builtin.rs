//! Each built-in rule: a case in which it fires, and a near miss.

use super::Mishap::*;
use super::*;

#[tokio::test(start_paused = true)]
async fn a_cut_is_retried_on_the_same_copy() {
    let monitor = start("");
    let site = Site::new(&monitor, [server(&[(UNIT, Cut)]), server(&[])]);
    site.stream(30).await.unwrap();
    assert_eq!((fired(&monitor, "retry"), fired(&monitor, "failover"), site.requests()), (1, 0, vec![2, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_retried_and_ends_only_its_unit() {
    let monitor = start("");
    let site = Site::new(&monitor, [server(&[(0, Refuse)])]);
    assert_eq!(site.fetch(1).await.unwrap_err().cause, "ups: 404 Not Found");
    assert_eq!((fired(&monitor, "retry"), site.requests()), (0, vec![1]));
    site.servers[0].mishaps.take();
    assert_eq!(site.fetch(1).await.unwrap(), [0]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_source_gives_one_message_within_two_seconds() {
    let monitor = start("");
    let site = Site::new(&monitor, [server(&[(0, Die)]), server(&[(0, Refuse)])]);
    let fault = site.fetch(50).await.unwrap_err();
    assert_eq!(fault.cause, "ups: connection reset (6 attempts); ups#2: 404 Not Found");
    assert!(monitor.now() < ms(2000), "{:?}", monitor.now());
}

#[tokio::test(start_paused = true)]
async fn progress_resets_the_attempts() {
    let monitor = start("");
    let cuts: Vec<_> = (1..100).map(|cut| (cut * 3 * UNIT, Cut)).collect();
    assert_eq!(Site::new(&monitor, [server(&cuts)]).fetch(300).await.unwrap().len(), 300);
    assert!(fired(&monitor, "retry") > 30);
}

#[tokio::test(start_paused = true)]
async fn a_dead_copy_is_left_for_its_mirror() {
    for (mishap, requests) in [(Die, 2), (Refuse, 1)] {
        let monitor = start("");
        let site = Site::new(&monitor, [server(&[(UNIT, mishap)]), server(&[])]);
        site.stream(30).await.unwrap();
        site.stream(1).await.unwrap();
        assert_eq!((fired(&monitor, "failover"), site.requests()), (1, vec![requests, 2]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_copy_is_hedged() {
    for (pause, hedges) in [(5000, 1), (200, 0)] {
        let monitor = start("");
        let site = Site::new(&monitor, [server(&[(0, Pause(ms(pause)))]), server(&[])]);
        site.fetch(1).await.unwrap();
        assert_eq!((fired(&monitor, "hedge"), site.requests()), (hedges, vec![1, hedges]));
        assert!(monitor.now() < ms(350));
    }
}

#[tokio::test(start_paused = true)]
async fn a_statement_is_left_only_after_a_long_silence() {
    for (pause, requests) in [(9000, [1, 2]), (1900, [2, 0])] {
        let monitor = start("");
        let site = Site::new(&monitor, [server(&[(UNIT, Pause(ms(pause)))]), server(&[])]);
        site.stream(20).await.unwrap();
        site.stream(1).await.unwrap();
        assert_eq!((fired(&monitor, "leave_silent"), site.requests()), (requests[1] / 2, requests.to_vec()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_silent_copy_is_contacted_again() {
    for (pause, reconnects) in [(11_000, 1), (9_000, 0)] {
        let monitor = start("");
        let site = Site::new(&monitor, [server(&[(0, Pause(ms(pause)))])]);
        site.stream(5).await.unwrap();
        assert_eq!((fired(&monitor, "reconnect"), site.requests()), (reconnects, vec![1 + reconnects]));
    }
}

#[tokio::test(start_paused = true)]
async fn silence_ends_in_an_error() {
    let monitor = start("");
    let fault = Site::new(&monitor, [server(&[(UNIT, Hang)])]).stream(20).await.unwrap_err();
    assert_eq!(fault.cause, "ups: silent for 30s, so dropped by rule drop_silent");
    assert!(monitor.now() < ms(31_000));
}

#[tokio::test(start_paused = true)]
async fn a_busy_database_and_a_slow_reader_are_not_silence() {
    let monitor = start("");
    let site = Site::new(&monitor, [server(&[]), server(&[])]);
    let statement = |attempt: Attempt| async move {
        for _ in 0..100 {
            sleep(ms(1000)).await;
            attempt.received(0);
        }
        attempt.excused(sleep(ms(100_000))).await;
        Ok(attempt.copy())
    };
    assert_eq!(site.collector.run_alone(statement).await.unwrap(), 0);
    assert_eq!(fired(&monitor, "leave_silent") + fired(&monitor, "drop_silent"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_the_source_asks_for_is_kept_and_is_not_silence() {
    let monitor = start("when timeout(ups, 1s) then fail(\"silent\")");
    let site = Site::new(&monitor, [server(&[(0, Throttle(ms(45_000)))])]);
    let scan = monitor.query().scan("scan1", &["ups".into()], &site.collector);
    scan.open();
    let _awaited = scan.awaited();
    site.fetch(1).await.unwrap();
    assert!((ms(45_000)..ms(45_200)).contains(&monitor.now()));
    assert_eq!(site.requests(), [2]);
}

#[tokio::test(start_paused = true)]
async fn throttling_is_not_endless() {
    let site = Site::new(&start(""), [server(&[(0, Throttle(ms(3_600_000)))])]);
    assert_eq!(site.fetch(1).await.unwrap_err().cause, "ups: 429 Too Many Requests; it asks for a pause of 3600s");
    let site = Site::new(&start(""), [server(&[(0, Throttle(ms(0))); 100])]);
    assert_eq!(site.fetch(1).await.unwrap_err().cause, "ups: 429 Too Many Requests, 16 times in a row");
}

/// The share of the links' joint speed that a download of 40 MB reaches, and what each copy has sent of it.
async fn download(servers: [Server; 3], working_speed: f64) -> (f64, Vec<f64>) {
    let monitor = start("");
    let site = Site::new(&monitor, servers).proved_equal();
    site.fetch(80).await.unwrap();
    assert_eq!(fired(&monitor, "stripe"), 1);
    let shares = site.servers.iter().map(|server| server.sent.get() as f64 / 40e6).collect();
    (40e6 / working_speed / monitor.now().as_secs_f64(), shares)
}

#[tokio::test(start_paused = true)]
async fn equal_copies_share_the_work_by_speed() {
    let (reached, shares) = download([server(&[]), server(&[]), server(&[])], 37.5e6).await;
    assert!(reached > 0.8 && shares.iter().sum::<f64>() < 1.05, "{reached} {shares:?}");
    for speed in [2.5e6, 0.2e6] {
        let slow = Server { bytes_per_second: speed, ..server(&[]) };
        let (reached, shares) = download([slow, server(&[]), server(&[])], 25e6 + speed).await;
        assert!(reached > 0.7 && shares[0] < 0.15, "{speed}: {reached} {shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stripe_outlives_a_copy() {
    for mishap in [Die, Hang, Refuse] {
        let (reached, _) = download([server(&[(5_000_000, mishap)]), server(&[]), server(&[])], 25e6).await;
        assert!(reached > 0.8, "{mishap:?}: {reached}");
    }
}

#[tokio::test(start_paused = true)]
async fn unproved_copies_are_not_striped_and_nor_are_any_without_adaptivity() {
    let unproved = Site::new(&start(""), [server(&[]), server(&[])]);
    unproved.collector.proved_equal(0);
    let fixed = start_with("", Options::default());
    let fixed = Site::new(&fixed, [server(&[(0, Pause(ms(1000)))]), server(&[])]).proved_equal();
    for site in [unproved, fixed] {
        site.fetch(20).await.unwrap();
        assert_eq!(site.requests(), [20, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_source_is_worked_around() {
    let order = Order::Reschedule { rule: "work_around".into(), stalled: "ups".into() };
    for (pause, orders) in [(600, vec![order]), (400, vec![])] {
        let monitor = start("");
        monitor.query().child(Kind::Fragment, "frag1");
        Site::new(&monitor, [server(&[(0, Pause(ms(pause)))])]).fetch(1).await.unwrap();
        assert_eq!(monitor.take_orders(), orders);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_join_overflows_once_until_memory_is_freed() {
    let monitor = start("");
    let join = monitor.query().child(Kind::Join, "join1");
    join.open();
    join.set_memory(100);
    join.out_of_memory();
    join.out_of_memory();
    assert_eq!((fired(&monitor, "overflow"), join.overflow()), (1, Overflow::LeftFlush));
    join.set_memory(50);
    join.out_of_memory();
    assert_eq!(fired(&monitor, "overflow"), 2);
}
