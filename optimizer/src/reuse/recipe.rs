//! What a relation holds, in terms that outlast its query.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};
use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tukwila_algebra::{Col, Digest, FragmentId, Hole, Join, JoinKind, KeyFilter, KeySet, Opaque, Rel};

use super::Recall;
use super::term::{Condition, Leaves, term};
use crate::logical::source_of;

/// Which rows a relation has. It says nothing of where they are computed or in how many fragments.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recipe {
    /// What lies under its filters and projections: a table, by its identity, or another operator with all its input.
    pub core: Digest,
    /// None is implied by another.
    pub(super) filters: Vec<Condition>,
    pub(super) narrowings: Vec<Narrowing>,
    /// The identities of the tables that its rows are made from.
    pub tables: BTreeSet<Digest>,
    pub is_ordered: bool,
    /// The same tables always give the same rows, which is not so with a limit or a sum of floats.
    is_repeatable: bool,
    /// It reads a result that is not repeatable and has other readers, with whom it must agree.
    pub is_entangled: bool,
}

/// Keys have been applied: a row is there, and is right, if some row of `giver` has its values. Others may be neither.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Narrowing {
    pub giver: Arc<Recipe>,
    /// A term of the narrowed relation, then one of the giver.
    pub pairs: Vec<(Digest, Digest)>,
}

/// A giver is written out at each use, and in a dense graph of joins their number doubles with each leaf.
const MOST_NARROWINGS: usize = 100;

/// A relation's recipe, and the term of each of its columns by name.
#[derive(Debug, Clone)]
pub struct Meaning {
    pub recipe: Recipe,
    pub(super) terms: HashMap<String, Digest>,
}

/// The meanings of a node and of all below it. A node has none if its rows could not be recognized again.
pub(super) struct Meanings {
    pub own: Option<Meaning>,
    pub inputs: Vec<Meanings>,
}

impl Recipe {
    pub fn digest(&self) -> Digest {
        Digest::of(self)
    }

    /// The tables whose keys have narrowed it.
    pub fn givers(&self) -> BTreeSet<Digest> {
        let givers = self.narrowings.iter().map(|narrowing| &narrowing.giver);
        givers.flat_map(|giver| giver.givers().into_iter().chain(giver.tables.iter().copied())).collect()
    }

    /// All rows of a table, by its identity.
    pub fn table(identity: Digest) -> Self {
        Self { tables: [identity].into(), ..Self::over(identity, &[]) }
    }

    /// Whether every row passes `condition`.
    pub(super) fn ensures(&self, condition: &Condition) -> bool {
        self.filters.iter().any(|own| own.implies(condition))
    }

    /// Tells its rows from any others, but for what keys have removed.
    fn unnarrowed(&self) -> Digest {
        Digest::of((self.core, self.filters.iter().map(|filter| filter.term).collect_vec()))
    }

    fn over(core: Digest, inputs: &[&Meaning]) -> Self {
        let mut recipe = Self {
            core,
            filters: vec![],
            narrowings: vec![],
            tables: BTreeSet::new(),
            is_ordered: false,
            is_repeatable: true,
            is_entangled: false,
        };
        inputs.iter().for_each(|input| recipe.rest_on(&input.recipe));
        recipe
    }

    fn rest_on(&mut self, input: &Recipe) {
        self.tables.extend(&input.tables);
        self.is_repeatable &= input.is_repeatable;
        self.is_entangled |= input.is_entangled;
    }

    fn filter(&mut self, condition: Condition) {
        if !self.ensures(&condition) {
            self.filters.retain(|own| !condition.implies(own));
            self.filters.push(condition);
            self.filters.sort_by_key(|filter| filter.term);
        }
    }

    /// Takes on the narrowings of an input, if each of their terms has one here.
    fn inherit(&mut self, input: &Meaning, here: impl Fn(Digest) -> Option<Digest>) -> Option<()> {
        for Narrowing { giver, pairs } in &input.recipe.narrowings {
            let pairs = pairs.iter().map(|(own, theirs)| Some((here(*own)?, *theirs))).collect::<Option<_>>()?;
            self.narrow(Narrowing { giver: Arc::clone(giver), pairs })?;
        }
        Some(())
    }

    fn narrow(&mut self, narrowing: Narrowing) -> Option<()> {
        if !self.narrowings.contains(&narrowing) {
            self.narrowings.push(narrowing);
        }
        (self.weight() <= MOST_NARROWINGS).then_some(())
    }

    fn weight(&self) -> usize {
        self.narrowings.iter().map(|narrowing| 1 + narrowing.giver.weight()).sum()
    }
}

impl Meaning {
    pub fn term(&self, column: &Col) -> Option<Digest> {
        self.terms.get(column.name()).copied()
    }

    pub fn terms(&self, columns: &[Col]) -> Option<Vec<Digest>> {
        columns.iter().map(|column| self.term(column)).collect()
    }

    pub(super) fn new(recipe: Recipe, columns: &[Col], terms: impl IntoIterator<Item = Digest>) -> Self {
        Self { recipe, terms: columns.iter().map(|column| column.name().to_owned()).zip(terms).collect() }
    }
}

impl Recall {
    pub(super) fn meanings(&self, rel: &Rel) -> Meanings {
        let inputs = rel.inputs().into_iter().map(|input| self.meanings(input)).collect_vec();
        let known: Option<Vec<&Meaning>> = inputs.iter().map(|input| input.own.as_ref()).collect();
        let node = Node { recall: self, scalars: RefCell::default() };
        let own = known.and_then(|known| node.meaning(rel, &known)).map(|mut own| {
            node.scalars.take().iter().for_each(|scalar| own.recipe.rest_on(scalar));
            own
        });
        Meanings { own, inputs }
    }

    /// Lets `read` take expressions over the columns of `of` apart.
    pub(super) fn within<T>(&self, of: &Meaning, read: impl FnOnce(Leaves) -> T) -> T {
        read(&Node { recall: self, scalars: RefCell::default() }.leaves(&[of]))
    }

    /// What the reader of a fragment gets.
    fn result(&self, fragment: FragmentId) -> Option<Meaning> {
        let mut meaning = self.meanings.get(&fragment)?.clone();
        meaning.recipe.is_entangled |= !meaning.recipe.is_repeatable && self.shared.contains(&fragment);
        Some(meaning)
    }
}

/// Works out the meaning of one node.
struct Node<'a> {
    recall: &'a Recall,
    /// The scalar subqueries that its expressions have turned out to use.
    scalars: RefCell<Vec<Recipe>>,
}

impl Node<'_> {
    fn leaves(&self, inputs: &[&Meaning]) -> impl Fn(&Expr) -> Option<Digest> {
        move |leaf| match leaf {
            Expr::Column(column) => inputs.iter().find_map(|input| input.terms.get(&column.flat_name())).copied(),
            Expr::Placeholder(placeholder) => {
                let Meaning { recipe, terms } = self.recall.result(FragmentId::of_placeholder(placeholder)?)?;
                let scalar = Digest::of(("scalar", recipe.unnarrowed(), terms.values().sorted().collect_vec()));
                self.scalars.borrow_mut().push(recipe);
                Some(scalar)
            }
            _ => None,
        }
    }

    fn terms<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>, of: &[&Meaning]) -> Option<Vec<Digest>> {
        exprs.into_iter().map(|expr| term(expr, &self.leaves(of))).collect()
    }

    fn meaning(&self, rel: &Rel, inputs: &[&Meaning]) -> Option<Meaning> {
        let is_narrowed = inputs.iter().any(|input| !input.recipe.narrowings.is_empty());
        match rel {
            Rel::Scan(scan) if scan.limit.is_none() => {
                let past = self.recall.past.as_ref()?;
                let identity = past.identity(&scan.table)?;
                let field = |position: usize| scan.table.description.schema.field(position);
                let terms = scan.reads.iter().map(|(column, position)| {
                    let term = Digest::of((identity, field(*position).name(), column.data_type()));
                    (column.name().to_owned(), term)
                });
                let table = Meaning { recipe: Recipe::table(identity), terms: terms.collect() };
                let mut meaning = self.filtered(&table, &scan.filters)?;
                if past.is_steered(&scan.table) && !scan.filters.is_empty() {
                    meaning.recipe.core = Digest::of((identity, self.terms(&scan.filters, &[&table])?));
                }
                self.keyed(meaning, &scan.keys)
            }
            Rel::Stored(stored) => {
                let result = self.recall.result(stored.fragment)?;
                let terms = stored.columns.iter().map(|(here, there)| Some((here.name().into(), result.term(there)?)));
                self.keyed(Meaning { terms: terms.collect::<Option<_>>()?, recipe: result.recipe }, &stored.keys)
            }
            Rel::Request(_) => Some(inputs[0].clone()),
            Rel::Filter { predicates, .. } => self.filtered(inputs[0], predicates),
            Rel::Project { .. } => {
                Some(Meaning::new(inputs[0].recipe.clone(), &rel.columns(), self.terms(rel.exprs(), inputs)?))
            }
            Rel::Join(join) => self.join(join, inputs[0], inputs[1]),
            Rel::Aggregate { groups, aggregates, .. } => {
                let terms = self.terms(rel.exprs(), inputs)?;
                let keys: BTreeSet<_> = terms[..groups.len()].iter().collect();
                let core = Digest::of(("aggregate", inputs[0].recipe.unnarrowed(), &keys));
                let mut recipe = Recipe::over(core, inputs);
                recipe.is_repeatable &= aggregates.iter().all(|(column, call)| is_exact(column, call))
                    && groups.iter().all(|(column, _)| !column.data_type().is_floating());
                recipe.inherit(inputs[0], |term| keys.contains(&term).then(|| Digest::of((core, term))))?;
                Some(Meaning::new(recipe, &rel.columns(), terms.iter().map(|term| Digest::of((core, term)))))
            }
            Rel::Sort { order, fetch, .. } if !is_narrowed => {
                let ways = order.iter().map(|key| (key.asc, key.nulls_first)).collect_vec();
                let what = ("sort", self.terms(rel.exprs(), inputs)?, ways, fetch);
                Some(rearranged(what, inputs[0], true, fetch.is_none()))
            }
            Rel::Limit { input, skip, fetch } if !is_narrowed && reads_all_first(input, inputs[0]) => {
                Some(rearranged(("limit", skip, fetch), inputs[0], inputs[0].recipe.is_ordered, false))
            }
            Rel::Union { inputs: branches, columns } => union(branches, columns, inputs),
            Rel::Opaque(opaque) if !is_narrowed => self.opaque(opaque, inputs),
            _ => None,
        }
    }

    fn filtered(&self, input: &Meaning, filters: &[Expr]) -> Option<Meaning> {
        let mut meaning = input.clone();
        for filter in filters {
            meaning.recipe.filter(Condition::of(filter, &self.leaves(&[input]))?);
        }
        Some(meaning)
    }

    /// A source may apply the keys of one giver together, so they make one narrowing.
    fn keyed(&self, mut meaning: Meaning, keys: &[KeyFilter]) -> Option<Meaning> {
        for from in keys.iter().map(|keys| keys.from).unique() {
            let giver = self.recall.result(from).filter(|giver| giver.recipe.is_repeatable)?;
            let pair = |keys: &KeyFilter| term(&keys.expr, &self.leaves(&[&meaning])).zip(giver.term(&keys.column));
            let pairs = keys.iter().filter(|keys| keys.from == from).map(pair).collect::<Option<_>>()?;
            meaning.recipe.narrow(Narrowing { giver: Arc::new(giver.recipe), pairs })?;
        }
        Some(meaning)
    }

    fn join(&self, join: &Join, left: &Meaning, right: &Meaning) -> Option<Meaning> {
        let left_keys = self.terms(join.on.iter().map(|(key, _)| key), &[left])?;
        let right_keys = self.terms(join.on.iter().map(|(_, key)| key), &[right])?;
        // A table that is joined to itself has the same terms on both sides.
        let on_side = |side: &str, input: &Meaning| {
            let terms = input.terms.iter().map(|(name, term)| (name.clone(), Digest::of((side, term))));
            Meaning { recipe: Recipe::over(input.recipe.core, &[]), terms: terms.collect() }
        };
        let residual = self.terms(&join.residual, &[&on_side("left", left), &on_side("right", right)])?;
        let kind = if let JoinKind::Mark(_) = join.kind { "mark".into() } else { format!("{:?}", join.kind) };
        let (on, residual) = (left_keys.iter().zip(&right_keys).sorted().collect_vec(), residual.iter().sorted());
        let sides = [left, right].map(|side| side.recipe.unnarrowed());
        let core = Digest::of((kind, join.null_equal, sides, on, residual.collect_vec()));

        let of_left = |term: Digest| Digest::of((core, "left", term));
        let of_right = |term: Digest| Digest::of((core, "right", term));
        let passes_keys = !join.null_equal && !matches!(join.kind, JoinKind::Full | JoinKind::NotIn);
        let partner = |term: Digest| {
            right_keys.iter().position(|key| *key == term && passes_keys).map(|at| of_left(left_keys[at]))
        };
        let is_inner = join.kind == JoinKind::Inner;
        let mut recipe = Recipe::over(core, &[left, right]);
        recipe.inherit(left, |term| (join.kind != JoinKind::Full).then(|| of_left(term)))?;
        recipe.inherit(right, |term| partner(term).or(is_inner.then(|| of_right(term))))?;
        let output = join.output.iter().map(|column| match (left.term(column), right.term(column)) {
            (Some(term), _) => of_left(term),
            (_, Some(term)) => {
                partner(term).filter(|_| is_inner && KeySet::supports(column.data_type())).unwrap_or(of_right(term))
            }
            _ => Digest::of((core, "mark")),
        });
        Some(Meaning::new(recipe, &join.output, output))
    }

    /// One node of DataFusion's over holes. Which row a window counts first may be a matter of chance.
    fn opaque(&self, opaque: &Opaque, inputs: &[&Meaning]) -> Option<Meaning> {
        use LogicalPlan::*;
        let plan = opaque.plan.as_ref();
        let options = match plan {
            Window(_) | Aggregate(_) | Values(_) | EmptyRelation(_) | Distinct(_) => String::new(),
            Unnest(unnest) => format!("{:?}", unnest.options),
            _ => return None,
        };
        let mut holes = vec![];
        for below in plan.inputs() {
            let TableScan(scan) = below else { return None };
            let at = source_of::<Hole>(scan)?.input;
            let names = below.schema().columns().iter().map(|column| column.flat_name()).collect_vec();
            holes.push((inputs[at].recipe.unnarrowed(), names, inputs[at].terms(&opaque.inputs[at].columns())?));
        }
        let by_name = |leaf: &Expr| leaf.try_as_col().map(Digest::of);
        let exprs: Vec<_> = plan.expressions().iter().map(|expr| term(expr, &by_name)).collect::<Option<_>>()?;
        let types = opaque.columns.iter().map(Col::data_type).collect_vec();
        let core = Digest::of((plan.display().to_string(), options, exprs, holes, types));
        let mut recipe = Recipe::over(core, inputs);
        recipe.is_repeatable &= !matches!(plan, Window(_) | Aggregate(_) | Distinct(_));
        // Whatever order its input had may show in its rows.
        recipe.is_ordered = true;
        Some(Meaning::new(recipe, &opaque.columns, (0..opaque.columns.len()).map(|at| Digest::of((core, at)))))
    }
}

/// Rows of `input`, with its columns.
fn rearranged(what: impl std::hash::Hash, input: &Meaning, is_ordered: bool, is_repeatable: bool) -> Meaning {
    let core = Digest::of((what, input.recipe.unnarrowed()));
    let recipe = Recipe::over(core, &[input]);
    let terms = input.terms.iter().map(|(name, term)| (name.clone(), Digest::of((core, term))));
    let is_repeatable = is_repeatable && recipe.is_repeatable;
    Meaning { recipe: Recipe { is_ordered, is_repeatable, ..recipe }, terms: terms.collect() }
}

fn union(branches: &[Rel], columns: &[Col], inputs: &[&Meaning]) -> Option<Meaning> {
    let core = Digest::of(("union", inputs.iter().map(|input| input.recipe.unnarrowed()).collect_vec()));
    let own: Vec<_> =
        branches.iter().zip(inputs).map(|(branch, input)| input.terms(&branch.columns())).collect::<Option<_>>()?;
    let term = |at: usize| Digest::of((core, own.iter().map(|terms| terms[at]).collect_vec(), columns[at].data_type()));
    let mut recipe = Recipe::over(core, inputs);
    for (input, own) in inputs.iter().zip(&own) {
        recipe.inherit(input, |narrowed| own.iter().position(|term| *term == narrowed).map(term))?;
    }
    Some(Meaning::new(recipe, columns, (0..columns.len()).map(term)))
}

/// Whether an aggregate's value is the same in whatever order its rows come.
fn is_exact(column: &Col, call: &Expr) -> bool {
    let Expr::AggregateFunction(call) = call else { return false };
    matches!(call.func.name(), "count" | "min" | "max" | "sum" | "avg") && !column.data_type().is_floating()
}

/// Whether a limit above `rel` cuts no scan short.
fn reads_all_first(rel: &Rel, meaning: &Meaning) -> bool {
    match rel {
        Rel::Project { input, .. } | Rel::Filter { input, .. } => reads_all_first(input, meaning),
        Rel::Aggregate { .. } | Rel::Sort { .. } => true,
        _ => meaning.recipe.is_ordered && !matches!(rel, Rel::Opaque(_)),
    }
}
