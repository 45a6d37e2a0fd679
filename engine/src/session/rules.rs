//! The user's rules, by where they came from.

use std::path::{Path, PathBuf};

use tukwila_monitor::{Rule, Rulebook};
use tukwila_rules::Names;

use super::Result;

#[derive(Clone, Default)]
pub struct Rules {
    origins: Vec<Origin>,
    pub book: Rulebook,
}

#[derive(Clone)]
struct Origin {
    name: String,
    file: Option<PathBuf>,
    rules: Vec<Rule>,
}

const CREATED: &str = "CREATE RULE";

impl Rules {
    /// Replaces what came from `origin` before. With no `names`, any name is accepted.
    pub fn load(&mut self, origin: &str, file: Option<&Path>, text: &str, names: &Option<Names>) -> Result<()> {
        let loaded = Origin {
            name: origin.into(),
            file: file.map(Path::to_owned),
            rules: tukwila_rules::parse_with(origin, text, names.as_ref())?,
        };
        match self.origins.iter_mut().find(|known| known.name == origin) {
            Some(known) => *known = loaded,
            None => self.origins.push(loaded),
        }
        self.bind();
        Ok(())
    }

    /// Adds a rule, in place of any of its name.
    pub fn create(&mut self, text: &str, names: &Option<Names>) -> Result<()> {
        let rules = tukwila_rules::parse_with(CREATED, text, names.as_ref())?;
        for name in rules.iter().filter_map(|rule| rule.name.as_ref()) {
            self.remove(name);
        }
        self.origins.push(Origin { name: CREATED.into(), file: None, rules });
        self.bind();
        Ok(())
    }

    /// Whether there was a rule of this name.
    pub fn remove(&mut self, name: &str) -> bool {
        let is_named = |rule: &mut Rule| rule.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let removed: usize = self.origins.iter_mut().map(|origin| origin.rules.extract_if(.., is_named).count()).sum();
        self.bind();
        removed > 0
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.origins.iter().filter_map(|origin| origin.file.as_deref())
    }

    pub fn all(&self) -> Vec<(String, Rule)> {
        self.origins
            .iter()
            .flat_map(|origin| origin.rules.iter().map(|rule| (origin.name.clone(), rule.clone())))
            .collect()
    }

    fn bind(&mut self) {
        self.book = self.origins.iter().fold(Rulebook::builtin(), |book, origin| book.with(origin.rules.clone()));
    }
}
