//! Any text gets mistakes that can be shown, or rules that survive printing and formatting.
#![no_main]

use tukwila_rules::{Mistakes, complete, explain, format, parse, review};

libfuzzer_sys::fuzz_target!(|text: &str| {
    Mistakes::new("", text, &review(text, None)).to_string();
    complete(text, text.len(), None);
    explain(text, text.len() / 2);
    let Ok(rules) = parse("", text) else { return };
    let printed: String = rules.iter().map(|rule| format!("{rule}\n")).collect();
    assert_eq!(parse("", &printed).unwrap(), rules);
    let formatted = format("", text).unwrap();
    assert_eq!(parse("", &formatted).unwrap(), rules);
    assert_eq!(format("", &formatted).unwrap(), formatted);
});
