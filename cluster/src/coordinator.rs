//! Takes each fragment that the scheduler offers, and spreads what is worth it.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use futures::future::join_all;
use itertools::Itertools;
use tukwila_algebra::{Rel, Request};
use tukwila_engine::scheduler::remote::{Crew, Distribute, Elsewhere, Offer, Placed, Size, Workers};
use tukwila_rules::{Action, Rule, Trigger};
use tukwila_wrappers::Loan;

use crate::errand::Brief;
use crate::parcel::{stock, travels};
use crate::place::{Placer, Spot, WORTH_SPREADING, kept, weight};
use crate::roster::Roster;
use crate::run::{Run, Venue};
use crate::streams::Once;
use crate::{Access, Error};

/// Some workers, for `Session::use_workers`. None is contacted before a fragment is worth spreading.
pub struct Cluster(Arc<Roster>);

/// A result that turns out this short is fetched after all: here it can give keys, and be copied to every worker.
const FEW_ROWS: usize = 100_000;

impl Cluster {
    /// Each of `workers` is `HOST:PORT` or a URL, and stands for all the addresses of its host.
    pub fn new(workers: &[String], access: Access) -> Result<Self, Error> {
        Ok(Self(Arc::new(Roster::new(workers, access)?)))
    }

    /// The venue and the loans for a fragment, unless none of it is for workers.
    async fn engage(&self, offer: &Offer) -> Result<Option<(Venue, HashMap<usize, Loan>)>> {
        let Offer { root, size, crew, site, .. } = offer;
        // Giving up means to stop a scan at once and go on with what it has given, which only this process can do.
        let actions = crew.rules.user_rules().iter().flat_map(|rule| &rule.actions);
        if actions.into_iter().any(|action| matches!(action, Action::GiveUp(_))) {
            return Ok(None);
        }
        let reads = root.nodes().filter_map(|node| if let Rel::Stored(it) = node { Some(it.fragment) } else { None });
        let reads = reads.filter_map(|id| Some((id, site.input(id)?))).collect_vec();
        join_all(reads.iter().filter(|(_, it)| it.may_be_elsewhere()).map(|(_, it)| it.rows.closed())).await;
        let seats = reads.iter().find_map(|(id, _)| kept(site, *id)).map(|kept| kept.venue.seats.clone());

        let requests = requests(root, size, crew);
        let is_always = crew.distribute == Distribute::Always;
        let seats = match seats {
            Some(seats) => seats,
            None if requests.is_empty() || !is_always && total_weight(&requests) < WORTH_SPREADING => return Ok(None),
            None => {
                let roll = self.0.roll().await?;
                roll.absences.into_iter().for_each(|absence| site.monitor().warn(absence));
                if roll.present.len() < if is_always { 1 } else { 2 } {
                    return Ok(None);
                }
                roll.present
            }
        };

        let (mut loans, context) = (HashMap::new(), stock(site, crew));
        let lend = async |request: &Request| {
            request.input.nodes().all(|node| travels(node, &context)).then_some(())?;
            let source = &site.source(request.table().source_id).0;
            Some((request.number, source.lend(&request.input, seats.len(), site.session()).await?))
        };
        // A database's connections go to the first who asks, so the largest does.
        let by_weight = requests.into_iter().sorted_by(|one, other| other.1.total_cmp(&one.1));
        let lending = by_weight.map(|(request, _)| lend(request)).collect_vec();
        loans.extend(join_all(lending).await.into_iter().flatten());
        if loans.is_empty() && reads.iter().all(|(_, it)| it.elsewhere().is_none()) {
            return Ok(None);
        }
        join_all(reads.iter().map(|(_, it)| it.rows.closed())).await;
        Ok(Some((Venue { roster: Arc::clone(&self.0), site: site.clone(), brief: brief(offer), seats }, loans)))
    }
}

#[async_trait]
impl Workers for Cluster {
    fn may_keep(&self, root: &Rel, size: &Size, crew: &Crew) -> bool {
        let (requests, is_always) = (requests(root, size, crew), crew.distribute == Distribute::Always);
        let reads_result = root.nodes().any(|node| matches!(node, Rel::Stored(_)));
        (reads_result || !requests.is_empty()) && (is_always || size.bytes >= WORTH_SPREADING)
    }

    async fn run(&self, offer: Offer) -> Result<Placed> {
        let Some((venue, mut loans)) = self.engage(&offer).await? else {
            return offer.site.streams(&offer.root).await.map(Placed::Streams);
        };
        let Offer { root, size, may_keep, crew, mut site } = offer;
        let mut placer = Placer::new(&site, &loans, &venue.seats, &crew);
        let root = match placer.place(root, &size)? {
            Spot::There(flow) if may_keep && placer.is_worthwhile(&flow, true) => {
                let run = Run::new(flow, venue, &mut loans);
                drop(loans);
                return Ok(match run.keep().await?.map(Arc::new) {
                    Ok(kept) if kept.rows < FEW_ROWS && crew.distribute == Distribute::Auto => {
                        Placed::Streams(kept.read())
                    }
                    Ok(kept) => Placed::Kept(kept.clone(), kept.rows),
                    Err(rows) => Placed::Streams(vec![rows]),
                });
            }
            spot => placer.gather(spot)?,
        };
        for (id, flow) in placer.pieces {
            let columns = flow.stage.rel.columns();
            site.provide(id, columns, Once::of(Run::new(flow, venue.clone(), &mut loans).rows()));
        }
        drop(loans);
        site.streams(&root).await.map(Placed::Streams)
    }
}

/// The requests to sources that a worker's catalog can name, each with its weight.
fn requests<'r>(rel: &'r Rel, size: &Size, crew: &Crew) -> Vec<(&'r Request, f64)> {
    let Rel::Request(request) = rel else {
        return rel.inputs().into_iter().zip(&size.inputs).flat_map(|(rel, size)| requests(rel, size, crew)).collect();
    };
    let source = &request.table().source;
    let is_lendable =
        source.reading() != tukwila_algebra::Reading::Pages && crew.catalog.sources.contains_key(source.name());
    Vec::from_iter(is_lendable.then(|| (request, weight(request, size))))
}

fn total_weight(requests: &[(&Request, f64)]) -> f64 {
    requests.iter().map(|(_, weight)| weight).sum()
}

fn brief(Offer { crew, site, .. }: &Offer) -> Brief {
    Brief {
        timezone: site.session().config_options().execution.time_zone.clone().unwrap_or_else(|| "UTC".into()),
        rules: crew.rules.user_rules().iter().filter_map(for_workers).join("\n"),
        adaptive: crew.options.adaptive,
        user: crew.options.user.clone(),
        keeps: false,
    }
}

/// A worker hears its own mirrors and joins. Ends, ages and counts of rows mean something only for the whole query.
fn for_workers(rule: &Rule) -> Option<Rule> {
    let mut rule = rule.clone();
    rule.events.retain(|event| !matches!(event.trigger, Trigger::Closed | Trigger::Elapsed(_) | Trigger::Threshold(_)));
    (!rule.events.is_empty()).then_some(rule)
}
