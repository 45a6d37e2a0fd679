//! What holds of any text. The cargo-fuzz target shares this file.

use tukwila_rules::{Mistakes, complete, explain, format, parse, review};

/// It gets mistakes that can be shown, or is rules that survive printing and formatting.
pub fn check(text: &str) {
    Mistakes::new("", text, &review(text, None)).to_string();
    complete(text, text.len(), None);
    explain(text, text.len() / 2);
    let Ok(rules) = parse("", text) else { return };
    let printed: String = rules.iter().map(|rule| format!("{rule}\n")).collect();
    assert_eq!(parse("", &printed).unwrap(), rules);
    let formatted = format("", text).unwrap();
    assert_eq!(parse("", &formatted).unwrap(), rules);
    assert_eq!(format("", &formatted).unwrap(), formatted);
}
