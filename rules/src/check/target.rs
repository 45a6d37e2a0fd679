//! Checks what events listen to and what values and actions are about: variables, names and their kinds.

use std::collections::BTreeMap;

use super::{Checker, children, cited, source};
use crate::Kind::{self, *};
use crate::syntax::{Node, Syntax};
use crate::{Policy, Role, Subject, Target};

/// The names of a catalog.
pub type Names = BTreeMap<String, Entry>;

/// What a catalog's name stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// A source. `source.table` is then a name too.
    Source,
    /// A table or a view.
    Table,
    /// A table of overlapping members.
    Union,
    Mirror,
}

/// The kinds that make sense in one place.
#[derive(Clone, Copy)]
pub(super) struct Fit(&'static str, &'static [Kind]);

impl Fit {
    pub const ANY: Self = Self("anything", Kind::ALL);
    pub const FRAGMENT: Self = Self("a fragment", &[Fragment]);
    pub const JOIN: Self = Self("a join", &[Join, Operator]);
    pub const COLLECTOR: Self = Self("a collector", &[Collector, Source, Table, Scan, Operator, Member]);
    pub const COPY: Self = Self("a mirror or member", &[Mirror, Member, Collector, Source, Table, Scan, Operator]);
    pub const STARTABLE: Self = Self(
        "a fragment, source, mirror or member",
        &[Fragment, Mirror, Member, Collector, Source, Table, Scan, Operator],
    );
}

impl Checker<'_> {
    pub(super) fn subject(&mut self, node: &Node, fit: Fit) -> Option<Subject> {
        let (subject, kinds) = match (node.as_rule(), &children(node).collect::<Vec<_>>()[..]) {
            (Syntax::binding, [kind, variable]) => {
                let bindable = |word: &str| Kind::from_word(word).filter(|kind| *kind != Query);
                let kind = self.choice(kind, "a kind", &Kind::WORDS[1..], bindable)?;
                if is_query(variable) {
                    return self.refuse(self.at(variable, "`query` cannot be a variable"));
                }
                (Subject::Any(kind, variable.as_str().to_owned()), vec![kind])
            }
            _ if is_query(node) => (Subject::Query, vec![Query]),
            _ if is_name(node) => {
                let name = self.name(node)?;
                self.known(&name, node);
                (Subject::Named(name.clone()), self.kinds_named(&name))
            }
            _ => {
                return self
                    .refuse(self.at(node, "expected a name, `query`, or a kind and a variable, like `source s`"));
            }
        };
        self.fits(&kinds, fit, node);
        Some(subject)
    }

    pub(super) fn target(&mut self, node: &Node, fit: Fit) -> Option<Target> {
        let target = match (node.as_rule(), &children(node).collect::<Vec<_>>()[..]) {
            (Syntax::binding, [kind, variable]) => {
                let bound = Kind::from_word(kind.as_str()).map(|kind| Subject::Any(kind, variable.as_str().to_owned()));
                if bound.is_none() || !self.subjects.contains(&bound) {
                    return self.refuse(self.at(node, "only an event can bind a variable"));
                }
                self.variable_or_name(variable)?
            }
            _ if is_query(node) => Target::Query,
            _ if is_name(node) => self.variable_or_name(node)?,
            (Syntax::call, _) => {
                let call = self.call(node, Role::Target)?;
                match (call.term.word(), &call.arguments[..]) {
                    ("collector_of", [copy]) => Target::CollectorOf(Box::new(self.target(copy, Fit::COPY)?)),
                    ("next", [collector]) => Target::Next(Box::new(self.target(collector, Fit::COLLECTOR)?)),
                    _ => return self.misused(&call),
                }
            }
            _ => return self.refuse(self.at(node, "expected a name, a variable or `query`")),
        };
        self.fits(&self.kinds(&target), fit, node);
        Some(target)
    }

    /// Refuses a policy for members over mirrors, and the reverse, where the text tells which it is.
    pub(super) fn pair(&mut self, collector: &Target, policy: Policy, node: &Node) {
        let entry = if let Target::Named(name) = collector { self.entry(name) } else { None };
        let over_members = match collector {
            Target::CollectorOf(copy) if self.kinds(copy) == [Member] => true,
            Target::CollectorOf(copy) if self.kinds(copy) == [Mirror] => false,
            Target::Variable(_) if self.kinds(collector) == [Source] => false,
            _ if entry.is_some() => entry == Some(Entry::Union),
            _ => return,
        };
        if over_members != policy.is_for_members() {
            let (copies, valid) =
                if over_members { ("members", "all or cover") } else { ("mirrors", "failover, race or stripe") };
            let mistake = self.at(node, format!("`{policy}` is not a policy over {copies}"));
            self.mistakes.push(mistake.help(format!("use {valid}")));
        }
    }

    fn variable_or_name(&mut self, node: &Node) -> Option<Target> {
        let name = self.name(node)?;
        let binds = |subject: &Option<Subject>| matches!(subject, Some(Subject::Any(_, bound)) if *bound == name);
        if self.subjects.contains(&None) {
            // It may be what the mistaken event was meant to bind.
            None
        } else if self.subjects.iter().all(binds) {
            Some(Target::Variable(name))
        } else if self.subjects.iter().any(binds) {
            self.refuse(self.at(node, format!("{} is not bound by every event of this rule", cited(&name))))
        } else {
            self.known(&name, node);
            Some(Target::Named(name))
        }
    }

    fn known(&mut self, name: &str, node: &Node) {
        let Some(names) = self.names else { return };
        if plan_kind(name).is_some() || self.entry(name).is_some() {
            return;
        }
        let variables = self.subjects.iter().filter_map(|subject| match subject {
            Some(Subject::Any(_, variable)) => Some(variable),
            _ => None,
        });
        let mistake = self.at(node, format!("the catalog has no {}", cited(name)));
        let mistake = mistake.nearest(name, names.keys().chain(variables).map(String::as_str).chain(["query"]));
        self.mistakes.push(mistake);
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        let names = self.names?;
        let in_source = || name.split_once('.').filter(|(source, _)| names.get(*source) == Some(&Entry::Source));
        names.get(name).copied().or_else(|| in_source().map(|_| Entry::Table))
    }

    /// The kinds that a target may turn out to be.
    fn kinds(&self, target: &Target) -> Vec<Kind> {
        match target {
            Target::Query => vec![Query],
            Target::Named(name) => self.kinds_named(name),
            Target::CollectorOf(_) => vec![Collector],
            Target::Next(_) => vec![Mirror, Member],
            Target::Variable(_) => {
                let bound =
                    |kind: &Kind| self.subjects.iter().any(|it| matches!(it, Some(Subject::Any(k, _)) if k == kind));
                Kind::ALL.iter().copied().filter(bound).collect()
            }
        }
    }

    fn kinds_named(&self, name: &str) -> Vec<Kind> {
        match (plan_kind(name), self.entry(name)) {
            (Some(kind), _) => vec![kind],
            (_, Some(Entry::Mirror)) => vec![Mirror],
            (_, Some(Entry::Source)) => vec![Source, Mirror, Member],
            (_, Some(_)) => vec![Table, Mirror, Member],
            (None, None) => Kind::ALL.to_vec(),
        }
    }

    fn fits(&mut self, kinds: &[Kind], Fit(what, fitting): Fit, node: &Node) {
        if let Some(kind) = kinds.first().filter(|_| !kinds.iter().any(|kind| fitting.contains(kind))) {
            let article = if *kind == Operator { "an" } else { "a" };
            let mut mistake = self.at(node, format!("expected {what}, but this is {article} {kind}"));
            if *kind == Mirror && fitting.contains(&Collector) {
                mistake = mistake.help("wrap it in `collector_of(...)`");
            }
            self.mistakes.push(mistake);
        }
    }
}

fn is_query(node: &Node) -> bool {
    source(node).eq_ignore_ascii_case("query")
}

fn is_name(node: &Node) -> bool {
    node.as_rule() == Syntax::text || node.as_rule() == Syntax::call && node.clone().into_inner().len() == 1
}

/// `frag1`, `join1` and `scan1` name parts of a plan.
fn plan_kind(name: &str) -> Option<Kind> {
    match name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        stem if stem == name => None,
        "frag" => Some(Fragment),
        "join" => Some(Join),
        "scan" => Some(Scan),
        _ => None,
    }
}
