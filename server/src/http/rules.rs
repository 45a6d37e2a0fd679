//! What the rule editor asks. Places in a text count UTF-16 units, as JavaScript does.

use axum::Json;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};
use tukwila_rules::Names;

use super::Posted;
use super::problem::{Problem, Result};
use crate::core::{Client, ErrorKind};

/// More than a person will read.
const MOST_DIAGNOSTICS: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    text: String,
    #[serde(default)]
    cursor: usize,
}

pub async fn in_force(client: Client) -> Result<Json<Vec<Value>>> {
    let rules = client.session()?.rules();
    let own = rules.chunk_by(|one, next| one.0 == next.0).map(|file| {
        let (origin, text) = (&file[0].0, file.iter().map(|(_, rule)| rule).join("\n\n"));
        json!({ "origin": origin, "text": tukwila_rules::format(origin, &text).unwrap_or(text), "builtin": false })
    });
    let builtin =
        tukwila_monitor::BUILTIN.map(|(origin, text)| json!({ "origin": origin, "text": text, "builtin": true }));
    Ok(Json(own.chain(builtin).collect()))
}

pub async fn review(client: Client, Posted(draft): Posted<Draft>) -> Result<Json<Value>> {
    let names = client.session()?.rule_names();
    let reviewed = tokio::task::spawn_blocking(move || draft.review(names.as_ref())).await;
    reviewed.map(Json).map_err(|_| Problem::new(ErrorKind::Failed, "the rules could not be reviewed"))
}

impl Draft {
    fn review(&self, names: Option<&Names>) -> Value {
        let text = self.text.as_str();
        let units = |bytes: usize| text[..bytes].encode_utf16().count();
        let mut passed = 0;
        let is_past = |c: char| {
            passed += c.len_utf16();
            passed > self.cursor
        };
        let cursor = text.find(is_past).unwrap_or(text.len());
        let diagnostics = tukwila_rules::review(text, names).into_iter().take(MOST_DIAGNOSTICS).map(|mistake| {
            let span = units(mistake.span.start)..units(mistake.span.end);
            json!({ "span": span, "message": mistake.message, "help": mistake.help, "warning": mistake.warning })
        });
        let completions = tukwila_rules::complete(text, cursor, names).1.into_iter();
        let completions =
            completions.map(|it| json!({ "word": it.word, "detail": it.term.map_or("", |term| term.meaning) }));
        json!({
            "diagnostics": diagnostics.collect_vec(),
            "formatted": tukwila_rules::format("", text).ok(),
            "completions": completions.collect_vec(),
            "term": tukwila_rules::explain(text, cursor).map(|(_, term)| json!({ "usage": term.usage, "meaning": term.meaning })),
        })
    }
}
