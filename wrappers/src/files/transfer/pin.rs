//! Holds several processes to one version of a file. They cannot compare bytes, so the file must name its version.

use tukwila_monitor::Attempt;

use super::Object;
use super::address::{Address, PROBE, Wanted};
use super::remote::{Remote, Version};

/// The versions that the replies for one file have named.
#[derive(Debug, Default)]
pub struct Sightings {
    first: Option<Version>,
    has_another: bool,
    /// As when a body is compressed on the way.
    has_unnamed: bool,
    /// Others read `first`, so nothing else will do.
    is_binding: bool,
}

impl Sightings {
    /// Notes a reply, and says whether it may be used.
    pub fn admit(&mut self, version: Option<&Version>, identical: bool) -> bool {
        let is_same = version.is_some_and(|it| self.first.get_or_insert_with(|| it.clone()).is(it, identical));
        if !self.is_binding {
            self.has_unnamed |= version.is_none();
            self.has_another |= version.is_some() && !is_same;
        }
        is_same || !self.is_binding
    }

    pub fn is_binding(&self) -> bool {
        self.is_binding
    }
}

impl Object {
    /// The version that the query reads, now and from now on, if it has a name. What was `reused` may have been read.
    pub async fn pin(&self, reused: bool) -> Option<Version> {
        match self {
            Self::Local(file) => file.version(),
            Self::Remote(remote) => remote.pin(reused).await,
        }
    }

    /// Makes every read fail that is not of `version`. `false` if it is known to be another.
    pub fn hold_to(&self, version: &Version) -> bool {
        match self {
            Self::Local(file) => file.version().is_some_and(|own| own.is(version, false)),
            Self::Remote(remote) => {
                let first = Some(version.clone());
                *remote.sightings.lock() = Sightings { first, is_binding: true, ..Sightings::default() };
                true
            }
        }
    }
}

impl Remote {
    async fn pin(&self, reused: bool) -> Option<Version> {
        self.addresses.iter().all(Address::is_far).then_some(())?;
        if self.sightings.lock().first.is_none() {
            let probe = async |attempt: Attempt| {
                // A connection is kept for the next request only once its body has been read.
                if let Some(reply) = self.get(&Wanted::Between(PROBE), None, &attempt).await?.filter(|it| it.partial) {
                    futures::StreamExt::count(reply.body).await;
                }
                Ok(())
            };
            self.route.collector.run(probe).await.ok()?;
        }
        let mut sightings = self.sightings.lock();
        let is_doubtful = sightings.has_another || reused && sightings.has_unnamed;
        let version = sightings.first.clone().filter(|_| !is_doubtful)?;
        sightings.is_binding = true;
        Some(version)
    }
}
