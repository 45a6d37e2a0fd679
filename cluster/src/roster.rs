//! Which workers there are, and which of them answer.

use std::net::SocketAddr;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest};
use futures::future::join_all;
use itertools::Itertools;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tonic::{Code, Status};
use url::Url;

use crate::Error;
use crate::access::{Access, address, name};
use crate::report::innermost;

pub struct Roster {
    /// Each may be a name for many. With `http`, only those on loopback are reached.
    listed: Vec<Url>,
    pub access: Access,
    last: Mutex<Option<(Instant, Roll)>>,
}

#[derive(Clone, Default)]
pub struct Roll {
    pub present: Vec<Url>,
    /// A sentence for each of the others.
    pub absences: Vec<String>,
}

/// Why a worker did not answer.
pub enum Absence {
    Silent,
    Failed(String),
    Refused(String),
}

/// A worker that has not answered in this time counts as hung. A busy one answers between two batches.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long a roll call holds, and so how soon a new or a restarted worker is used.
const FRESH: Duration = Duration::from_secs(15);

impl Roster {
    pub fn new(workers: &[String], access: Access) -> Result<Self, Error> {
        Ok(Self { listed: workers.iter().map(|worker| parse(worker)).try_collect()?, access, last: Mutex::default() })
    }

    /// Fails if a worker refuses, which no waiting would mend.
    pub async fn roll(&self) -> Result<Roll> {
        let mut last = self.last.lock().await;
        if let Some((_, roll)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH) {
            return Ok(roll.clone());
        }
        let (mut roll, mut found) = (Roll::default(), vec![]);
        for (listed, resolved) in self.listed.iter().zip(join_all(self.listed.iter().map(resolve)).await) {
            match resolved {
                Ok(workers) => found.extend(workers),
                Err(absence) => roll.absences.push(absence.sentence(listed)),
            }
        }
        let found = found.into_iter().unique().collect_vec();
        for (worker, absence) in found.iter().zip(join_all(found.iter().map(|worker| self.call(worker))).await) {
            match absence {
                None => roll.present.push(worker.clone()),
                Some(refusal @ Absence::Refused(_)) => return exec_err!("{}", refusal.sentence(worker)),
                Some(absence) => roll.absences.push(absence.sentence(worker)),
            }
        }
        Ok(last.insert((Instant::now(), roll)).1.clone())
    }

    /// Those of `workers` that do not answer now. They are left out until the next roll call.
    pub async fn strike_absent(&self, workers: Vec<Url>) -> Vec<(Url, Absence)> {
        let answers = join_all(workers.iter().map(|worker| self.call(worker))).await;
        let absent = workers.into_iter().zip(answers).filter_map(|(worker, absence)| Some((worker, absence?)));
        let absent = absent.collect_vec();
        for (worker, absence) in &absent {
            if let Some((_, roll)) = &mut *self.last.lock().await {
                roll.absences.extend(roll.present.extract_if(.., |it| it == worker).map(|_| absence.sentence(worker)));
            }
        }
        absent
    }

    async fn call(&self, worker: &Url) -> Option<Absence> {
        let asking = async {
            self.access.get_worker_client_for_url(worker).await?.get_worker_info(GetWorkerInfoRequest {}).await
        };
        let absence = match timeout(PATIENCE, asking).await {
            Ok(Ok(_)) => return None,
            Ok(Err(error)) => refusal(&error).map_or_else(|| Absence::Failed(innermost(&error)), Absence::Refused),
            Err(_) => Absence::Silent,
        };
        self.access.hang_up(worker);
        Some(absence)
    }
}

impl Absence {
    pub fn sentence(&self, worker: &Url) -> String {
        match self {
            Self::Silent => format!("the worker {} was left out: it did not answer in {PATIENCE:?}", name(worker)),
            Self::Failed(cause) => format!("the worker {} was left out: {cause}", name(worker)),
            Self::Refused(cause) => format!("the worker {} refused: {cause}", name(worker)),
        }
    }
}

fn refusal(error: &DataFusionError) -> Option<String> {
    let DataFusionError::External(error) = error else { return None };
    let status: &Status = error.downcast_ref()?;
    matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition).then(|| status.message().to_owned())
}

/// `HOST:PORT`, which means TLS unless it is this machine; or a URL that says which.
fn parse(text: &str) -> Result<Url, Error> {
    let mistake = |why: &str| Error(format!("a worker is HOST:PORT or https://HOST:PORT, and {why}"));
    let (scheme, place) = text.trim().split_once("://").unwrap_or(("", text.trim()));
    let place = place.trim_end_matches('/');
    let has_port = place.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if place.contains(['@', '/', '?', '#']) {
        return Err(mistake("has no user, password or path"));
    }
    let with = |scheme: &str| Url::parse(&format!("{scheme}://{place}")).ok().filter(|_| has_port);
    let url = with("http").ok_or_else(|| mistake(&format!("`{}` is not", text.escape_debug())))?;
    let is_here = address(&url).map_or(url.host_str() == Some("localhost"), |address| address.is_loopback());
    match scheme {
        "" | "http" if is_here => Ok(url),
        "" | "https" => Ok(with("https").unwrap_or(url)),
        "http" => Err(mistake(&format!("{} is on another machine, so it needs TLS", name(&url)))),
        _ => Err(mistake(&format!("`{}` is not", text.escape_debug()))),
    }
}

/// A worker for each address of the host. One that has both kinds of address is taken to be there by IPv4.
async fn resolve(listed: &Url) -> Result<Vec<Url>, Absence> {
    let Some(host) = listed.domain() else { return Ok(vec![listed.clone()]) };
    let found = timeout(PATIENCE, tokio::net::lookup_host(name(listed))).await.map_err(|_| Absence::Silent)?;
    let (old, new): (Vec<_>, _) = found.map_err(|why| Absence::Failed(why.to_string()))?.partition(SocketAddr::is_ipv4);
    let url = |address| Url::parse(&format!("{}://{address}/#{host}", listed.scheme())).ok();
    Ok(if old.is_empty() { new } else { old }.into_iter().sorted().filter_map(url).collect())
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;
    use tukwila_engine::session::Session;

    use super::*;

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        let parsed = |text| parse(text).map_or_else(|error| error.to_string(), |url| url.to_string());
        assert_eq!(parsed("127.0.0.1:7000"), "http://127.0.0.1:7000/");
        assert_eq!(parsed("http://localhost:7000/"), "http://localhost:7000/");
        assert_eq!(parsed("https://[::1]:7000"), "https://[::1]:7000/");
        assert_eq!(parsed("workers.example:80"), "https://workers.example:80/");
        assert!(parsed("http://workers.example:7000").ends_with("so it needs TLS"));
        assert!(parsed("workers.example").ends_with("`workers.example` is not"));
        assert!(parsed("https://me:canary@workers.example:7000").ends_with("has no user, password or path"));
    }

    #[tokio::test]
    async fn another_version_is_refused_by_name() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let workers = [listener.local_addr().unwrap().to_string()];
        let access = |version| Access::of_version("secret", None, version);
        tokio::spawn(crate::serve(Session::open(None, None).unwrap(), listener, access("1.0"), None));
        assert_eq!(Roster::new(&workers, access("1.0")).unwrap().roll().await.unwrap().present.len(), 1);
        let refusal = Roster::new(&workers, access("2.0")).unwrap().roll().await.err().unwrap().to_string();
        assert!(refusal.contains("refused: it is tukwila 1.0, and the coordinator is 2.0"), "{refusal}");
    }
}
