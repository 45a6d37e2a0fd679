//! Goes through the pages of one listing in order, fetching ahead where the service has said how many there are.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use foldhash::HashSet;
use tukwila_monitor::Fault;

use super::Resource;
use super::client::Client;
use super::page::{Page, Position};
use super::request::Request;
use crate::Result;
use crate::catalog::Paging;

pub struct Walk {
    client: Arc<Client>,
    resource: Arc<Resource>,
    listing: Request,
    /// Pages of this listing that the query has fetched before.
    known: VecDeque<Arc<Page>>,
    last: Option<Arc<Page>>,
    /// Each is a task, so that a reader that pauses holds no turn that another scan needs.
    ahead: VecDeque<(Position, SpawnedTask<Result<Page>>)>,
    visited: HashSet<Position>,
    /// Hashes of the rows of numbered pages, for a service that ignores the number.
    contents: HashSet<u64>,
}

impl Walk {
    pub fn new(client: &Arc<Client>, resource: &Arc<Resource>, listing: Request, known: Vec<Arc<Page>>) -> Self {
        let (client, resource, known) = (Arc::clone(client), Arc::clone(resource), known.into());
        let (visited, contents) = Default::default();
        Self { client, resource, listing, known, last: None, ahead: VecDeque::new(), visited, contents }
    }

    /// The next page. No page is fetched that `wanted_rows` more rows could not need.
    pub async fn next(&mut self, wanted_rows: usize) -> Result<Option<Arc<Page>>> {
        let first = Position::first(&self.resource.endpoint);
        let Some(position) = self.last.as_ref().map_or(Some(first), |last| last.next.clone()) else { return Ok(None) };
        if let Some(last) = self.last.as_ref().filter(|_| !self.visited.insert(position.clone())) {
            return Err(last.error("paging is in a loop: the next page is one that has been read".into()));
        }
        let page = match self.known.pop_front() {
            Some(page) => page,
            None => Arc::new(self.fetch(position, wanted_rows).await?),
        };
        self.visited.insert(page.position.clone());
        let numbered = matches!(page.position, Position::Number(_)) && page.len() > 0;
        if numbered && !self.contents.insert(self.contents.hasher().hash_one(page.rows())) {
            return Err(
                page.error("paging is in a loop: this page repeats an earlier one; check the paging `param`".into())
            );
        }
        Ok(Some(Arc::clone(self.last.insert(page))))
    }

    async fn fetch(&mut self, position: Position, wanted_rows: usize) -> Result<Page> {
        // Offsets are guessed from the size of the last page, and a page of another size makes the guesses wrong.
        if self.ahead.front().is_none_or(|(guess, _)| *guess != position) {
            self.ahead = VecDeque::from([self.start(position)]);
        }
        if let Some((end, rows)) = self.last.as_ref().and_then(|last| Some((last.end?, last.len().max(1)))) {
            let endpoint = &self.resource.endpoint;
            let step = if matches!(endpoint.paging, Some(Paging::Offset { .. })) { rows as u64 } else { 1 };
            // Twice the turns, so that one slow page leaves none idle.
            let window = wanted_rows.div_ceil(rows).min(2 * endpoint.concurrency);
            while let Some(&(Position::Number(number), _)) = self.ahead.back()
                && number + step < end
                && self.ahead.len() < window
            {
                self.ahead.push_back(self.start(Position::Number(number + step)));
            }
        }
        let (_, task) = self.ahead.pop_front().expect("the page has just been asked for");
        task.join_unwind().await.map_err(Fault::permanent)?
    }

    fn start(&self, position: Position) -> (Position, SpawnedTask<Result<Page>>) {
        let (client, resource) = (Arc::clone(&self.client), Arc::clone(&self.resource));
        let request = position.request(&self.listing, &resource.endpoint);
        let fetch =
            |position| async move { Page::new(client.fetch(&resource, &request).await?, position, &resource.endpoint) };
        (position.clone(), SpawnedTask::spawn(fetch(position)))
    }
}
