//! What lets a later query tell that a file still holds the bytes that this one read.

use std::time::{Duration, UNIX_EPOCH};

use futures::StreamExt;
use reqwest::{Response, header};
use tukwila_algebra::Digest;

use super::Object;
use super::address::{PROBE, Wanted};
use super::remote::Remote;
use crate::http;

/// A name for the bytes of a file, or why they have none.
pub type Proof = Result<Digest, &'static str>;

impl Object {
    /// `None` until some of the file has been read.
    pub fn proof(&self) -> Option<Proof> {
        match self {
            Self::Local(file) => Some(file.proof()),
            Self::Remote(remote) => *remote.proof.lock(),
        }
    }

    /// Asks for one byte of it.
    pub async fn current_proof(&self) -> Option<Digest> {
        let Self::Remote(remote) = self else { return self.proof()?.ok() };
        let asked = remote.route.collector.run(|attempt| async move {
            let Some(reply) = remote.get(&Wanted::Between(PROBE), None, &attempt).await? else { return Ok(None) };
            if reply.partial {
                // A connection is kept for the next request only once its body has been read.
                reply.body.count().await;
            }
            Ok(reply.proof.ok())
        });
        asked.await.ok()?
    }
}

impl Remote {
    /// To be called before the first byte of a reply is handed on.
    pub(super) fn rest_on(&self, reply: Proof) {
        let mut proof = self.proof.lock();
        let differs = proof.is_some_and(|earlier| earlier != reply);
        *proof = Some(if differs { Err("a file was read from replies with different ETags") } else { reply });
    }
}

/// A strong ETag. It names the bytes only at its own URL, and a redirect from `asked` may lead elsewhere next time.
pub fn of_reply(response: &Response, asked: &str) -> Proof {
    let tag = http::text(response, header::ETAG).filter(|tag| tag.starts_with('"'));
    let tag = tag.ok_or("its server sends no strong ETag")?;
    let time = |name| httpdate::parse_http_date(http::text(response, name)?).ok()?.duration_since(UNIX_EPOCH).ok();
    // nginx makes its ETags of the size and of the second of the last write.
    if let Some(written) = time(header::LAST_MODIFIED).filter(|at| tag.contains(&format!("{:x}-", at.as_secs())))
        && time(header::DATE).is_none_or(|now| now <= written + Duration::from_secs(1))
    {
        return Err(crate::stamp::UNSETTLED);
    }
    Ok(Digest::of((tag, Some(response.url().path()).filter(|path| *path != asked))))
}
