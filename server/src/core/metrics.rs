//! Counts for Prometheus. They name no user, table or source.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tukwila_monitor::{Entry, Kind};

use super::{Activity, Door, Server, Status};

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    queries: Family<Labels<2>, Counter>,
    rows: Family<Labels<1>, Counter>,
    refusals: Family<Labels<2>, Counter>,
    incidents: Family<Labels<1>, Counter>,
    source_bytes: Counter,
    connections: Family<Labels<1>, Gauge>,
    durations: Histogram,
    running: Gauge,
    queued: Gauge,
    memory: Gauge,
}

/// One open connection.
pub struct Counted(Gauge);

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("tukwila");
        fn add<M: prometheus_client::registry::Metric + Clone>(
            to: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            to.register(name, help, metric.clone());
            metric
        }
        let (to, buckets) = (&mut registry, exponential_buckets(0.001, 4.0, 11));
        Self {
            queries: add(to, "queries", "Queries that have ended, by door and state", Family::default()),
            rows: add(to, "rows", "Rows of the queries that have ended", Family::default()),
            refusals: add(to, "refusals", "Logins, connections and queries that were turned away", Family::default()),
            incidents: add(to, "incidents", "What befell the queries that have ended", Family::default()),
            source_bytes: add(to, "source_bytes", "What those queries received from sources", Counter::default()),
            connections: add(to, "connections", "Open connections", Family::default()),
            durations: add(to, "query_duration_seconds", "From a query's arrival to its end", Histogram::new(buckets)),
            running: add(to, "queries_running", "Queries that hold a slot", Gauge::default()),
            queued: add(to, "queries_queued", "Queries that wait for a slot", Gauge::default()),
            memory: add(to, "memory_reserved_bytes", "What queries hold of the memory limit", Gauge::default()),
            registry,
        }
    }

    pub fn ended(&self, activity: &Activity, status: &Status) {
        let door = ("door", activity.door.name());
        self.queries.get_or_create(&[door, ("state", status.state.name())]).inc();
        self.rows.get_or_create(&[door]).inc_by(status.rows);
        self.durations.observe(status.elapsed.as_secs_f64());

        let monitor = &activity.monitor;
        let incidents = monitor.records().into_iter().filter_map(|record| match record.entry {
            Entry::Event { event: "error", part, .. } if part == Kind::Mirror.word() => Some("source_error"),
            Entry::Rule { .. } => Some("rule_fired"),
            Entry::Plan { reason, .. } if !reason.is_empty() => Some("replan"),
            _ => None,
        });
        for kind in incidents.chain(monitor.labels().first().map(|_| "partial_result")) {
            self.incidents.get_or_create(&[("kind", kind)]).inc();
        }
        let sources = monitor.snapshot().into_iter().filter(|part| part.kind == Kind::Source);
        self.source_bytes.inc_by(sources.map(|source| source.bytes).sum());
    }

    pub fn refused(&self, door: Door, reason: &'static str) {
        self.refusals.get_or_create(&[("door", door.name()), ("reason", reason)]).inc();
    }

    pub fn connection(&self, door: Door) -> Counted {
        let gauge = self.connections.get_or_create(&[("door", door.name())]).clone();
        gauge.inc();
        Counted(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Server {
    /// In the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let (metrics, admission) = (&self.0.metrics, &self.0.admission);
        metrics.running.set(admission.running() as i64);
        metrics.queued.set(admission.queued() as i64);
        metrics.memory.set(self.loaded().session.memory() as i64);
        let mut text = String::new();
        encode(&mut text, &metrics.registry).expect("a string takes any text");
        text
    }
}
