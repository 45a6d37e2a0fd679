#![no_main]

#[path = "../../rules/tests/it/any_text.rs"]
mod any_text;

libfuzzer_sys::fuzz_target!(|text: &str| any_text::check(text));
