//! Whatever the rules and however the sources behave, a query ends: with the right rows, an error, or a label.

use rand::prelude::*;

use crate::harness::Project;

const CASES: u64 = 50;

#[test]
fn random_rules_never_change_an_answer() {
    let project = Project::new();
    let first = std::env::var("TUKWILA_SEED").map_or(0, |seed| seed.parse().unwrap());
    let cases: Vec<_> = (first..first + CASES).map(|seed| (format!("{seed}.toml"), Case::new(seed))).collect();
    for (file, case) in &cases {
        project.write(file, &case.scenario).write(&file.replace("toml", "rules"), &case.rules);
    }
    let files = cases.iter().map(|(file, _)| file.as_str());
    let outcome = project.run(&["rules", "test"].into_iter().chain(files).collect::<Vec<_>>());
    let reports: Vec<_> = outcome.stdout.split_terminator("\n\n").collect();
    assert_eq!(reports.len(), cases.len(), "{}", outcome.stderr);

    let mut complete = 0;
    for ((_, case), report) in cases.iter().zip(reports) {
        let said = |start: &str| report.lines().find_map(|line| line.split_once("s  ")?.1.strip_prefix(start));
        let sound = if report.contains(", complete\n") {
            complete += 1;
            said("row: ") == Some(&case.answer)
        } else {
            report.contains(", partial") || said("failed: ").is_some_and(|why| !why.to_lowercase().contains("internal"))
        };
        assert!(sound, "{}\n{}\nshould give {}\n{report}", case.scenario, case.rules, case.answer);
    }
    assert!(complete > CASES / 3, "only {complete} queries were complete");
}

struct Case {
    scenario: String,
    rules: String,
    answer: String,
}

impl Case {
    fn new(seed: u64) -> Self {
        let random = &mut StdRng::seed_from_u64(seed);
        let (mut tables, mut from) = (String::new(), "t0".to_owned());
        // For each row of the join so far, each table's id and k.
        let mut joined: Vec<Vec<Option<[u64; 2]>>> = vec![vec![]];
        for table in 0..random.random_range(2..=4) {
            let (rows, values) = (*[0, 1, 20, 40, 60, 60].choose(random).unwrap(), random.random_range(10..40));
            tables += &format!(
                "[tables.t{table}]\nrows = {rows}\ncolumns = {{ k = {values} }}\n{}\n[[tables.t{table}.mirrors]]\n{}\n",
                write("estimate = <1|50|1000000>\nkind = '<file|database>'\nCOPY", random),
                write("COPY", random),
            );
            let (parent, outer) = (random.random_range(0..table.max(1)), table > 0 && random.random_bool(0.3));
            let [left, right] = [(); 2].map(|()| random.random_range(0..2));
            if table > 0 {
                let (kind, names) = (if outer { "left" } else { "inner" }, ["id", "k"]);
                from += &format!(" {kind} join t{table} on t{parent}.{} = t{table}.{}", names[left], names[right]);
            }
            let extend = |row: &Vec<Option<[u64; 2]>>| {
                let fits = |it: &[u64; 2]| table == 0 || row[parent].is_some_and(|other| other[left] == it[right]);
                let mut partners: Vec<_> = (0..rows).map(|id| [id, id % values]).filter(fits).map(Some).collect();
                partners.extend((outer && partners.is_empty()).then_some(None));
                partners.into_iter().map(|partner| [&row[..], &[partner]].concat()).collect::<Vec<_>>()
            };
            joined = joined.iter().flat_map(extend).collect();
        }
        let sum: u64 = joined.iter().flat_map(|row| &row[..2]).flatten().map(|[id, _]| id).sum();
        let query = format!("select count(*), coalesce(sum(t0.id + coalesce(t1.id, 0)), 0) from {from}");
        let settings = write("settings = { adaptive = '<on|on|on|off|materialize>' }", random);
        Self {
            scenario: format!("query = '{query}'\n{settings}\n{tables}"),
            rules: (0..random.random_range(1..=6)).map(|_| write("RULE\n", random)).collect(),
            answer: format!("{}, {sum}", joined.len()),
        }
    }
}

const GRAMMAR: &[(&str, &str)] = &[
    ("COPY", "latency = '<1|30|700>ms'\nrate = <30|1000>\nstalls = [<||STALL>]\nfailures = [<||FAILURE>]"),
    ("STALL", "{ after = <0|10>, for = '<1|3|40>s' }"),
    ("FAILURE", "{ <|after = 0,|after = 10,> times = <1|3|99>, permanent = <false|false|true> }"),
    ("RULE", "when <ANY|ANY|SOURCE|JOINS|FRAGMENTS>"),
    ("ANY", "EVENT(<PART|query>LIMIT <|IF> then ACTION<|, ACTION>"),
    (
        "SOURCE",
        "EVENT(<source|table|scan|collector> xLIMIT then <retry(x)|deactivate(x)|give_up(x)|activate(next(x))|ACTION>",
    ),
    ("JOINS", "EVENT(join xLIMIT then <set_memory(x, <0B|1KiB>)|set_overflow(x, symmetric_flush)|give_up(x)|ACTION>"),
    ("FRAGMENTS", "EVENT(fragment xLIMIT then <replan(x)|replan(x)|activate(x)|deactivate(x)|retry(x)|ACTION>"),
    ("IF", "if <card(PART) = 0|card(PART) / est_card(PART) = 1|state(PART) = running|not state(PART) = closed>"),
    (
        "ACTION",
        "<replan|replan|replan(FRAG)|reschedule|reschedule|activate(START)|deactivate(START)|retry(START)|OTHER>",
    ),
    (
        "OTHER",
        "<give_up(<PART|query>)|set_policy(TABLE, <race|stripe|failover>)|set_memory(join<1|2>, 1KiB)|warn(\"w\")>",
    ),
    ("PART", "<START|START|join<1|2|3>>"),
    ("START", "<TABLE|\"TABLE#<1|2>\"|FRAG|scan<1|2|3>>"),
    ("TABLE", "t<0|1>"),
    ("FRAG", "frag<1|2|3|4|5>"),
];

/// Expands the words of `GRAMMAR`, and picks one of each `<a|b>`. `EVENT(` and the `LIMIT` after it go together.
fn write(template: &str, random: &mut StdRng) -> String {
    let mut text = template.to_owned();
    loop {
        // The innermost choice, so that choices may nest.
        while let Some(start) = text.rfind('<') {
            let end = start + text[start..].find('>').unwrap();
            let choice = text[start + 1..end].split('|').choose(random).unwrap().to_owned();
            text.replace_range(start..=end, &choice);
        }
        if text.contains("EVENT") {
            let timed = [("timeout", ", <1|100|900>ms)"), ("elapsed", ", <0|50|900>ms)"), ("threshold", ", <1|15>)")];
            let plain = [("opened", ")"), ("closed", ")"), ("error", ")")];
            let (event, limit) = *[timed, plain].concat().choose(random).unwrap();
            text = text.replace("EVENT", event).replace("LIMIT", limit);
        } else if let Some((word, expansion)) = GRAMMAR.iter().find(|(word, _)| text.contains(word)) {
            text = text.replacen(word, expansion, 1);
        } else {
            return text;
        }
    }
}
