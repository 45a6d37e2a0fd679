//! The manual's examples. Every catalog opens and every rule checks, and the guides run as they are written.
//!
//! In a guide, a block marked `file=NAME` or `append=NAME` is written to that file, one marked `sh` is run and ends with
//! 0 or its `status=N`, and each line of one marked `output` must be in what the last command printed.

use std::process::Command;

use crate::harness::{Database, FileServer, Project};

struct Block {
    marks: Vec<String>,
    text: String,
}

impl Block {
    fn is(&self, mark: &str) -> bool {
        self.marks.iter().any(|own| own == mark)
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.marks.iter().find_map(|mark| mark.strip_prefix(key)?.strip_prefix('='))
    }
}

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn blocks(page: &str) -> Vec<Block> {
    let text = std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap();
    let block = |fenced: &str| {
        let (marks, text) = fenced.split_once('\n').unwrap();
        Block { marks: marks.split_whitespace().map(String::from).collect(), text: format!("{text}\n") }
    };
    text.split("\n```").skip(1).step_by(2).map(block).collect()
}

fn follow(page: &str, project: &Project) {
    let mut printed = String::new();
    for block in blocks(page) {
        if let Some(name) = block.value("file") {
            project.write(name, &block.text);
        } else if let Some(name) = block.value("append") {
            project.write(name, project.read(name) + "\n" + &block.text);
        } else if block.is("sh") {
            let tukwila = project.command();
            let script = format!("tukwila() {{ {:?} \"$@\"; }}\nexec 2>&1\n{}", tukwila.get_program(), block.text);
            let mut shell = Command::new("sh");
            shell.args(["-ec", &script]).current_dir(project.path("")).env_clear();
            let output =
                shell.envs(tukwila.get_envs().filter_map(|(name, value)| Some((name, value?)))).output().unwrap();
            printed = String::from_utf8(output.stdout).unwrap();
            let status = block.value("status").map_or(0, |status| status.parse().unwrap());
            assert_eq!(output.status.code(), Some(status), "{}{printed}", block.text);
        } else if block.is("output") {
            // Times differ from run to run.
            let lines = block.text.lines().map(|line| line.split_once("s  ").map_or(line, |(_, rest)| rest).trim());
            lines
                .filter(|line| *line != "...")
                .for_each(|line| assert!(printed.contains(line), "no {line:?} in\n{printed}"));
        }
    }
    assert!(!printed.is_empty(), "{page} runs nothing");
}

#[test]
fn the_rules_tutorial_runs() {
    follow("docs/rules-tutorial.md", &Project::new());
}

#[test]
fn the_guide_to_reconciling_runs() {
    let sales = Database::with(
        "create table orders (id int, placed date, total numeric(10, 2));
         insert into orders values (1001, '2025-03-01', 120), (1002, '2025-03-01', 1310.75), (1003, '2025-03-01', 49),
             (1004, '2025-03-01', 15), (1005, '2025-03-01', 24.50), (999, '2025-02-28', 5)",
    );
    let service = FileServer::start();
    let charge = |order: u32, cents: u32| format!(r#"{{"amount": {cents}, "metadata": {{"order": "{order}"}}}}"#);
    let page = |charges: &[(u32, u32)], next: &str| {
        let charges: Vec<_> = charges.iter().map(|(order, cents)| charge(*order, *cents)).collect();
        format!(r#"{{"data": [{}], "next": {next}}}"#, charges.join(", "))
    };
    let second = service.put("more", page(&[(1003, 4900), (1004, 1500)], "null"));
    service.put("charges", page(&[(1001, 12_000), (1002, 131_075)], &format!("{second:?}")));
    let project = Project::new().env("SALES_URL", &sales.url()).env("PAYMENTS_TOKEN", "t");
    follow("docs/reconcile.md", &project.env("PAYMENTS_URL", &format!("http://{}", service.address())));
}

#[test]
fn every_catalog_opens_and_every_rule_checks() {
    let pages = std::fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|page| page.unwrap().file_name());
    let pages = pages.map(|name| format!("docs/{}", name.display())).filter(|page| page.ends_with(".md"));
    let (mut checked, mut failures) = (0, vec![]);
    for page in pages.chain(["README.md".into()]) {
        // Those of the guides are checked where they are used, and one marked `part` is no whole file.
        for block in blocks(&page).into_iter().filter(|block| block.marks.len() == 1) {
            let starts = |words: &[&str]| words.iter().any(|word| block.text.starts_with(word));
            let names = block.text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            let project = names.fold(Project::new(), |project, name| project.env(name, "x"));
            let outcome = if block.is("toml") && starts(&["[sources.", "[tables."]) {
                project.write("tukwila.toml", &block.text).query("select 1")
            } else if block.is("text") && starts(&["rule ", "when "]) && !starts(&["rule  "]) {
                project.write("a.rules", &block.text).run(&["rules", "check", "a.rules"])
            } else {
                continue;
            };
            checked += 1;
            failures.extend((outcome.status != 0).then(|| format!("{page}:\n{}{}", block.text, outcome.stderr)));
        }
    }
    assert!(checked > 10 && failures.is_empty(), "{}", failures.join("\n"));
}
