//! When the next request may go. All queries and tables of one API share this.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::Response;
use tokio::time::{Instant, sleep_until};
use tukwila_monitor::Fault;

use crate::catalog::{Rate, Throttle};
use crate::http;

#[derive(Debug)]
pub struct Quota {
    rate: Option<Rate>,
    throttle: Throttle,
    /// When the requests of the last period went. Those that wait queue at this lock.
    sent: tokio::sync::Mutex<VecDeque<Instant>>,
    /// The service has asked for no request before this.
    resumes: parking_lot::Mutex<Instant>,
}

/// Requests do not reach the service as evenly as they leave, so each period is stretched by one part in this many.
const MARGIN: u32 = 20;
/// A reset that has passed by our clock may not have by the service's.
const LEAST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

impl Quota {
    pub fn new(rate: Option<Rate>, throttle: Throttle) -> Self {
        Self { rate, throttle, sent: Default::default(), resumes: Instant::now().into() }
    }

    /// Resolves when a request may go, and counts it.
    pub async fn admit(&self) {
        let mut sent = self.sent.lock().await;
        if let Some(Rate { requests, per }) = self.rate {
            let period = per.saturating_add(per / MARGIN);
            if let Some(oldest) = sent.front().filter(|_| sent.len() >= requests as usize) {
                tokio::time::sleep(period.saturating_sub(oldest.elapsed())).await;
            }
            while sent.pop_front_if(|at| at.elapsed() >= period).is_some() {}
        }
        let paused = || Some(*self.resumes.lock()).filter(|resumes| *resumes > Instant::now());
        while let Some(resumes) = paused() {
            sleep_until(resumes).await;
        }
        sent.extend(self.rate.map(|_| Instant::now()));
    }

    /// Notes what a reply says of the quota. Fails if the reply is a refusal for lack of it.
    pub fn observe(&self, response: &Response) -> Result<(), Fault> {
        let header = |name: &Option<String>| http::text(response, name.as_deref()?);
        let used_up = header(&self.throttle.remaining).map(|left| left.parse::<f64>().is_ok_and(|left| left < 1.0));
        let reset = header(&self.throttle.reset).and_then(time_until);
        let status = response.status();
        // A 403 with requests to spare is about something else.
        let declared = self.throttle.status.contains(&status.as_u16());
        let refused =
            status.as_u16() == 429 || (declared && (used_up != Some(false) || http::retry_after(response).is_some()));
        let wait = match refused {
            true => http::retry_after(response)
                .or(reset.filter(|_| used_up != Some(false)).map(|wait| wait.max(LEAST_WAIT)))
                .or(Some(self.throttle.pause.unwrap_or(LEAST_WAIT))),
            false => reset.filter(|_| used_up == Some(true)),
        };
        if let Some(wait) = wait {
            let mut resumes = self.resumes.lock();
            *resumes = (*resumes).max(Instant::now() + wait.min(LONGEST_WAIT));
        }
        match wait {
            Some(wait) if refused => Err(Fault::throttled(format!("HTTP {status}"), wait.min(LONGEST_WAIT))),
            _ => Ok(()),
        }
    }
}

/// Services give a reset as seconds from now, as seconds or milliseconds since 1970, or as a date.
fn time_until(reset: &str) -> Option<Duration> {
    let at = match reset.parse::<f64>() {
        Ok(seconds @ ..1e9) => return Duration::try_from_secs_f64(seconds).ok(),
        Ok(count) => {
            UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(if count < 1e12 { count } else { count / 1e3 }).ok()?)?
        }
        Err(_) => httpdate::parse_http_date(reset)
            .ok()
            .or(chrono::DateTime::parse_from_rfc3339(reset).ok().map(Into::into))?,
    };
    Some(at.duration_since(SystemTime::now()).unwrap_or_default())
}
