//! Turns parse trees into rules, checking words, arguments, types and names on the way.
//!
//! A method that returns `None` has recorded why. Its caller still checks the other pieces before it gives up, so
//! that all mistakes are found at once.

mod expr;
mod literal;
mod target;

use std::collections::HashSet;
use std::ops::Range;

use crate::mistake::either;
use crate::syntax::{self, Node, Syntax};
use crate::{Action, Event, Mistake, Overflow, Policy, Role, Rule, Subject, Term, Trigger};
use target::Fit;
pub use target::{Entry, Names};

/// The longest text that is checked: some twenty thousand rules.
pub const MAX_BYTES: usize = 2 << 20;

/// The sound rules of a text, each with its span, and the mistakes in the others.
pub(crate) fn check(text: &str, names: Option<&Names>) -> (Vec<(Rule, Range<usize>)>, Vec<Mistake>) {
    if text.len() > MAX_BYTES {
        return (vec![], vec![Mistake::new(0..0, format!("a rule file may hold {} MiB at most", MAX_BYTES >> 20))]);
    }
    let mut tokens = syntax::tokens(text);
    tokens.retain(|token| token.kind != Syntax::remark);
    let mut checker = Checker { names, offset: 0, subjects: vec![], taken: HashSet::new(), mistakes: vec![] };
    let mut rules = vec![];
    for run in syntax::runs(&tokens) {
        let span = run[0].start..run[run.len() - 1].span().end;
        checker.offset = span.start;
        match syntax::tree(text, span.clone(), run) {
            Ok(tree) => rules.extend(checker.rule(tree).map(|rule| (rule, span))),
            Err(mistake) => checker.mistakes.push(mistake),
        }
    }
    (rules, checker.mistakes)
}

struct Checker<'a> {
    names: Option<&'a Names>,
    /// Where the rule being checked starts in the text.
    offset: usize,
    /// What its events listen to; `None` for one that is mistaken.
    subjects: Vec<Option<Subject>>,
    /// The names of the rules so far.
    taken: HashSet<String>,
    mistakes: Vec<Mistake>,
}

/// A word of the language with its arguments.
struct Call<'a> {
    term: &'static Term,
    node: Node<'a>,
    arguments: Vec<Node<'a>>,
}

impl Checker<'_> {
    fn rule(&mut self, tree: Node) -> Option<Rule> {
        let before = self.mistakes.len();
        let mut rule = Rule { name: None, priority: 0, events: vec![], condition: None, actions: vec![] };
        self.subjects.clear();
        for node in children(&tree) {
            match node.as_rule() {
                Syntax::header => self.header(&node, &mut rule),
                Syntax::events => rule.events = children(&node).filter_map(|call| self.event(&call)).collect(),
                Syntax::actions => rule.actions = children(&node).filter_map(|call| self.action(&call)).collect(),
                _ => rule.condition = self.condition(&node, 0),
            }
        }
        (self.mistakes.len() == before).then_some(rule)
    }

    fn header(&mut self, header: &Node, rule: &mut Rule) {
        for node in children(header) {
            if node.as_rule() != Syntax::rank {
                rule.name = self.name(&node);
                if rule.name.as_ref().is_some_and(|name| !self.taken.insert(name.clone())) {
                    self.mistakes.push(self.at(&node, "an earlier rule has this name"));
                }
            } else if let Ok(priority) = node.as_str().replace('_', "").parse() {
                rule.priority = priority;
            } else {
                self.mistakes.push(self.at(&node, "a priority is a whole number of at most nine digits"));
            }
        }
    }

    fn event(&mut self, node: &Node) -> Option<Event> {
        // Even under a mistaken word the first argument binds its variable, or each use of it would be a mistake too.
        let fit = if children(node).any(|word| is(&word, "out_of_memory")) { Fit::JOIN } else { Fit::ANY };
        let subject = children(node).nth(1).and_then(|first| self.subject(&first, fit));
        self.subjects.push(subject.clone());
        let call = self.call(node, Role::Event)?;
        let trigger = match (call.term.word(), &call.arguments[..]) {
            ("opened", [_]) => Trigger::Opened,
            ("closed", [_]) => Trigger::Closed,
            ("error", [_]) => Trigger::Error,
            ("out_of_memory", [_]) => Trigger::OutOfMemory,
            ("timeout", [_, after]) => Trigger::Timeout(self.duration(after)?),
            ("elapsed", [_, after]) => Trigger::Elapsed(self.duration(after)?),
            ("threshold", [_, rows]) => Trigger::Threshold(self.rows(rows)?),
            _ => return self.misused(&call),
        };
        Some(Event { trigger, subject: subject? })
    }

    fn action(&mut self, node: &Node) -> Option<Action> {
        let call = self.call(node, Role::Action)?;
        Some(match (call.term.word(), &call.arguments[..]) {
            ("replan", fragments) => {
                Action::Replan(fragments.iter().filter_map(|node| self.target(node, Fit::FRAGMENT)).collect())
            }
            ("reschedule", []) => Action::Reschedule,
            ("activate", [part]) => Action::Activate(self.target(part, Fit::STARTABLE)?),
            ("deactivate", [part]) => Action::Deactivate(self.target(part, Fit::STARTABLE)?),
            ("retry", [part]) => Action::Retry(self.target(part, Fit::STARTABLE)?),
            ("give_up", [part]) => Action::GiveUp(self.target(part, Fit::ANY)?),
            ("set_policy", [collector, word]) => {
                let collector = self.target(collector, Fit::COLLECTOR);
                let policy = self.choice(word, "a policy", Policy::WORDS, Policy::from_word)?;
                self.pair(collector.as_ref()?, policy, word);
                Action::SetPolicy(collector?, policy)
            }
            ("set_overflow", [join, word]) => {
                let method = self.choice(word, "a way to overflow", Overflow::WORDS, Overflow::from_word);
                Action::SetOverflow(self.target(join, Fit::JOIN)?, method?)
            }
            ("set_memory", [join, size]) => {
                let size = self.size(size);
                Action::SetMemory(self.target(join, Fit::JOIN)?, size?)
            }
            ("warn", [text]) => Action::Warn(self.text(text)?),
            ("fail", [text]) => Action::Fail(self.text(text)?),
            _ => return self.misused(&call),
        })
    }

    fn call<'a>(&mut self, node: &Node<'a>, role: Role) -> Option<Call<'a>> {
        let mut pieces = children(node);
        let word = pieces.next()?;
        if let Some(term) = Term::find(role, word.as_str()) {
            return Some(Call { term, node: node.clone(), arguments: pieces.collect() });
        }
        let what = match role {
            Role::Event => "an event",
            Role::Action => "an action",
            Role::Target => "a target",
            _ => "a value",
        };
        self.unknown(&word, what, &Term::all(role).map(Term::word).collect::<Vec<_>>())
    }

    fn choice<T>(&mut self, node: &Node, what: &str, words: &[&str], read: fn(&str) -> Option<T>) -> Option<T> {
        read(source(node)).or_else(|| self.unknown(node, what, words))
    }

    fn unknown<T>(&mut self, node: &Node, what: &str, valid: &[&str]) -> Option<T> {
        let mistake = self.at(node, format!("{} is not {what}", cited(source(node))));
        self.refuse(mistake.help(format!("use {}", either(valid))).nearest(source(node), valid.iter().copied()))
    }

    fn misused<T>(&mut self, call: &Call) -> Option<T> {
        let mistake = self.at(&call.node, format!("wrong arguments for `{}`", call.term.word()));
        self.refuse(mistake.help(format!("write `{}`", call.term.usage)))
    }

    fn refuse<T>(&mut self, mistake: Mistake) -> Option<T> {
        self.mistakes.push(mistake);
        None
    }

    fn at(&self, node: &Node, message: impl Into<String>) -> Mistake {
        Mistake::new(self.span(node), message)
    }

    fn span(&self, node: &Node) -> Range<usize> {
        let start = self.offset + node.as_span().start();
        start..start + source(node).len()
    }
}

/// A node's text up to its last token: pest lets a node that ends in something optional run on over blanks and comments.
fn source<'a>(node: &Node<'a>) -> &'a str {
    let last = std::iter::successors(Some(node.clone()), |node| node.clone().into_inner().next_back()).last();
    let end = last.map_or(0, |last| last.as_span().end() - node.as_span().start());
    &node.as_str()[..end]
}

/// A node's children without the keywords and punctuation between them.
fn children<'a>(node: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    use Syntax::*;
    node.clone().into_inner().filter(|child| {
        let kind = child.as_rule();
        !matches!(kind, rule_ | priority | when | if_ | then | and | or | open | close | comma | semicolon | end)
    })
}

fn is(node: &Node, word: &str) -> bool {
    node.as_str().eq_ignore_ascii_case(word)
}

/// The user's own words, made fit for a message.
fn cited(text: &str) -> String {
    const MOST: usize = 60;
    let start: String = text.chars().take(MOST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("`{start}{}`", if text.chars().nth(MOST).is_some() { "..." } else { "" })
}
