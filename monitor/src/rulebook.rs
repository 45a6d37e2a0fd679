//! The built-in rules, and a session's own beside them.

use std::sync::{Arc, LazyLock};

use tukwila_rules::{Rule, RuleSet};

/// The name and the text of each built-in rule file. The first is always in force, the second only in adaptive queries.
pub const BUILTIN: [(&str, &str); 2] = [
    ("recover.rules", include_str!("../builtin/recover.rules")),
    ("adapt.rules", include_str!("../builtin/adapt.rules")),
];

static PARSED: LazyLock<[Vec<Rule>; 2]> =
    LazyLock::new(|| BUILTIN.map(|(name, text)| tukwila_rules::parse(name, text).expect("built-in rules are valid")));

/// The rules of a session: the built-in ones and the user's. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Rulebook {
    user: Arc<[Rule]>,
    adaptive: RuleSet,
    fixed: RuleSet,
}

impl Rulebook {
    pub fn builtin() -> Self {
        static SHARED: LazyLock<Rulebook> = LazyLock::new(|| Rulebook::new(vec![]));
        SHARED.clone()
    }

    /// With these user rules added; each replaces the built-in or earlier rule of its name.
    pub fn with(&self, rules: Vec<Rule>) -> Self {
        let replaced = |old: &Rule| old.name.is_some() && rules.iter().any(|new| new.name == old.name);
        let kept: Vec<_> = self.user.iter().filter(|old| !replaced(old)).cloned().collect();
        Self::new([kept, rules].concat())
    }

    /// The user's rules, in the order in which they were added.
    pub fn user_rules(&self) -> &[Rule] {
        &self.user
    }

    pub(crate) fn for_query(&self, adaptive: bool) -> RuleSet {
        if adaptive { &self.adaptive } else { &self.fixed }.clone()
    }

    fn new(user: Vec<Rule>) -> Self {
        Self {
            adaptive: RuleSet::new(&PARSED.concat(), &user),
            fixed: RuleSet::new(&PARSED[0], &user),
            user: user.into(),
        }
    }
}

impl Default for Rulebook {
    fn default() -> Self {
        Self::builtin()
    }
}
