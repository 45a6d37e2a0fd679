//! The language server, over its standard input and output.

use serde_json::{Value, json};

use crate::harness::Project;

const URI: &str = "file:///a.rules";

/// Sends `messages` within an orderly session, and returns what they were answered with.
fn converse(project: &Project, messages: &[(&str, Value)]) -> Vec<Value> {
    let start = [("initialize", json!({ "capabilities": {} })), ("initialized", json!({}))];
    let end = [("shutdown", Value::Null), ("exit", Value::Null)];
    let mut input = String::new();
    for (id, (method, params)) in start.iter().chain(messages).chain(&end).enumerate() {
        let mut message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        if !matches!(*method, "initialized" | "exit") && !method.contains("/did") {
            message["id"] = id.into();
        }
        input += &format!("Content-Length: {}\r\n\r\n{message}", message.to_string().len());
    }
    let outcome = project.pipe(&input, &["rules", "lsp"]);
    let mut output = outcome.text().as_bytes();
    let replies = std::iter::from_fn(|| lsp_server::Message::read(&mut output).unwrap());
    let replies: Vec<_> = replies.map(|reply| serde_json::to_value(reply).unwrap()).collect();
    assert_eq!(replies[0]["result"]["capabilities"]["hoverProvider"], true);
    replies[1..replies.len() - 1].to_vec()
}

fn open(text: &str) -> (&'static str, Value) {
    (
        "textDocument/didOpen",
        json!({ "textDocument": { "uri": URI, "languageId": "rules", "version": 1, "text": text } }),
    )
}

fn at(line: u32, character: u32) -> Value {
    json!({ "textDocument": { "uri": URI }, "position": { "line": line, "character": character } })
}

fn range(start: [u32; 2], end: [u32; 2]) -> Value {
    json!({ "start": { "line": start[0], "character": start[1] }, "end": { "line": end[0], "character": end[1] } })
}

#[test]
fn diagnostics_follow_the_text_and_count_in_utf16() {
    let change =
        json!({ "textDocument": { "uri": URI }, "contentChanges": [{ "text": "when closed(a) then replan" }] });
    let text = "# a\r\nwhen closed(a) then warn(\"🚚\"), replna";
    let replies = converse(&Project::new(), &[open(text), ("textDocument/didChange", change)]);
    let mistake = &replies[0]["params"]["diagnostics"][0];
    assert_eq!(mistake["range"], range([1, 32], [1, 38]));
    assert_eq!(mistake["message"], "`replna` is not an action\ndid you mean `replan`?");
    assert_eq!(replies[1]["params"], json!({ "uri": URI, "diagnostics": [] }));
}

#[test]
fn completion_hover_and_formatting() {
    let messages = [
        open("when closed(ups)\nTHEN retry(ups)"),
        ("textDocument/completion", at(1, 12)),
        ("textDocument/hover", at(0, 7)),
        ("textDocument/hover", at(99, 99)),
        ("textDocument/formatting", json!({ "textDocument": { "uri": URI }, "options": {} })),
    ];
    let replies = converse(&Project::with_catalog(super::CATALOG), &messages);
    assert_eq!(replies[1]["result"][0]["textEdit"], json!({ "range": range([1, 11], [1, 12]), "newText": "ups" }));
    assert_eq!(replies[2]["result"]["contents"]["value"], "`closed(x)`\n\nx has delivered everything.");
    assert_eq!(replies[3]["result"], Value::Null);
    let edit = json!({ "range": range([0, 0], [1, 15]), "newText": "when closed(ups) then retry(ups)\n" });
    assert_eq!(replies[4]["result"], json!([edit]));
}

#[test]
fn a_bad_request_gets_an_error_and_the_server_goes_on() {
    let messages =
        [("textDocument/rename", at(0, 0)), ("textDocument/hover", at(0, 0)), ("textDocument/hover", json!(7))];
    let codes: Vec<_> =
        converse(&Project::new(), &messages).iter().map(|reply| reply["error"]["code"].clone()).collect();
    assert_eq!(codes, [-32601, -32602, -32602]);
}
