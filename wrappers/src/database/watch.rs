//! Tells a database that is busy with a statement from one that has fallen silent.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tukwila_monitor::Fault;

/// Between signs of life from a silent statement. The built-in rules leave for a mirror after two seconds without one.
pub const PULSE: Duration = Duration::from_millis(800);
/// Where every connection that `concurrency` allows is in use, one more is made for a moment at this interval.
const INTRUSION: Duration = Duration::from_secs(5);
/// How long a statement may go unseen on a server that answers, as behind a pooler that has no connection to spare.
const UNSEEN: Duration = Duration::from_secs(30 * 60);

/// What another connection makes of a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sight {
    Busy,
    /// Gone, idle, or waiting for us to read what never arrives.
    Stuck,
    Hidden,
}

/// Gives signs of life until `look` finds the statement stuck or gets no answer itself; the rules then deal with the
/// silence. `look` is told whether it may go beyond the pool, and is not called during `upload`.
pub async fn vouch<F: Future<Output = Sight>>(upload: Duration, look: impl Fn(bool) -> F, sign: impl Fn()) -> Fault {
    let began = Instant::now();
    let (mut seen, mut intruded, mut sight) = (began, began, Sight::Busy);
    loop {
        sleep(PULSE).await;
        if began.elapsed() > upload + PULSE * 3 / 2 {
            let may_intrude = sight == Sight::Stuck || intruded.elapsed() >= INTRUSION;
            intruded = if may_intrude { Instant::now() } else { intruded };
            sight = look(may_intrude).await;
        }
        match sight {
            Sight::Busy => seen = Instant::now(),
            Sight::Hidden if seen.elapsed() < UNSEEN => {}
            Sight::Hidden => {
                return Fault::permanent(format!(
                    "no reply in {} minutes, and no second connection could see whether the statement still runs",
                    UNSEEN.as_secs() / 60
                ));
            }
            Sight::Stuck => continue,
        }
        sign();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Watches for an hour: when the last sign of life came, and whether the watch failed the statement.
    async fn watch(look: impl Fn(bool) -> Option<Sight>) -> (u64, bool) {
        let (began, last) = (Instant::now(), Cell::new(0));
        let look = |may_intrude| {
            let sight = look(may_intrude);
            async move { if let Some(sight) = sight { sight } else { std::future::pending().await } }
        };
        let watch = vouch(Duration::ZERO, look, || last.set(began.elapsed().as_secs()));
        let failed = tokio::time::timeout(Duration::from_secs(3600), watch).await.is_ok();
        (last.get(), failed)
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_statement_that_is_seen_at_work_goes_on_for_good() {
        let with_full_pool = |sight| move |may_intrude| if may_intrude { sight } else { Some(Sight::Hidden) };
        assert!(matches!(watch(with_full_pool(Some(Sight::Busy))).await, (3599.., false)));
        assert_eq!(watch(with_full_pool(Some(Sight::Stuck))).await, (4, false));
        assert_eq!(watch(with_full_pool(None)).await, (4, false));
        assert_eq!(watch(|_| Some(Sight::Hidden)).await, (1800, true));
    }
}
