//! The prompt: reads statements from a person and hands them to the shell.

mod complete;
mod highlight;
mod history;

use std::borrow::Cow;
use std::io;
use std::process::ExitCode;

use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::history::MemHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, ColorMode, Completer, CompletionType, Config, Editor, Helper, Hinter};
use tokio::signal::unix::SignalKind;

use self::complete::Completions;
use self::history::HistoryFile;
use crate::arguments::{Input, Options};
use crate::failure::{Failure, Result};
use crate::shell::{Shell, is_whole, unless};
use crate::terminal::{self, Stream};

const PROMPT: &str = "tukwila> ";

pub async fn run(options: &Options) -> Result<ExitCode> {
    let mut shell = Shell::open(options)?.at_prompt();
    let mut history = HistoryFile::open();
    let mut editor = editor(&shell, &history).map_err(unreadable)?;
    terminal::note(concat!("tukwila ", env!("CARGO_PKG_VERSION"), r". End statements with ; and type \? for help."));
    loop {
        let text = match editor.readline(PROMPT) {
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(unreadable(error)),
        };
        history.add(&text);
        editor.helper().inspect(|assistant| assistant.completions.forget());
        let input = Input::Sql(alias(&text).map_or(text, String::from));
        match unless(SignalKind::interrupt(), shell.read(&input, false)).await {
            Ok(()) => {}
            Err(Failure::Done) => break,
            Err(failure) => failure.report(),
        }
    }
    // Its status is for scripts; a person has seen each result.
    _ = shell.close().await;
    Ok(ExitCode::SUCCESS)
}

fn editor(shell: &Shell, history: &HistoryFile) -> rustyline::Result<Editor<Assistant, MemHistory>> {
    let config = Config::builder()
        .behavior(Behavior::PreferTerm)
        .color_mode(if Stream::Stderr.has_colour() { ColorMode::Enabled } else { ColorMode::Disabled })
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        .auto_add_history(true)
        .max_history_size(history::ENTRIES)?
        .build();
    let mut editor = Editor::with_history(config.clone(), MemHistory::with_config(&config))?;
    // The editor would note each Ctrl-C that cancels a query, and act on it at the next resize by clearing the line. At
    // the prompt Ctrl-C is a key, so it needs no signal.
    // SAFETY: this installs no handler, and nothing listens for the signal yet.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    history.entries().try_for_each(|entry| editor.add_history_entry(entry).map(drop))?;
    editor.set_helper(Some(Assistant { completions: Completions::new(shell.session.clone()) }));
    Ok(editor)
}

fn unreadable(error: ReadlineError) -> Failure {
    Failure::io("read the terminal")(io::Error::other(error))
}

/// The words that people try before they know of backslashes.
fn alias(text: &str) -> Option<&'static str> {
    match text.trim().trim_end_matches(';').to_lowercase().as_str() {
        "help" | ".help" => Some(r"\?"),
        "quit" | "exit" | ".quit" | ".exit" => Some(r"\q"),
        _ => None,
    }
}

#[derive(Helper, Completer, Hinter)]
struct Assistant {
    #[rustyline(Completer)]
    completions: Completions,
}

impl Validator for Assistant {
    /// Enter runs the text once it is whole. Until then it starts a new line.
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let text = context.input();
        let statements: String =
            text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with('\\')).collect();
        let is_ready = alias(text).is_some() || is_whole(&statements);
        Ok(if is_ready { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Assistant {
    fn highlight<'a>(&self, text: &'a str, _: usize) -> Cow<'a, str> {
        highlight::highlight(text).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}
