//! A run of joins as a graph, in which they can be reordered.
//!
//! Inner joins dissolve into classes of equal columns and loose predicates. The right side of any other join becomes an
//! *attached* leaf, which joins on its own terms once the leaves that those terms name are there. That is sound because
//! such a join treats each left row on its own, so it commutes with inner joins and filters on its left side.

mod cluster;
pub mod order;
pub mod schedule;

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use foldhash::HashMap;
use itertools::Itertools;
use tukwila_algebra::{Col, Join, JoinKind, KeySet, Namer, Rel, schema_of};

use crate::exprs::{cast_column, filtered, name, names};

/// A set of leaves, one bit each.
pub type Set = u128;

pub fn members(mut set: Set) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let leaf = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(leaf)
    })
}

#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub leaves: Vec<Leaf>,
    /// Columns that must be equal, with their leaves: at most one of each leaf, and none of an attached one.
    pub classes: Vec<Vec<(usize, Col)>>,
    /// Other conditions, with the leaves that they name.
    pub predicates: Vec<(Expr, Set)>,
}

#[derive(Debug, Clone)]
pub struct Leaf {
    pub rel: Rel,
    pub attachment: Option<Attachment>,
}

#[derive(Debug, Clone)]
pub struct Attachment {
    pub kind: JoinKind,
    pub on: Vec<(Expr, Expr)>,
    pub residual: Vec<Expr>,
    pub null_equal: bool,
    pub needs: Set,
}

/// Rows of leaf `to` have no effect unless their `target` is among the values of `column` in leaf `from`.
#[derive(Debug, Clone)]
pub struct Passage {
    pub from: usize,
    pub column: Col,
    pub to: usize,
    pub target: Col,
}

/// Whether `rel` is a join, or filters over one, that can dissolve into a graph.
fn dissolves(rel: &Rel) -> bool {
    let stable = !rel.exprs().into_iter().any(Expr::is_volatile);
    match rel {
        Rel::Join(join) => stable && join.kind != JoinKind::Full && !(join.kind == JoinKind::Inner && join.null_equal),
        Rel::Filter { input, .. } => stable && dissolves(input),
        Rel::Project { input, columns } => columns.iter().all(|(column, expr)| column.is(expr)) && dissolves(input),
        _ => false,
    }
}

impl Graph {
    pub fn starts_at(rel: &Rel) -> bool {
        matches!(rel, Rel::Join(_)) || dissolves(rel)
    }

    pub fn lift(rel: Rel, namer: &mut Namer) -> Result<Self> {
        let (mut graph, mut conditions) = (Self::default(), vec![]);
        match rel {
            Rel::Join(join) if !dissolves(&rel) => {
                let Join { kind, left, right, on, residual, null_equal, .. } = *join;
                graph.leaves.push(Leaf { rel: left, attachment: None });
                graph.leaves.push(Leaf {
                    rel: right,
                    attachment: Some(Attachment { kind, on, residual, null_equal, needs: 1 }),
                });
            }
            rel => graph.dissolve(rel, 0, &mut conditions),
        }
        graph.detach(&mut conditions);
        graph.connect(conditions, namer)?;
        Ok(graph)
    }

    /// `pending` counts the leaves that are still to come, so that all fit in a [`Set`].
    fn dissolve(&mut self, rel: Rel, pending: usize, conditions: &mut Vec<Expr>) {
        if !dissolves(&rel) || self.leaves.len() + pending + 2 > Set::BITS as usize {
            return self.leaves.push(Leaf { rel, attachment: None });
        }
        match rel {
            Rel::Join(join) => {
                let Join { kind, left, right, on, residual, null_equal, .. } = *join;
                self.dissolve(left, pending + 1, conditions);
                if kind == JoinKind::Inner {
                    self.dissolve(right, pending, conditions);
                    conditions.extend(on.into_iter().map(|(left, right)| left.eq(right)).chain(residual));
                } else {
                    self.leaves.push(Leaf {
                        rel: right,
                        attachment: Some(Attachment { kind, on, residual, null_equal, needs: 0 }),
                    });
                }
            }
            Rel::Filter { input, predicates } => {
                self.dissolve(*input, pending, conditions);
                conditions.extend(predicates);
            }
            Rel::Project { input, .. } => self.dissolve(*input, pending, conditions),
            _ => unreachable!("nothing else dissolves"),
        }
    }

    /// Makes an inner join of each left join whose padded rows an equality would drop. Later ones go first, since their
    /// terms may do the same for earlier ones.
    fn detach(&mut self, conditions: &mut Vec<Expr>) {
        for leaf in self.leaves.iter_mut().rev() {
            let drops_padding = |terms: &mut Attachment| {
                let mut equal = conditions.iter().filter_map(equality).flatten().filter_map(cast_column);
                terms.kind == JoinKind::Left && !terms.null_equal && {
                    let own = leaf.rel.columns();
                    equal.any(|name| own.iter().any(|column| column.name() == name))
                }
            };
            if let Some(Attachment { on, residual, .. }) = leaf.attachment.take_if(drops_padding) {
                conditions.extend(on.into_iter().map(|(left, right)| left.eq(right)).chain(residual));
            }
        }
    }

    /// Sorts the conditions into filters of one leaf, classes and predicates.
    fn connect(&mut self, conditions: Vec<Expr>, namer: &mut Namer) -> Result<()> {
        let owners = self.owners();
        let core = self.core();
        let is_one_core_leaf = |set: Set| set.count_ones() == 1 && set & core != 0;
        let mut equal = vec![];
        for condition in conditions {
            let set = leaves_of(&owners, &condition);
            match equality(&condition) {
                _ if set == 0 || is_one_core_leaf(set) => self.filter_leaf(members(set).next().unwrap_or(0), condition),
                Some(sides) if sides.iter().all(|side| is_one_core_leaf(leaves_of(&owners, side))) => {
                    equal.push(sides.map(|side| (leaves_of(&owners, side).trailing_zeros() as usize, side.clone())));
                }
                _ => self.predicates.push((condition, set)),
            }
        }
        for [(one_leaf, one), (other_leaf, other)] in equal {
            let pair =
                [(one_leaf, self.hoist(one_leaf, one, namer)?), (other_leaf, self.hoist(other_leaf, other, namer)?)];
            let (touched, apart): (Vec<_>, _) =
                self.classes.drain(..).partition(|class| pair.iter().any(|member| class.contains(member)));
            self.classes = apart;
            self.classes.push(touched.into_iter().flatten().chain(pair).unique().collect());
        }
        for mut class in std::mem::take(&mut self.classes) {
            class.sort_by_key(|(leaf, _)| *leaf);
            for ((leaf, first), (same, second)) in class.iter().tuple_windows() {
                if leaf == same {
                    self.filter_leaf(*leaf, first.expr().eq(second.expr()));
                }
            }
            class.dedup_by_key(|(leaf, _)| *leaf);
            self.classes.push(class);
        }

        for leaf in members(self.all() & !core) {
            let mut attachment = self.leaves[leaf].attachment.take().expect("it is not in the core");
            let terms = attachment.on.iter().map(|(left, _)| left).chain(&attachment.residual);
            attachment.needs |= terms.fold(0, |set, term| set | leaves_of(&owners, term)) & !(1 << leaf);
            for (left, right) in &mut attachment.on {
                let set = leaves_of(&owners, left);
                if is_one_core_leaf(set) && !left.is_volatile() && !right.is_volatile() {
                    *left = self.hoist(set.trailing_zeros() as usize, left.clone(), namer)?.expr();
                    *right = self.hoist(leaf, right.clone(), namer)?.expr();
                }
            }
            self.leaves[leaf].attachment = Some(attachment);
        }
        Ok(())
    }

    fn filter_leaf(&mut self, leaf: usize, predicate: Expr) {
        let rel = &mut self.leaves[leaf].rel;
        *rel = filtered(rel.take(), vec![predicate]);
    }

    /// Makes `expr` a column of its leaf, so that it can be in a class and give keys.
    fn hoist(&mut self, leaf: usize, expr: Expr, namer: &mut Namer) -> Result<Col> {
        let rel = &mut self.leaves[leaf].rel;
        let own = rel.columns();
        if let Some(column) = own.iter().find(|column| column.is(&expr)) {
            return Ok(column.clone());
        }
        if let Rel::Project { columns, .. } = rel
            && let Some((column, _)) = columns.iter().find(|(_, known)| *known == expr)
        {
            return Ok(column.clone());
        }
        let label = own.iter().find(|column| names(&expr).contains(&column.name())).map_or("key", Col::label);
        let key = namer.column(label, expr.get_type(&DFSchema::try_from(schema_of(&own))?)?);
        let columns = own.iter().map(|column| (column.clone(), column.expr())).chain([(key.clone(), expr)]).collect();
        *rel = Rel::Project { input: Box::new(rel.take()), columns };
        Ok(key)
    }

    pub fn all(&self) -> Set {
        Set::MAX >> (Set::BITS as usize - self.leaves.len())
    }

    /// The leaves that are not attached.
    pub fn core(&self) -> Set {
        self.leaves.iter().positions(|leaf| leaf.attachment.is_none()).fold(0, |set, leaf| set | 1 << leaf)
    }

    pub fn owners(&self) -> HashMap<Col, usize> {
        let mut owners = HashMap::default();
        for (index, leaf) in self.leaves.iter().enumerate() {
            owners.extend(leaf.rel.columns().into_iter().map(|column| (column, index)));
            if let Some(Attachment { kind: JoinKind::Mark(mark), .. }) = &leaf.attachment {
                owners.insert(mark.clone(), index);
            }
        }
        owners
    }

    /// Every way in which keys can go from one leaf to another.
    pub fn passages(&self) -> Vec<Passage> {
        let mut passages = vec![];
        let mut pass = |(from, column): &(usize, Col), (to, target): &(usize, Col)| {
            if from != to && KeySet::supports(column.data_type()) && column.data_type() == target.data_type() {
                passages.push(Passage { from: *from, column: column.clone(), to: *to, target: target.clone() });
            }
        };
        for class in &self.classes {
            class.iter().cartesian_product(class).for_each(|(from, to)| pass(from, to));
        }
        let owners = self.owners();
        let member = |expr: &Expr| owners.get_key_value(name(expr)?).map(|(column, leaf)| (*leaf, column.clone()));
        for attachment in self.leaves.iter().filter_map(|leaf| leaf.attachment.as_ref()) {
            // A NULL finds no key, and under these terms it may decide the result.
            if attachment.null_equal || matches!(attachment.kind, JoinKind::NotIn | JoinKind::Full) {
                continue;
            }
            for (left, right) in attachment.on.iter().filter_map(|(left, right)| member(left).zip(member(right))) {
                let class = self.classes.iter().find(|class| class.contains(&left));
                for equal in class.map_or(std::slice::from_ref(&left), Vec::as_slice) {
                    pass(equal, &right);
                    if attachment.kind == JoinKind::Semi && self.leaves[equal.0].attachment.is_none() {
                        pass(&right, equal);
                    }
                }
            }
        }
        passages
    }

    /// The attachment of `set`, if that is one attached leaf.
    pub fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.leaves[set.trailing_zeros() as usize].attachment.as_ref().filter(|_| set.count_ones() == 1)
    }

    /// Whether `right` may be joined to `left`.
    pub fn can_join(&self, left: Set, right: Set) -> bool {
        self.attachment(left).is_none() && self.attachment(right).is_none_or(|attachment| attachment.needs & !left == 0)
    }

    /// The predicates that can be tested once these two are joined, and not before.
    fn predicates_between(&self, left: Set, right: Set) -> impl Iterator<Item = &Expr> {
        let is_done = move |set: Set, side: Set| set & !side == 0 && self.attachment(side).is_none();
        let due = self
            .predicates
            .iter()
            .filter(move |(_, set)| set & !(left | right) == 0 && !is_done(*set, left) && !is_done(*set, right));
        due.map(|(predicate, _)| predicate)
    }

    /// The join of two sets of leaves on all that connects them, and the predicates to apply to its result.
    pub fn join(&self, (left_set, left): (Set, Rel), (right_set, right): (Set, Rel)) -> (Join, Vec<Expr>) {
        let due = self.predicates_between(left_set, right_set).cloned();
        if let Some(Attachment { kind, on, residual, null_equal, .. }) = self.attachment(right_set).cloned() {
            return (Join { null_equal, ..Join::new(kind, left, right, on, residual) }, due.collect());
        }
        let key = |class: &[(usize, Col)], side: Set| {
            class.iter().find(|(leaf, _)| side >> leaf & 1 == 1).map(|(_, column)| column.expr())
        };
        let mut on =
            self.classes.iter().filter_map(|class| key(class, left_set).zip(key(class, right_set))).collect_vec();
        let mut residual = vec![];
        let (left_columns, right_columns) = (left.columns(), right.columns());
        let within =
            |expr: &Expr, side: &[Col]| names(expr).iter().all(|name| side.iter().any(|column| column.name() == *name));
        for predicate in due {
            match equality(&predicate) {
                Some([one, other]) if within(one, &left_columns) && within(other, &right_columns) => {
                    on.push((one.clone(), other.clone()))
                }
                Some([one, other]) if within(other, &left_columns) && within(one, &right_columns) => {
                    on.push((other.clone(), one.clone()))
                }
                _ => residual.push(predicate),
            }
        }
        (Join::new(JoinKind::Inner, left, right, on, residual), vec![])
    }
}

fn leaves_of(owners: &HashMap<Col, usize>, expr: &Expr) -> Set {
    names(expr).into_iter().filter_map(|name| owners.get(name)).fold(0, |set, leaf| set | 1 << leaf)
}

fn equality(expr: &Expr) -> Option<[&Expr; 2]> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => Some([left, right]),
        _ => None,
    }
}
