//! CSV and JSON whose first rows do not tell the whole story.

use crate::harness::Project;

#[test]
fn a_late_fraction_widens_the_column_and_a_late_word_is_named() {
    let project = Project::new();
    let ones = "1\n".repeat(50_000);
    project.write("fraction.csv", format!("v\n{ones}0.5\n")).write("word.csv", format!("v\n{ones}many\n"));
    assert_eq!(project.query("select sum(v) from 'fraction.csv'").rows(), ["50000.5"]);
    let failed = project.query("select sum(v) from 'word.csv'");
    assert!(failed.error().contains("word.csv, line 50002, column `v`: `many`"), "{}", failed.stderr);
}

#[test]
fn a_late_json_field_is_named_and_can_be_declared() {
    let project = Project::with_catalog("[tables.t]\nurl = 't.ndjson'\ncolumns.note = 'text'");
    project.write("t.ndjson", "{\"id\":1}\n".repeat(50_000) + "{\"id\":2,\"note\":\"late\"}\n");
    assert!(project.query("select * from 't.ndjson' where id = 2").stderr.contains("`note`"));
    assert_eq!(project.query("select * from t where id = 2").rows(), ["2,late"]);
}

#[test]
fn codes_stay_text_and_shards_are_matched_by_name() {
    let project = Project::new();
    project.write("codes.csv", "code\n0042\n7\n").write("s/a.csv", "lo,hi\n1,9\n").write("s/b.csv", "hi,lo\n8,2\n");
    assert_eq!(project.query("select code from 'codes.csv'").rows(), ["0042", "7"]);
    assert_eq!(project.query("select sum(lo) from 's/*.csv'").rows(), ["3"]);
}

#[test]
fn a_shard_with_no_rows_does_not_decide_the_types() {
    let project = Project::new();
    project.write("s/a.csv", "v\n").write("s/b.csv", "").write("s/c.csv", "v\n9\n10\n");
    project.write("s/a.json", "[]").write("s/b.json", "[{\"v\":10}]");
    assert_eq!(project.query("select max(v) from 's/*.csv'").rows(), ["10"]);
    assert_eq!(project.query("select max(v) from 's/*.json'").rows(), ["10"]);
}

#[test]
fn quoted_line_breaks_end_no_row() {
    let project = Project::new();
    project.write("t.csv", "a,b\n".to_owned() + &"1,\"x\n2,y\"\n".repeat(3_000_000));
    assert_eq!(project.query("select count(*) from 't.csv'").rows(), ["3000000"]);
}

#[test]
fn amounts_are_text_with_a_warning_until_they_are_declared() {
    let project = Project::with_catalog("[tables.t]\nurl = 't.csv'\ncolumns.price = 'decimal(9,2)'");
    project.write("t.csv", "item,price\na,\"$1,200.50\"\nb,($0.75)\nc,3.25-\nd,-€1\ne,2\n");
    assert_eq!(project.query("select sum(price) from t").rows(), ["1197.50"]);
    assert!(project.query("select max(price) from 't.csv'").stderr.contains("`price` is text because of `$1,200.50`"));
    assert_eq!(project.query("select item from 't.csv'").stderr, "");
}

#[test]
fn what_a_spreadsheet_adds_is_pointed_out() {
    let project = Project::new();
    project.write("error.csv", "item,n\na,1\nb,#DIV/0!\n").write("total.csv", "item,n\na,1\nb,2\nTotal:,3\n");
    assert!(project.query("from 'error.csv'").stderr.contains("`#DIV/0!`; for numbers, list that in `nulls`"));
    assert!(project.query("select sum(n) from 'total.csv'").stderr.contains("looks like a total"));
    project.write("unit.csv", "item,n\n,kg\na,1\nb,2\n").write("wide.csv", "item,n\na,1\nb,１２\n");
    assert!(project.query("from 'unit.csv'").stderr.contains("column `n` is text because of `kg`"));
    assert!(project.query("from 'wide.csv'").stderr.contains("`１２`; for numbers, write it in ASCII"));
}

#[test]
fn untidy_spaces_line_ends_and_words_are_read_or_named() {
    let project = Project::new();
    project.write("t.csv", "id, name\n1, Ana\n2,\"Bo, Jr.\"\n").write("t.json", "[{\"v\": NaN, \"w\": 1}]");
    project.write("q.sql", "-- the first\rselect name from 't.csv' -- not all\rwhere id = 1;\r");
    assert_eq!(project.run(&["--format", "csv", "-f", "q.sql"]).rows(), ["Ana"]);
    assert!(project.query("from 't.json'").error().contains("at `NaN`"));
}
