//! The history file. Only its owner can read it, and nothing that may hold a secret goes into it.

use std::fs;
use std::path::PathBuf;

use etcetera::BaseStrategy;
use rustyline::Config;
use rustyline::history::{FileHistory, History};

use crate::terminal;

pub const ENTRIES: usize = 2000;

/// Apart from the editor's own history, from which a statement with a password can still be recalled and corrected.
pub struct HistoryFile {
    /// None once it has proved unusable.
    path: Option<PathBuf>,
    history: FileHistory,
}

impl HistoryFile {
    pub fn open() -> Self {
        let folders = etcetera::choose_base_strategy().ok();
        let path = folders.map(|folders| folders.state_dir().unwrap_or(folders.data_dir()).join("tukwila/history"));
        let mut file = Self { path, history: FileHistory::with_config(&Config::default()) };
        file.attempt(|history, path| {
            history.set_max_len(ENTRIES)?;
            if path.exists() { history.load(path) } else { Ok(path.parent().map_or(Ok(()), fs::create_dir_all)?) }
        });
        file
    }

    pub fn entries(&self) -> impl Iterator<Item = &String> {
        self.history.iter()
    }

    /// The file is created with mode 0600.
    pub fn add(&mut self, text: &str) {
        if !may_hold_secret(text) {
            self.attempt(|history, path| history.add(text).and_then(|_| history.append(path)));
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&mut FileHistory, &PathBuf) -> rustyline::Result<()>) {
        if let Some(path) = &self.path
            && let Err(error) = step(&mut self.history, path)
        {
            terminal::warn(&format!("history will not be kept in {}: {error}", path.display()));
            self.path = None;
        }
    }
}

/// Errs towards yes: a telling word, or a URL with a user or a query string.
fn may_hold_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    let mut urls = text.split("://").skip(1).filter_map(|rest| rest.split("' ").next());
    ["password", "secret", "token", "authorization"].iter().any(|word| text.contains(word))
        || urls.any(|url| url.contains(['@', '?']))
}
