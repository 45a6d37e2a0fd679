//! Merges leaves that one database can join, so that it is asked once for their join.

use itertools::Itertools;
use tukwila_algebra::Rel;

use super::{Graph, Set, members};
use crate::knowledge::Knowledge;
use crate::pushdown::database_of;

impl Graph {
    pub fn cluster(&mut self, knowledge: &Knowledge) {
        let database = |rel: &Rel| database_of(rel).filter(|_| knowledge.is_sendable(rel)).map(|table| table.source_id);
        let mut databases = self.leaves.iter().map(|leaf| database(&leaf.rel)).collect_vec();
        loop {
            // The smallest leaves first: their joins are the least likely to grow.
            let together =
                |&(left, right): &(usize, usize)| databases[left].is_some() && databases[left] == databases[right];
            let mut pairs = (0..self.leaves.len())
                .cartesian_product(0..self.leaves.len())
                .filter(together)
                .filter(|&(left, right)| self.is_edge(left, right))
                .collect_vec();
            pairs.sort_by_cached_key(|&(left, right)| {
                knowledge.estimate(&self.leaves[left].rel).rows.min(knowledge.estimate(&self.leaves[right].rel).rows)
                    as u64
            });
            let Some((left, right, rel)) =
                pairs.into_iter().find_map(|(left, right)| Some((left, right, self.merged(left, right, knowledge)?)))
            else {
                return;
            };
            self.leaves[left].rel = rel;
            self.absorb(left, right);
            databases.remove(right);
        }
    }

    fn is_edge(&self, left: usize, right: usize) -> bool {
        let has = |class: &[(usize, _)], leaf| class.iter().any(|(member, _)| *member == leaf);
        match &self.leaves[right].attachment {
            Some(attachment) => attachment.needs == 1 << left && self.leaves[left].attachment.is_none(),
            None => left < right && self.classes.iter().any(|class| has(class, left) && has(class, right)),
        }
    }

    fn merged(&self, left: usize, right: usize, knowledge: &Knowledge) -> Option<Rel> {
        let side = |leaf: usize| (1 << leaf, self.leaves[leaf].rel.clone());
        let (join, after) = self.join(side(left), side(right));
        let rel = Rel::Join(Box::new(join)).filter(after);
        (knowledge.is_worth_sending(&rel) && knowledge.is_sendable(&rel)).then_some(rel)
    }

    /// Removes `right`, whose columns now belong to `left`.
    fn absorb(&mut self, left: usize, right: usize) {
        let both: Set = 1 << left | 1 << right;
        let renumber = |leaf: usize| {
            let leaf = if leaf == right { left } else { leaf };
            leaf - usize::from(leaf > right)
        };
        let renumber_set = |set: Set| members(set).fold(0, |set, leaf| set | 1 << renumber(leaf));
        self.leaves.remove(right);
        self.predicates.retain(|(_, set)| set & !both != 0);
        self.predicates.iter_mut().for_each(|(_, set)| *set = renumber_set(*set));
        for attachment in self.leaves.iter_mut().filter_map(|leaf| leaf.attachment.as_mut()) {
            attachment.needs = renumber_set(attachment.needs);
        }
        for class in &mut self.classes {
            *class =
                class.drain(..).map(|(leaf, column)| (renumber(leaf), column)).unique_by(|(leaf, _)| *leaf).collect();
        }
        self.classes.retain(|class| class.len() > 1);
    }
}
