use tukwila_rules::{Entry, GLOSSARY, Kind, Measure, Names, Role, Term, complete, explain};

#[test]
fn completion_follows_the_place() {
    let names = Names::from([("ups#2".to_owned(), Entry::Mirror)]);
    for (text, start) in [
        ("", "rule when"),
        ("rule a ", "priority when"),
        ("when clo", "opened closed error"),
        ("when closed(", "\"ups#2\" fragment operator"),
        ("when closed(source ", ""),
        ("when closed(a) ", "or if then"),
        ("when timeout(a, ", ""),
        ("when closed(join j) if (1 + ", "state card"),
        ("when closed(join j) if (card(", "j \"ups#2\" query collector_of next"),
        ("when closed(join j) then replan\nwhen closed(a) then replan(", "\"ups#2\" query"),
        ("when closed(a) then replan, ", "replan reschedule"),
        ("when closed(a) then set_policy(next(a), ", "failover race stripe all cover"),
        ("when closed(a) then warn(\"a", ""),
        ("when closed(a) then replan # wh", ""),
        ("when closed(a) then replan # why\nwh", "rule when"),
    ] {
        let words: Vec<_> = complete(text, text.len(), Some(&names)).1.into_iter().map(|it| it.word).collect();
        assert!(words.join(" ").starts_with(start) && words.is_empty() == start.is_empty(), "{text}: {words:?}");
    }
}

#[test]
fn a_word_is_explained_by_its_place() {
    let text = "when closed(race) if state(race) = closed then replan";
    let role = |offset| explain(text, offset).map(|(_, term)| term.role);
    assert_eq!([0, 6, 13, 36].map(role), [Some(Role::Keyword), Some(Role::Event), None, Some(Role::Constant)]);
}

#[test]
fn the_glossary_and_the_editor_grammar_have_every_word() {
    assert!(Measure::WORDS.iter().all(|word| Term::find(Role::Value, word).is_some()));
    assert!(Kind::WORDS[1..].iter().all(|word| Term::find(Role::Kind, word).is_some()));
    let grammar = include_str!("../../../editors/vscode/tukwila-rules.tmLanguage.json");
    serde_json::from_str::<serde_json::Value>(grammar).unwrap();
    for term in GLOSSARY {
        assert!(grammar.split(['(', '|', ')']).any(|word| word == term.word()), "{}", term.word());
    }
}
