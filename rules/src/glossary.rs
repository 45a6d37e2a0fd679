//! Every word of the language with its use and meaning: what the checker offers and an editor shows.

use Role::*;

#[derive(Debug, PartialEq)]
pub struct Term {
    pub role: Role,
    /// The word with its arguments.
    pub usage: &'static str,
    pub meaning: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Keyword,
    Event,
    Value,
    Action,
    Target,
    Kind,
    Constant,
}

impl Term {
    pub fn word(&self) -> &'static str {
        self.usage.split(['(', ' ']).next().unwrap_or_default()
    }

    pub fn all(role: Role) -> impl Iterator<Item = &'static Term> {
        GLOSSARY.iter().filter(move |term| term.role == role)
    }

    pub fn find(role: Role, word: &str) -> Option<&'static Term> {
        Self::all(role).find(|term| term.word().eq_ignore_ascii_case(word))
    }
}

const fn term(role: Role, usage: &'static str, meaning: &'static str) -> Term {
    Term { role, usage, meaning }
}

pub const GLOSSARY: &[Term] = &[
    term(Keyword, "rule NAME", "Names a rule. A user's rule replaces the built-in rule of the same name."),
    term(Keyword, "priority N", "The actions of a higher priority run first, and overrule. The default is 0."),
    term(Keyword, "when EVENT", "The events that trigger the rule."),
    term(Keyword, "if CONDITION", "What must hold for the rule to fire."),
    term(Keyword, "then ACTION, ...", "What the rule does."),
    term(Keyword, "and", "Both hold. The right side is read only if the left holds."),
    term(Keyword, "or", "Either event, or either condition."),
    term(Keyword, "not", "The condition does not hold."),
    term(Event, "opened(x)", "x starts."),
    term(Event, "closed(x)", "x has delivered everything."),
    term(Event, "error(x)", "x fails. An error that no rule handles fails the query."),
    term(Event, "timeout(x, duration)", "x has been waited on for this long and has sent nothing."),
    term(Event, "elapsed(x, duration)", "x is still open this long after it opened."),
    term(Event, "threshold(x, rows)", "x has produced this many rows."),
    term(Event, "out_of_memory(join)", "The join has reached its allotment."),
    term(Value, "state(x)", "inactive, waiting, running, closed or failed."),
    term(Value, "card(x)", "The rows that x has produced so far."),
    term(Value, "est_card(x)", "The rows that the plan expected of x."),
    term(Value, "time(x)", "The time since the last row of x."),
    term(Value, "age(x)", "The time since x opened."),
    term(Value, "memory(x)", "The memory that x holds now."),
    term(Value, "bytes(x)", "The bytes that x has received."),
    term(Value, "rate(x)", "The rows a second that x has produced lately."),
    term(Value, "attempts(x)", "How often x was opened."),
    term(Value, "name(x)", "The name of x."),
    term(Value, "cause(x)", "The message of the last failure of x."),
    term(Value, "transient(x)", "Whether trying again may cure the last failure of x."),
    term(Value, "copies(collector)", "How many mirrors or members the collector has."),
    term(Value, "healthy(collector)", "How many of the collector's copies have not failed."),
    term(Value, "best_rate(collector)", "The rate of the collector's fastest copy."),
    term(Value, "policy(collector)", "The policy that the collector follows now."),
    term(Value, "user()", "Who runs the query, on a server."),
    term(Action, "replan", "Optimizes again what is neither finished nor pinned; replan(f, ...) only these fragments."),
    term(Action, "reschedule", "Puts work that does not need the stalled source first."),
    term(Action, "activate(x)", "Starts a fragment, mirror or member."),
    term(Action, "deactivate(x)", "Stops a fragment, mirror or member, and drops its rules."),
    term(Action, "retry(x)", "Opens x again, with back-off."),
    term(Action, "set_policy(collector, policy)", "failover, race or stripe over mirrors; all or cover over members."),
    term(Action, "set_overflow(join, method)", "left_flush or symmetric_flush."),
    term(Action, "set_memory(join, size)", "Gives the join a new allotment."),
    term(Action, "give_up(x)", "Goes on without the rest of x, and labels the result as partial."),
    term(Action, "warn(text)", "Tells the user."),
    term(Action, "fail(text)", "Ends the query with this error."),
    term(Target, "query", "The query as a whole."),
    term(Target, "collector_of(x)", "The collector of a mirror or member."),
    term(Target, "next(collector)", "The mirror or member that the collector would turn to next."),
    term(Kind, "fragment f", "Any fragment: a pipeline of operators that ends in a buffer or at the client."),
    term(Kind, "operator o", "Any operator, such as a scan or a join."),
    term(Kind, "join j", "Any join."),
    term(Kind, "scan s", "Any request for rows to a source."),
    term(Kind, "collector c", "Any collector: what chooses among mirrors or members."),
    term(Kind, "source s", "Any database, service or file."),
    term(Kind, "table t", "Any table that the query reads."),
    term(Kind, "mirror m", "Any copy of a source, the first included."),
    term(Kind, "member m", "Any of the overlapping members of a table."),
    term(Constant, "true", "Holds."),
    term(Constant, "false", "Does not hold."),
    term(Constant, "inactive", "A state: it runs only if a rule activates it."),
    term(Constant, "waiting", "A state: it is active, but cannot start yet."),
    term(Constant, "running", "A state: it is open."),
    term(Constant, "closed", "A state: it has delivered everything."),
    term(Constant, "failed", "A state: it has ended with an error."),
    term(Constant, "failover", "A policy over mirrors: one at a time."),
    term(Constant, "race", "A policy over mirrors: start all, keep the fastest."),
    term(Constant, "stripe", "A policy over mirrors: share the work."),
    term(Constant, "all", "A policy over members: read every one."),
    term(Constant, "cover", "A policy over members: skip those that the declared overlap makes needless."),
    term(Constant, "left_flush", "On overflow, pause and spill one side of the join."),
    term(Constant, "symmetric_flush", "On overflow, spill both sides of the join."),
];
