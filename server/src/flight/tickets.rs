//! Answers between the call that starts them and the call that fetches them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::Ticket;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::answer::Answer;
use super::decode;
use crate::core::{Client, Error, ErrorKind, Result};
use crate::web::Peer;

/// Clients fetch at once. Until then a long query keeps its turn and its sources.
const LIFETIME: Duration = Duration::from_secs(30);
/// Each may hold a few messages, which the memory limit does not count.
const MOST_PER_USER: usize = 256;

/// By user and number, each with the task that will drop it.
#[derive(Default)]
pub struct Tickets(Arc<Mutex<HashMap<(String, u64), Parked>>>);

type Parked = (Answer, AbortOnDropHandle<()>);

/// What a ticket holds.
#[derive(Message)]
struct Stub {
    /// Random, so that a ticket from before a restart fetches no other answer.
    #[prost(fixed64, tag = "1")]
    number: u64,
    #[prost(uint64, optional, tag = "2")]
    query: Option<u64>,
}

impl Tickets {
    /// Keeps an answer until it is fetched, its time is up or its client's connection closes.
    pub fn park(&self, answer: Answer, client: &Client, peer: &Peer) -> Result<Ticket> {
        let mut all = self.0.lock();
        if all.keys().filter(|(user, _)| user == client.user()).count() >= MOST_PER_USER {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("you have {MOST_PER_USER} results that wait to be fetched"),
            ));
        }
        let stub = Stub { number: rand::random(), query: answer.activity.as_ref().map(|activity| activity.id) };
        let (tickets, key, closed) = (Arc::clone(&self.0), stub.key(client), peer.closed.clone());
        let expiry = tokio::spawn(async move {
            timeout(LIFETIME, closed.cancelled()).await.ok();
            tickets.lock().remove(&key);
        });
        all.insert(stub.key(client), (answer, AbortOnDropHandle::new(expiry)));
        Ok(Ticket::new(stub.encode_to_vec()))
    }

    pub fn redeem(&self, ticket: &Ticket, client: &Client) -> Result<Answer> {
        let key = decode::<Stub>(ticket.ticket.clone())?.key(client);
        let unknown =
            || Error::new(ErrorKind::NotFound, format!("no such ticket: each is good once, for {LIFETIME:?}"));
        self.0.lock().remove(&key).map(|(answer, _)| answer).ok_or_else(unknown)
    }

    /// Whether its answer is parked or being fetched.
    pub fn cancel(&self, ticket: &Ticket, client: &Client) -> Result<()> {
        let activity = decode::<Stub>(ticket.ticket.clone())?.query.and_then(|id| client.activity(id));
        let parked = self.redeem(ticket, client);
        activity.map(|activity| activity.cancel()).map_or(parked.map(drop), Ok)
    }
}

impl Stub {
    fn key(&self, client: &Client) -> (String, u64) {
        (client.user().into(), self.number)
    }
}
