//! The language server: diagnostics, completion, hover and formatting, over standard input and output.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::ops::Range;

use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::{Position, TextDocumentIdentifier};
use serde::Deserialize;
use serde_json::{Value, json};
use tukwila_rules::{Names, Role, Term};

/// Serves until the editor says `exit`, and tells whether it had asked to shut down first. `names` is called anew for
/// each use, so that edits to the catalog count.
pub fn serve(input: &mut impl BufRead, output: &mut impl Write, names: &dyn Fn() -> Option<Names>) -> io::Result<bool> {
    let mut server = Server { documents: HashMap::new(), names, shut_down: false };
    while let Some(message) = Message::read(input)? {
        let reply = match message {
            Message::Notification(notification) if notification.method == "exit" => break,
            Message::Notification(notification) => server.notice(notification).map(Message::from),
            Message::Request(request) => Some(server.respond(request).into()),
            Message::Response(_) => None,
        };
        reply.map_or(Ok(()), |reply| reply.write(output))?;
    }
    Ok(server.shut_down)
}

struct Server<'a> {
    /// The text of each open document, by its URI.
    documents: HashMap<String, String>,
    names: &'a dyn Fn() -> Option<Names>,
    shut_down: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    text_document: TextDocumentIdentifier,
    #[serde(default)]
    position: Position,
}

impl Server<'_> {
    /// Keeps a document's text, and returns its diagnostics.
    fn notice(&mut self, Notification { method, params }: Notification) -> Option<Notification> {
        let uri = params["textDocument"]["uri"].as_str()?;
        let text = match method.as_str() {
            "textDocument/didOpen" => Some(params["textDocument"]["text"].as_str()?),
            "textDocument/didChange" => Some(params["contentChanges"].as_array()?.last()?["text"].as_str()?),
            "textDocument/didClose" => None,
            _ => return None,
        };
        match text {
            Some(text) => self.documents.insert(uri.to_owned(), text.to_owned()),
            None => self.documents.remove(uri),
        };
        let document = Document::new(text.unwrap_or_default());
        let diagnostics = tukwila_rules::review(document.text, (self.names)().as_ref()).into_iter().map(|mistake| {
            let message = mistake.help.iter().fold(mistake.message, |message, help| format!("{message}\n{help}"));
            let severity = if mistake.warning { 2 } else { 1 };
            json!({ "range": document.range(mistake.span), "severity": severity, "source": "tukwila", "message": message })
        });
        let params = json!({ "uri": uri, "diagnostics": diagnostics.collect::<Vec<_>>() });
        Some(Notification::new("textDocument/publishDiagnostics".to_owned(), params))
    }

    fn respond(&mut self, Request { id, method, params }: Request) -> Response {
        let answer = match method.as_str() {
            _ if self.shut_down => Err((ErrorCode::InvalidRequest, "the server has shut down".to_owned())),
            "initialize" => Ok(json!({
                "serverInfo": { "name": "tukwila", "version": env!("CARGO_PKG_VERSION") },
                "capabilities": {
                    "textDocumentSync": lsp_types::TextDocumentSyncKind::FULL,
                    "completionProvider": { "triggerCharacters": ["("] },
                    "hoverProvider": true,
                    "documentFormattingProvider": true,
                },
            })),
            "shutdown" => {
                self.shut_down = true;
                Ok(Value::Null)
            }
            "textDocument/completion" => self.at(params).map(|(document, at)| document.complete(at, (self.names)())),
            "textDocument/hover" => self.at(params).map(|(document, at)| document.hover(at)),
            "textDocument/formatting" => self.at(params).map(|(document, _)| document.format()),
            _ => Err((ErrorCode::MethodNotFound, format!("no method {method}"))),
        };
        match answer {
            Ok(result) => Response::new_ok(id, result),
            Err((code, message)) => Response::new_err(id, code as i32, message),
        }
    }

    fn at(&self, params: Value) -> Result<(Document<'_>, Position), (ErrorCode, String)> {
        let place: Place = serde_json::from_value(params).map_err(|e| (ErrorCode::InvalidParams, e.to_string()))?;
        let uri = place.text_document.uri.as_str();
        let text = self.documents.get(uri).ok_or_else(|| (ErrorCode::InvalidParams, format!("{uri} is not open")))?;
        Ok((Document::new(text), place.position))
    }
}

/// A text, addressed as the protocol does: by line and UTF-16 unit.
struct Document<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
}

impl<'a> Document<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, line_starts: [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect() }
    }

    fn complete(&self, position: Position, names: Option<Names>) -> Value {
        use lsp_types::CompletionItemKind as Icon;
        let (span, completions) = tukwila_rules::complete(self.text, self.offset(position), names.as_ref());
        let range = self.range(span);
        let items = completions.into_iter().map(|it| {
            let icon = match it.term.map(|term| term.role) {
                None => Icon::VARIABLE,
                Some(Role::Keyword) => Icon::KEYWORD,
                Some(Role::Event) => Icon::EVENT,
                Some(Role::Kind) => Icon::CLASS,
                Some(Role::Constant) => Icon::CONSTANT,
                Some(Role::Value | Role::Action | Role::Target) => Icon::FUNCTION,
            };
            let mut item =
                json!({ "label": it.word, "kind": icon, "textEdit": { "range": range, "newText": it.word } });
            if let Some(Term { usage, meaning, .. }) = it.term {
                (item["detail"], item["documentation"]) = (json!(usage), json!(meaning));
            }
            item
        });
        items.collect()
    }

    fn hover(&self, position: Position) -> Value {
        tukwila_rules::explain(self.text, self.offset(position)).map_or(Value::Null, |(span, term)| {
            let text = format!("`{}`\n\n{}", term.usage, term.meaning);
            json!({ "range": self.range(span), "contents": { "kind": "markdown", "value": text } })
        })
    }

    /// No edit while the text has mistakes: its diagnostics say why.
    fn format(&self) -> Value {
        let formatted = tukwila_rules::format("", self.text).ok().filter(|formatted| formatted != self.text);
        formatted.map(|text| json!({ "range": self.range(0..self.text.len()), "newText": text })).into_iter().collect()
    }

    fn range(&self, span: Range<usize>) -> lsp_types::Range {
        let position = |offset: usize| {
            let line = self.line_starts.partition_point(|start| *start <= offset) - 1;
            Position::new(line as u32, self.text[self.line_starts[line]..offset].encode_utf16().count() as u32)
        };
        lsp_types::Range::new(position(span.start), position(span.end))
    }

    /// A position past the end of its line, or of the text, means that end.
    fn offset(&self, position: Position) -> usize {
        let Some(&start) = self.line_starts.get(position.line as usize) else { return self.text.len() };
        let mut units = 0;
        let before = self.text[start..].chars().take_while(|c| {
            units += c.len_utf16();
            units <= position.character as usize && !matches!(c, '\r' | '\n')
        });
        start + before.map(char::len_utf8).sum::<usize>()
    }
}
