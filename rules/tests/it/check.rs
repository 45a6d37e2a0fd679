//! What the checker accepts, refuses and warns of.

use miette::{GraphicalReportHandler, GraphicalTheme};
use tukwila_rules::{Entry, MAX_BYTES, MAX_NESTING, Mistakes, Names, parse, review};

fn drawn(text: &str, names: Option<&Names>) -> String {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_width(120);
    let mut out = String::new();
    for mistake in Mistakes::new("a.rules", text, &review(text, names)).each() {
        handler.render_report(&mut out, mistake).unwrap();
    }
    out
}

/// A line for each mistake: what it underlines, and what it says.
fn listed(text: &str, names: Option<&Names>) -> String {
    let line = |it: tukwila_rules::Mistake| {
        format!("[{}] {}{}\n", &text[it.span], it.message, it.help.map(|help| format!("; {help}")).unwrap_or_default())
    };
    review(text, names).into_iter().map(line).collect()
}

#[test]
fn spellings_mean_the_same() {
    let plain = parse("", "rule a when timeout(ups, 90s) if bytes(ups) <> 1536B then set_policy(ups, race)").unwrap();
    for text in [
        "\u{feff}RULE a\r\nWHEN Timeout(\"ups\", 1m30s) # slow\r\nIF (BYTES(ups) != 1.5kib)\r\nTHEN set_policy(ups, RACE);\r\n",
        "rule \"a\" priority 0 when timeout(ups,90_000ms)if bytes(ups)<>1_536B then set_policy( ups , race ) # end",
        "rule a when timeout(ups # (\n, 1.5min) if bytes(ups) <> 1536b then set_policy(ups, race # )\n)",
    ] {
        assert_eq!(parse("", text).unwrap(), plain, "{text}");
    }
    assert_eq!(parse("", "# nothing yet\n").unwrap(), []);
}

#[test]
fn names_may_look_like_words_of_the_language() {
    for name in ["source", "closed", "next", "order", "notes", "sales.orders", "\"when\"", "\"ups#2\"", "\"größe\""] {
        let text = format!("when closed({name}) if card({name}) > 0 then retry({name})");
        assert_eq!(parse("", &text).unwrap()[0].to_string(), text);
    }
    assert!(parse("", "when closed(größe) then replan").is_ok());
}

#[test]
fn mistakes_are_underlined() {
    insta::assert_snapshot!(drawn(
        "\u{feff}when timeot(ups, 5s) then replan\r\n\r\nwhen closed(ü) if card(ü) > 5s\r\nthen replan\r\n",
        None
    ));
}

#[test]
fn every_mistake_is_reported() {
    insta::assert_snapshot!(listed(include_str!("mistaken.rules"), None));
}

#[test]
fn a_catalog_limits_the_names() {
    let names = [("ups", Entry::Table), ("ups#2", Entry::Mirror), ("sales", Entry::Source), ("books", Entry::Union)];
    let names = Names::from(names.map(|(name, entry)| (name.to_owned(), entry)));
    let text = r#"
        when closed(frag7) or closed(sales.orders) or closed("ups#2") or closed(query) then set_policy(books, cover)
        when error(usp) then retry(sale)
        when error(source src) then retry(scr)
        when opened(ups) then set_policy(ups, cover), set_policy(books, race), replan(ups), set_policy("ups#2", race)"#;
    assert_eq!(listed(text, None), "");
    insta::assert_snapshot!(listed(text, Some(&names)));
}

#[test]
fn dead_rules_are_warned_of() {
    for (event, condition, dead) in [
        ("closed(x)", "false", true),
        ("closed(x)", "1 > 2", true),
        ("closed(x)", "1s + 1s = 2s", false),
        ("closed(x)", "card(x) < 0", true),
        ("closed(x)", "card(x) <= 0", false),
        ("closed(x)", "card(x) - card(y) < 0", false),
        ("closed(x)", "card(x) > 10 and 5 > card(x)", true),
        ("closed(x)", "card(x) > 10 and card(y) < 5", false),
        ("closed(x)", "card(x) > 10 and (card(x) < 5 or card(x) = 7)", true),
        ("closed(x)", "card(x) > 10 and (card(x) < 5 or card(x) = 17)", false),
        ("closed(x)", "card(x) > card(y) and not card(x) > card(y)", true),
        ("closed(x)", "state(x) = running", true),
        ("closed(x)", "state(y) = running", false),
        ("closed(source s)", r#"name(s) = "a" and name(s) = "b""#, true),
        ("closed(source s)", r#"name(s) <> "a" and name(s) <> "b""#, false),
        ("error(x)", "transient(x) and not transient(x)", true),
        ("threshold(x, 100)", "card(x) < 50", true),
        ("threshold(x, 100) or closed(x)", "card(x) < 50", false),
        ("elapsed(query, 5s)", "age(query) < 1s", true),
    ] {
        let said = listed(&format!("when {event} if {condition} then replan"), None);
        assert!(if dead { said.contains("can never fire") } else { said.is_empty() }, "{event} if {condition}: {said}");
    }
}

#[test]
fn contradictions_are_warned_of() {
    let clashes = |first: &str, second: &str| listed(&format!("{first}\n{second}"), None).contains("contradicts");
    let retry = "when error(source s) if attempts(s) < 3 then retry(s)";
    assert!(clashes(retry, "when error(source t) then give_up(t)"));
    assert!(clashes(retry, "rule b priority 1 when error(source t) then give_up(t)"));
    assert!(clashes("when opened(a) then activate(b), deactivate(b)", ""));
    assert!(!clashes(retry, "when error(source t) if attempts(t) >= 3 then give_up(t)"));
    assert!(!clashes(retry, "rule b priority -1 when error(source t) then give_up(t)"));
    assert!(!clashes(retry, "when timeout(source t, 1s) then give_up(t)"));
}

#[test]
fn nesting_and_size_are_limited() {
    let shapes: [fn(usize) -> String; 5] = [
        |n| format!("{}true{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("{}true", "not ".repeat(n)),
        |n| format!("{}1 < 2", "-".repeat(n - 1)),
        |n| format!("{}1 < 2", "1+".repeat(n - 1)),
        |n| format!("card({}x{}) < 2", "next(".repeat(n - 1), ")".repeat(n - 1)),
    ];
    for shape in shapes {
        let rule = |depth| format!("when closed(x) if {} then replan", shape(depth));
        assert!(parse("", &rule(MAX_NESTING)).is_ok(), "{}", shape(3));
        for depth in [MAX_NESTING + 1, 5000] {
            let said = drawn(&rule(depth), None);
            assert!(said.contains("nested more than 64 deep") && said.len() < 1000, "{said}");
        }
    }
    assert!(parse("", &format!("when closed(x) if {}true then replan", "false or ".repeat(2000))).is_ok());
    assert!(listed(&" ".repeat(MAX_BYTES + 1), None).contains("2 MiB at most"));
}
