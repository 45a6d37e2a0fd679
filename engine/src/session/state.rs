//! A session at one moment. Each change makes a new one, so a running query keeps the one that it began with.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::catalog::TableProvider;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults as Defaults};
use datafusion::logical_expr::ScalarUDF;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::prelude::SessionConfig;
use tukwila_monitor::Options;
use tukwila_rules::{Entry, Names};
use tukwila_wrappers::Wrapper;
use tukwila_wrappers::catalog::Catalog;
use tukwila_wrappers::text::JsonOperators;

use super::confine::Confinement;
use super::rules::Rules;
use super::settings::Settings;
use super::temporary::Temporary;
use super::{Error, Result};
use crate::mediator::PushAgreedFilters;
use crate::scheduler::remote::{Crew, Workers};
use crate::sql::{self, Object};

#[derive(Clone)]
pub struct State {
    pub catalog: Arc<Catalog>,
    pub registered: BTreeMap<String, Registered>,
    pub rules: Rules,
    pub settings: Settings,
    /// Of a server's client.
    pub confinement: Option<Arc<Confinement>>,
    functions: Vec<Arc<ScalarUDF>>,
    pub workers: Option<Arc<dyn Workers>>,
    pub runtime: Arc<RuntimeEnv>,
    datafusion: Arc<OnceLock<SessionState>>,
}

/// What a program or `CREATE TEMP TABLE` has added to the catalog's names.
#[derive(Clone)]
pub enum Registered {
    Source(Arc<dyn Wrapper>),
    Table(Arc<dyn TableProvider>),
    Temporary(Arc<Temporary>),
}

impl State {
    pub fn new(catalog: Catalog, runtime: Arc<RuntimeEnv>) -> Self {
        let (registered, rules, settings, confinement, workers, functions, datafusion) = Default::default();
        Self {
            catalog: Arc::new(catalog),
            registered,
            rules,
            settings,
            confinement,
            workers,
            functions,
            runtime,
            datafusion,
        }
    }

    /// DataFusion's functions and options, but none of its ways to reach a file. It takes about half a millisecond to
    /// build, which the first query spends while its sources are connecting.
    pub fn datafusion(&self) -> &SessionState {
        self.datafusion.get_or_init(|| {
            let mut config = SessionConfig::new().with_create_default_catalog_and_schema(false);
            let options = config.options_mut();
            options.execution.time_zone = Some(self.settings.timezone().into());
            options.sql_parser.parse_float_as_decimal = true;
            options.sql_parser.collect_spans = true;
            // Users count on a view or a subquery keeping its order.
            options.sql_parser.enable_subquery_sort_elimination = false;
            options.optimizer.enable_round_robin_repartition = false;
            let mut functions = Defaults::default_scalar_functions();
            functions.extend(sql::functions().map(Arc::new));
            functions.extend(self.functions.iter().cloned());
            SessionStateBuilder::new()
                .with_config(config)
                .with_runtime_env(Arc::clone(&self.runtime))
                .with_expr_planners([Defaults::default_expr_planners(), vec![Arc::new(JsonOperators)]].concat())
                .with_optimizer_rules(PushAgreedFilters::among_defaults())
                .with_analyzer_rules(vec![Arc::new(ResolveGroupingFunction::new()), Arc::new(sql::Coerce)])
                .with_scalar_functions(functions)
                .with_higher_order_functions(Defaults::default_higher_order_functions())
                .with_aggregate_functions(Defaults::default_aggregate_functions())
                .with_window_functions(Defaults::default_window_functions())
                .with_table_function_list(Defaults::default_table_functions())
                .build()
        })
    }

    pub fn crew(&self) -> Option<Crew> {
        let user = self.confinement.as_ref().map(|confinement| confinement.user.name.clone());
        Some(Crew {
            workers: Arc::clone(self.workers.as_ref()?),
            distribute: self.settings.distribute,
            catalog: Arc::clone(&self.catalog),
            rules: self.rules.book.clone(),
            options: Options { user, ..self.settings.options(true) },
            own_functions: self.functions.iter().map(|function| function.name().to_owned()).collect(),
        })
    }

    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let mut settings = self.settings.clone();
        settings.set(key, value)?;
        if let Some(confinement) = &self.confinement {
            confinement.restrain(&mut settings, key, value)?;
        }
        self.adopt(settings);
        Ok(())
    }

    pub fn adopt(&mut self, settings: Settings) {
        if settings.timezone() != self.settings.timezone() {
            self.datafusion = Arc::default();
        }
        self.settings = settings;
    }

    pub fn add_functions(&mut self, functions: Vec<ScalarUDF>) {
        self.functions.extend(functions.into_iter().map(Arc::new));
        self.datafusion = Arc::default();
    }

    /// Every name that a query can use on its own.
    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.catalog.tables.keys().chain(self.catalog.views.keys()).chain(self.registered.keys())
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.catalog.tables.contains_key(name)
            || self.catalog.views.contains_key(name)
            || self.registered.contains_key(name)
    }

    pub fn own_sources(&self) -> impl Iterator<Item = (&String, &Arc<dyn Wrapper>)> {
        self.registered
            .iter()
            .filter_map(|(name, own)| if let Registered::Source(own) = own { Some((name, own)) } else { None })
    }

    /// Whether the values of this source may be sent to another.
    pub fn shares_keys(&self, source: &str) -> bool {
        match self.registered.get(source) {
            Some(Registered::Temporary(table)) => table.share_keys,
            _ => self.catalog.sources.get(source).is_none_or(|spec| spec.share_keys),
        }
    }

    /// The names that rules may use, unless there is no catalog to check them against.
    pub fn rule_names(&self) -> Option<Names> {
        let mut names = self.catalog.rule_names();
        for (name, wrapper) in self.own_sources() {
            names.extend(wrapper.copies().into_iter().skip(1).map(|mirror| (mirror, Entry::Mirror)));
            names.extend([(format!("{name}#1"), Entry::Mirror), (name.clone(), Entry::Source)]);
        }
        (!names.is_empty()).then_some(names)
    }

    pub fn register(&mut self, name: &str, registered: Registered) -> Result<()> {
        self.claim(name)?;
        self.registered.insert(name.into(), registered);
        Ok(())
    }

    /// Checks that `name` is free.
    pub fn claim(&self, name: &str) -> Result<()> {
        let is_taken = self.registered.contains_key(name) || self.catalog.names().any(|taken| taken == name);
        if is_taken { Err(Error::Failed(format!("the name `{name}` is taken"))) } else { Ok(()) }
    }

    /// Whether there was such a thing. What the catalog's file declares cannot be removed.
    pub fn remove(&mut self, object: Object, name: &str) -> Result<bool> {
        let is_declared = match object {
            Object::Rule => return Ok(self.rules.remove(name)),
            Object::Table if self.registered.remove(name).is_some() => return Ok(true),
            Object::Table => self.catalog.tables.contains_key(name),
            Object::View => self.catalog.views.contains_key(name),
            Object::Source => self.catalog.sources.contains_key(name),
        };
        if is_declared && !Arc::make_mut(&mut self.catalog).remove(name) {
            return Err(Error::Failed(format!(
                "`{name}` is declared in the catalog's file, and can only be changed there"
            )));
        }
        Ok(is_declared)
    }
}
