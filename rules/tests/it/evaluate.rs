//! What an event makes of the rules, in a world of two sources, each with a scan.

use std::time::Duration;

use tukwila_rules::{Fate, Kind, Measure, PartId, RuleSet, Trigger, Value, World, parse};

struct Toy(Vec<(Kind, Vec<String>)>);

const A: PartId = PartId(1);
const B: PartId = PartId(2);

fn toy() -> Toy {
    let parts =
        [(Kind::Query, "query"), (Kind::Source, "a"), (Kind::Source, "b"), (Kind::Scan, "t"), (Kind::Scan, "t")];
    Toy(parts.map(|(kind, name)| (kind, vec![name.to_owned()])).to_vec())
}

impl World for Toy {
    fn query(&self) -> PartId {
        PartId(0)
    }

    fn is(&self, part: PartId, kind: Kind) -> bool {
        self.0[part.0].0 == kind
    }

    fn names(&self, part: PartId) -> &[String] {
        &self.0[part.0].1
    }

    fn named(&self, name: &str) -> &[PartId] {
        match name {
            "a" => &[A],
            "b" => &[B],
            "t" => &[PartId(3), PartId(4)],
            _ => &[],
        }
    }

    fn measure(&self, measure: Measure, part: PartId) -> Option<Value> {
        match measure {
            Measure::Card => Some(Value::Number(10.0 * part.0 as f64)),
            Measure::Age => Some(Value::Duration(Duration::from_secs(3))),
            Measure::Name => Some(Value::Text(self.names(part)[0].clone())),
            _ => None,
        }
    }

    fn user(&self) -> Option<&str> {
        None
    }

    fn collector_of(&self, _: PartId) -> Option<PartId> {
        None
    }

    fn next(&self, _: PartId) -> Option<PartId> {
        None
    }
}

fn set(builtin: &str, user: &str) -> RuleSet {
    RuleSet::new(&parse("", builtin).unwrap(), &parse("", user).unwrap())
}

/// What `error(part)` leads to: each action with its parts by number, or why a rule stayed quiet.
fn on_error(rules: &RuleSet, part: PartId) -> Vec<String> {
    let mut lines = vec![];
    for reaction in rules.react(Trigger::Error, part, &toy()) {
        match reaction.outcome {
            Err(quiet) => lines.push(quiet.to_string()),
            Ok(steps) => lines.extend(steps.iter().map(|step| match (step.action.map(|part| part.0), &step.fate) {
                (action, Fate::Run) => action.to_string(),
                (action, Fate::Repeated) => format!("{action} repeated"),
                (action, Fate::Overruled(by)) => format!("{action} overruled by {}", by.label()),
            })),
        }
    }
    lines
}

#[test]
fn conditions() {
    for (condition, outcome) in [
        ("card(a) + 2 * card(b) = 50 and -card(a) < 0", "replan"),
        ("age(a) / 2 = 1500ms and age(a) - 5s < 0s and age(a) / 1s = 3", "replan"),
        (r#"name(a) < "b" and not false"#, "replan"),
        ("card(a) = 10 or card(a) / 0 > 1", "replan"),
        ("card(a) > card(b)", "its condition is false"),
        ("not card(a) / card(query) > 1", "division by zero"),
        ("not card(a) > est_card(a)", "est_card(a) is missing"),
        ("card(unused) >= 0", "card(unused) is missing"),
        (r#"user() <> "root""#, "user() is missing"),
    ] {
        assert_eq!(
            on_error(&set("", &format!("when error(a) if {condition} then replan")), A),
            [outcome],
            "{condition}"
        );
    }
}

#[test]
fn order_is_priority_then_origin_then_file() {
    let mut rules = set(
        r#"rule p priority 1 when error(a) then warn("1")  rule q when error(a) then warn("4")
           rule mine when error(a) then warn("replaced")"#,
        r#"rule mine priority -1 when error(a) then warn("6")
           when error(source s) or error(a) then warn("2")  when error(a) then warn("3")  when error(b) then replan"#,
    );
    rules.emit(parse("", r#"when error(a) then warn("5")"#).unwrap(), B);
    assert_eq!(on_error(&rules, A), [1, 2, 3, 4, 5, 6].map(|n| format!("warn(\"{n}\")")));
    rules.retract(B);
    assert_eq!(on_error(&rules, A).len(), 5);
}

#[test]
fn the_first_of_two_contradicting_actions_holds() {
    let rules =
        set("when error(source s) then retry(s), retry(b), replan", "rule r when error(a) then give_up(a), replan");
    assert_eq!(on_error(&rules, A), ["give_up(1)", "replan", "retry(1) overruled by r", "retry(2)", "replan repeated"]);
}

#[test]
fn a_name_binds_each_of_its_parts_unless_one_raised_the_event() {
    let rules = set("", "when error(a) or error(t) then give_up(t), activate(next(a)), retry(unused), replan(frag9)");
    assert_eq!(on_error(&rules, A), ["give_up(3)", "give_up(4)"]);
    assert_eq!(on_error(&rules, PartId(4)), ["give_up(4)"]);
}

#[test]
fn a_part_is_watched_only_for_its_own_rules() {
    let rules = set(
        "when timeout(source s, 2s) then replan",
        "when timeout(a, 2s) or timeout(a, 1s) or threshold(b, 9) then replan",
    );
    let timeout = |seconds| Trigger::Timeout(Duration::from_secs(seconds));
    assert_eq!(rules.watched(A, &toy()), [timeout(1), timeout(2)]);
    assert_eq!(rules.watched(B, &toy()), [timeout(2), Trigger::Threshold(9)]);
    assert_eq!(rules.watched(PartId(3), &toy()), []);
}

#[test]
fn among_many_rules_one_that_picks_a_name_is_triggered_by_that_part_alone() {
    let rule = "when error(source s) if name(s) = \"a\" and card(s) > 0 then replan\n";
    assert_eq!(on_error(&set("", rule), B), ["its condition is false"]);
    let many = set("", &rule.repeat(101));
    assert_eq!([A, B].map(|part| on_error(&many, part).len()), [101, 0]);
}
