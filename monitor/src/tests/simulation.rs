//! Thousands of seeded schedules of cuts, stalls and deaths. The outcome is always the exact data or an error, and the
//! exact data whenever one copy stays up.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const SCHEDULES: u64 = 2_000;
const UNITS: usize = 4;
const CHUNKS: usize = UNITS * UNIT / CHUNK;

/// A copy, and whether it stays up.
fn random_server(random: &mut StdRng) -> (Server, bool) {
    let mut mishaps = vec![];
    for _ in 0..random.random_range(0..4) {
        let pause = ms(random.random_range(0..7_000));
        let passing =
            [Mishap::Cut, Mishap::Cut, Mishap::Pause(pause), Mishap::Pause(pause / 10), Mishap::Throttle(pause)];
        mishaps.push((random.random_range(0..CHUNKS) * CHUNK, *passing.choose(random).unwrap()));
    }
    let stays_up = random.random_bool(0.4);
    if !stays_up {
        let end = *[Mishap::Die, Mishap::Hang, Mishap::Refuse].choose(random).unwrap();
        mishaps.push((random.random_range(0..CHUNKS / 2) * CHUNK, end));
    }
    mishaps.sort_by_key(|(after, _)| *after);
    (Server { bytes_per_second: random.random_range(1e6..20e6), ..server(&mishaps) }, stays_up)
}

#[tokio::test(start_paused = true)]
async fn every_schedule_ends_in_the_exact_data_or_an_error() {
    let policies = ["failover", "race", "stripe"].map(|policy| {
        let rule = format!("when opened(collector c) then set_policy(c, {policy})");
        Rulebook::builtin().with(tukwila_rules::parse("test", &rule).unwrap())
    });
    let mut errors = 0;
    for seed in 0..SCHEDULES {
        let random = &mut StdRng::seed_from_u64(seed);
        let monitor = Monitor::start(
            policies.choose(random).unwrap(),
            Options { adaptive: random.random_bool(0.8), ..options() },
        );
        let (servers, stay_up): (Vec<_>, Vec<_>) =
            (0..random.random_range(1..=3)).map(|_| random_server(random)).unzip();
        let site = Site::new(&monitor, servers);
        let site = if random.random() { site.proved_equal() } else { site };
        let (count, outcome) =
            if random.random() { (UNITS, site.fetch(UNITS).await) } else { (CHUNKS, site.stream(CHUNKS).await) };
        match outcome {
            Ok(numbers) => assert_eq!(numbers, Vec::from_iter(0..count), "seed {seed}"),
            Err(fault) if stay_up.contains(&true) => panic!("seed {seed}: {fault}\n{:#?}", decisions(&monitor)),
            Err(_) => errors += 1,
        }
        assert!(monitor.now() < ms(150_000), "seed {seed} took {:?}", monitor.now());
    }
    assert!(
        (SCHEDULES / 10..SCHEDULES / 2).contains(&errors),
        "{errors} errors: the schedules are too kind or too cruel"
    );
}
