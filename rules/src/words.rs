//! The closed sets of words that stand for a kind, a state, a policy or a way to overflow.

/// An enum whose variants are spelt as words.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal),* $(,)? }) => {
        $(#[$about])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { $($(#[$note])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            pub const WORDS: &[&str] = &[$($word),*];

            pub fn word(self) -> &'static str {
                Self::WORDS[self as usize]
            }

            /// Ignores letter case.
            pub fn from_word(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.word().eq_ignore_ascii_case(word))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.word())
            }
        }
    };
}

words! {
    /// What a part of a running query is.
    Kind {
        Query = "query", Fragment = "fragment", Operator = "operator", Join = "join", Scan = "scan",
        Collector = "collector", Source = "source", Table = "table", Mirror = "mirror", Member = "member",
    }
}

words! {
    State { Inactive = "inactive", Waiting = "waiting", Running = "running", Closed = "closed", Failed = "failed" }
}

words! {
    /// Whom a collector contacts. The first three are for mirrors, the last two for members.
    Policy { Failover = "failover", Race = "race", Stripe = "stripe", All = "all", Cover = "cover" }
}

words! {
    /// What a join does when it has reached its allotment.
    Overflow { LeftFlush = "left_flush", SymmetricFlush = "symmetric_flush" }
}

words! {
    /// What a condition can read from a part.
    Measure {
        /// A `Value::State`.
        State = "state",
        /// Numbers.
        Card = "card", EstCard = "est_card", Rate = "rate", Attempts = "attempts",
        /// Durations.
        Time = "time", Age = "age",
        /// Sizes.
        Memory = "memory", Bytes = "bytes",
        /// Texts. `cause` is that of the last failure.
        Name = "name", Cause = "cause",
        /// A `Value::Truth`: whether trying again may cure the last failure.
        Transient = "transient",
        /// Numbers, of a collector.
        Healthy = "healthy", BestRate = "best_rate", Copies = "copies",
        /// A `Value::Policy`, of a collector.
        Policy = "policy",
    }
}

words! {
    Comparison { Equal = "=", Unequal = "<>", Less = "<", AtMost = "<=", Greater = ">", AtLeast = ">=" }
}

words! {
    Arithmetic { Add = "+", Subtract = "-", Multiply = "*", Divide = "/" }
}

impl Policy {
    pub fn is_for_members(self) -> bool {
        matches!(self, Self::All | Self::Cover)
    }
}
