//! Properties of random rules, written with random blanks and comments between their tokens.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tukwila_rules::{Mistakes, format, parse, review};

type Text = BoxedStrategy<String>;

/// One of `shapes`, with each `$` replaced by a draw from `filler`. Blanks part the tokens.
fn filled(shapes: &'static [&'static str], filler: Text) -> Text {
    let fill = |(shape, fillers): (&str, Vec<String>)| {
        fillers.iter().fold(shape.to_owned(), |text, it| text.replacen('$', it, 1))
    };
    (select(shapes), prop::collection::vec(filler, 3)).prop_map(fill).boxed()
}

fn one_of(words: &'static [&'static str]) -> Text {
    select(words).prop_map(str::to_owned).boxed()
}

fn name() -> Text {
    let quoted = "[a-c#\"\\\\\n\u{1b}é;()]{0,4}".prop_map(|text| serde_json::Value::from(text).to_string());
    prop_oneof![one_of(&["a", "Race", "source", "x.y", "größe", "\"when\"", "\"query\""]), quoted].boxed()
}

fn condition() -> Text {
    let number = prop_oneof![one_of(&["0", "1_000", "2.5", "1e21"]), filled(&["card ( $ )", "HEALTHY ( $ )"], name())];
    let number =
        number.prop_recursive(3, 8, 2, |inner| filled(&["$ + $", "$ - $", "$ * $", "$ / $", "- $", "( $ )"], inner));
    let truth = prop_oneof![
        filled(
            &["$ < $", "$ != $", "age ( query ) >= 1m30.5s * ( $ )", "1.5MB / ( $ ) == memory ( a )"],
            number.boxed()
        ),
        filled(&["TRUE", "state ( $ ) <> Closed", "user ( ) = name ( next ( $ ) )", "transient ( $ )"], name()),
    ];
    truth.prop_recursive(3, 8, 2, |inner| filled(&["$ and $", "$ OR $", "not $", "( $ )"], inner)).boxed()
}

fn rules() -> Text {
    let headers = one_of(&["", "", "rule r$", "RULE \"Rule$\" priority -7", "rule r$ priority 1_0"]);
    let events = &[
        "closed ( $ )",
        "error ( $ ) or timeout ( $ , 250us )",
        "Threshold ( Join j , 5_000 )",
        "elapsed ( query , 2h )",
    ];
    let actions = &[
        "replan",
        "replan ( frag1 , $ ) , reschedule ;",
        "activate ( $ ) , deactivate ( $ ) , Retry ( $ )",
        "set_policy ( collector_of ( $ ) , RACE ) , give_up ( query )",
        "set_memory ( join1 , 64MiB ) , set_overflow ( $ , left_flush )",
        "warn ( \"\\t#\" ) , fail ( \"\" ) ;",
    ];
    let rule = [headers, filled(events, name()), filled(&["", "if $"], condition()), filled(actions, name())];
    let blanks = prop::collection::vec(
        select(&[" ", " ", " ", " ", " ", " ", "\n", "\n\n\t", " # c;\n", "\n# when\n"][..]),
        1..40,
    );
    let write = |(rules, blanks): (Vec<[String; 4]>, Vec<&str>)| {
        let rules = rules.iter().enumerate().map(|(n, [header, events, condition, actions])| {
            format!("{} when {events} {condition} then {actions} ", header.replace('$', &n.to_string()))
        });
        let text: String = rules.collect();
        text.split(' ').zip(blanks.iter().cycle()).map(|(token, blank)| format!("{token}{blank}")).collect()
    };
    (prop::collection::vec(rule, 0..4), blanks).prop_map(write).boxed()
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_printed_rule_parses_back(text in rules()) {
        for rule in parse("", &text).unwrap() {
            prop_assert_eq!(parse("", &rule.to_string()).unwrap(), [rule]);
        }
    }

    #[test]
    fn formatting_keeps_meaning_and_comments_and_is_idempotent(text in rules()) {
        let formatted = format("", &text).unwrap();
        prop_assert_eq!(parse("", &formatted).unwrap(), parse("", &text).unwrap());
        for comment in ["# c;", "# when"] {
            prop_assert_eq!(formatted.matches(comment).count(), text.matches(comment).count());
        }
        prop_assert_eq!(format("", &formatted).unwrap(), formatted);
    }

    #[test]
    fn damaged_rules_parse_or_get_a_placed_mistake(text in rules(), at in any::<usize>(), cut in 0..9usize, junk in "\\PC{0,2}") {
        let mut chars: Vec<_> = text.chars().collect();
        let at = at % (chars.len() + 1);
        chars.splice(at..chars.len().min(at + cut), junk.chars());
        let text = String::from_iter(chars);
        let mistakes = review(&text, None);
        prop_assert!(mistakes.iter().all(|mistake| text.get(mistake.span.clone()).is_some_and(|it| !it.is_empty())));
        prop_assert!(Mistakes::new("", &text, &mistakes).to_string().lines().count() > mistakes.len());
        for rule in parse("", &text).unwrap_or_default() {
            prop_assert_eq!(parse("", &rule.to_string()).unwrap(), [rule]);
        }
    }
}

#[test]
fn fuzz_rule_files() {
    let samples = [
        "# why\nrule a priority 10\nwhen timeout(ups, 1.5s) or error(\"ups#2\") then activate(next(ups)), reschedule;",
        "when threshold(join j, 50_000) if card(j) > 1e2 * est_card(j) and not (age(j) / 2 <= 1h30m) then fail(\"\\u00e9\")",
        "rule \"b c\" when out_of_memory(join j) if memory(j) - 1KiB <> 2GB then set_memory(j, 64MiB), replan(frag1)",
        "when opened(source s) # here\nif name(s) = \"x\" or state(s) = running then set_policy(collector_of(s), race)",
    ];
    let words = [
        " not ",
        " or ",
        " and ",
        " when ",
        " then ",
        " if ",
        "rule ",
        "(",
        ")",
        ",",
        ";",
        "\"",
        "\\",
        "#",
        "\n",
        "\r",
        "-",
        ".",
        "é",
        "\u{feff}",
        "e308",
        "99999999999999999999",
        "0.000000000001",
        "ms",
        "EiB",
        "query",
        "sales.orders",
        "true",
    ];
    tukwila_mutate::inputs(500, &samples, &words).for_each(|input| crate::any_text::check(&input.text()));
}
