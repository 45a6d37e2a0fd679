//! The prompt, through a pseudo-terminal.

use std::os::unix::fs::PermissionsExt;

use super::{assert_cancelled, assert_says, is_sleeping, slow_database};
use crate::harness::postgres::PASSWORD;
use crate::harness::{Database, DeadEnd, FileServer, Project, Proxy, Terminal, wait_until};

const CTRL_C: &str = "\u{3}";
const CTRL_D: &str = "\u{4}";
const CTRL_R: &str = "\u{12}";
const UP: &str = "\u{1b}[A";

fn shop() -> Project {
    let project = Project::with_catalog("tables.orders.url = 'orders.csv'");
    project.write("orders.csv", "id,quantity\n1,20\n2,22\n");
    project
}

#[test]
fn a_statement_spans_lines_and_an_error_keeps_the_prompt() {
    let project = shop();
    let mut repl = Terminal::repl(project.command());
    assert_says(&repl.enter("select sum(quantity) as n\rfrom orders;"), &["│     42 │", "1 row"]);
    assert_says(&repl.enter("select quantty from orders;"), &["error:", "quantity"]);
    assert_says(&repl.enter(r"\nope"), &[r"\? lists them"]);
    repl.press("select half").press(CTRL_C).prompt();
    assert_says(&repl.enter("help"), &[r"\sources"]);
    repl.press(CTRL_D);
    assert_eq!(repl.status(), 0);
}

#[test]
fn what_is_typed_ahead_is_kept() {
    let project = Project::new();
    let mut repl = Terminal::repl(project.command());
    repl.press("select 1;\rselect 1000 + 234;\r").expect("1234");
}

#[test]
fn history_lasts_is_private_and_holds_no_password() {
    let project = Project::new();
    let mut repl = Terminal::repl(project.command());
    repl.enter("select 6 *\r7 as answer;");
    repl.enter(&format!("select length('postgres://app:{PASSWORD}@localhost/db') + 1000;"));
    assert_says(&repl.enter(UP), &["1035"]);
    repl.press("\\q\r");
    assert_eq!(repl.status(), 0);

    let file = ".local/state/tukwila/history";
    assert_eq!(project.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!project.read(file).contains(PASSWORD));
    assert_says(&Terminal::repl(project.command()).press(CTRL_R).enter("answer"), &["42"]);
}

#[test]
fn tab_completes_keywords_functions_tables_columns_and_paths() {
    let project = shop();
    let mut repl = Terminal::repl(project.command());
    assert_says(&repl.enter("SELE\t count(*) from 'orde\t';"), &["1 row"]);
    assert_says(&repl.enter("select * from ord\t;"), &["2 rows"]);
    assert_says(&repl.enter("select greate\t(o.quan\t, 21) from orders o;"), &["21 │", "22 │"]);
    assert_says(&repl.enter("\\tim\t"), &["timing is on"]);
}

#[test]
fn tab_does_not_wait_for_a_source() {
    let server = FileServer::start();
    let proxy = Proxy::to(server.address());
    proxy.hang_after(0);
    let project = Project::with_catalog(&format!("tables.stuck.url = '{}'", proxy.url("t.csv")));
    let mut repl = Terminal::repl(project.command());
    repl.press("select 1 from stuck wher\t").press(CTRL_C).prompt();
    assert_says(&repl.enter("select 1;"), &["1 row"]);
    // Had Tab waited until the silent source was given up, there would have been a second connection first.
    wait_until("the table is asked for", || proxy.connections() > 0);
    assert_eq!(proxy.connections(), 1);
}

#[test]
fn results_fit_the_screen() {
    let project = Project::new();
    let mut repl = Terminal::repl(project.command());
    let columns: String = (0..9).map(|n| format!(", repeat('x', 99) as c{n}")).collect();
    let shown = repl.enter(&format!("select value{columns} from generate_series(1, 1000000000000);"));
    assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    assert_says(&shown, &["xx… │", " 100 │", "5 columns not shown", "first 100 rows"]);
    repl.enter(r"\limit 2");
    assert_says(&repl.enter("values (1), (2);"), &["\n2 rows"]);
    repl.enter(r"\x");
    assert_says(&repl.enter("select repeat('x', 99) as wide;"), &[&format!("wide │ {}", "x".repeat(99))]);
}

#[test]
fn values_cannot_steer_the_terminal_in_any_format() {
    let project = Project::new();
    let mut repl = Terminal::repl(project.command());
    for format in ["table", "csv", "markdown", "expanded"] {
        repl.enter(&format!(r"\format {format}"));
        assert_says(&repl.enter("select chr(27) || '[2J' as s;"), &[r"\u{1b}"]);
    }
}

#[test]
fn colour_is_used_unless_it_is_unwanted() {
    for (no_color, coloured) in [("", true), ("1", false)] {
        let project = Project::new().env("NO_COLOR", no_color);
        let shown = Terminal::repl(project.command()).press("select 1 as n;\r").expect("1 row");
        assert_eq!([shown.contains("mselect"), shown.contains("mbigint")], [coloured; 2], "{shown:?}");
    }
}

#[test]
fn a_long_query_shows_progress_and_ctrl_c_cancels_it_at_the_source() {
    let (database, project) = slow_database();
    project.write("slow.rules", r#"rule patience when elapsed(db, 10ms) then warn("slow")"#);
    let mut repl = Terminal::repl(project.command());
    repl.enter(r"\rules load slow.rules");
    repl.press("select * from db.slow;\r").expect("  db ");
    repl.expect("patience fired");
    wait_until("the database is at work", || is_sleeping(&database));
    assert_says(&repl.press(CTRL_C).prompt(), &["cancelled"]);
    assert_cancelled(&database);
    repl.press("select 1000 + 23").expect("23");
    // Long enough for the editor to be waiting for a key, which is when it hears of a resize.
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_says(&repl.resize().enter("4;"), &["1234"]);
}

#[test]
fn listing_works_while_a_source_is_down() {
    let (database, dead) = (Database::with("create table orders (id int, placed date)"), DeadEnd::reserve());
    let catalog =
        format!("sources.sales.url = '{}'\nsources.crm.url = '{}'", database.url(), database.url_at(dead.address));
    let project = Project::with_catalog(&catalog);
    let mut repl = Terminal::repl(project.command());
    assert_says(&repl.enter(r"\dt"), &["orders", "warning:", "crm"]);
    assert_says(&repl.enter(r"\d sales.orders"), &["placed", "date"]);
    assert_says(&repl.enter(r"\sources"), &["│ up ", "│ down ", "refused"]);
}

#[test]
fn a_catalog_is_built_up_and_saved_without_its_password() {
    let database = Database::with("create table orders as select generate_series(1, 9) as id");
    let project = Project::new();
    let mut repl = Terminal::repl(project.command());
    assert_eq!(
        repl.enter(&format!("attach '{}' as sales;", database.url_as("cleartext", PASSWORD))).get(..4),
        Some("done")
    );
    repl.enter("create view big as select * from sales.orders where id > 6;");
    repl.enter("create temp table kept as select sum(id) as n from big;");
    assert_says(&repl.enter("select n from kept;"), &["24 │"]);
    assert_says(&repl.enter(r"\save"), &["SALES_PASSWORD"]);
    assert!(!project.read("tukwila.toml").contains(PASSWORD));
    assert_eq!(project.env("SALES_PASSWORD", PASSWORD).query("select count(*) from big").rows(), ["3"]);
}

#[test]
fn rules_are_created_loaded_and_reloaded() {
    let project = Project::new();
    project.write("a.rules", r#"when opened(query) then warn("one")"#);
    let mut repl = Terminal::repl(project.command());
    repl.enter(r"\rules load a.rules");
    project.write("a.rules", r#"when opened(query) then warn("two")"#);
    repl.enter(r"\rules reload");
    repl.enter(r#"create rule mine when opened(query) then warn("three");"#);
    assert_says(&repl.enter(r"\rules"), &["# a.rules", "rule mine", "2 rules"]);
    assert_says(&repl.enter("select 1;"), &["warning: two", "warning: three"]);
}
