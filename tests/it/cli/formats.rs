//! How rows and values are printed.

use serde_json::{Value, json};

use crate::harness::{Project, data};

const AWKWARD: &str =
    r#"select * from (values (1, 'a,"b"'), (-20, ''), (null, 'x|' || chr(10) || '<y>'), (4, null)) t (n, s)"#;

fn print(format: &str, sql: &str) -> String {
    Project::new().run(&["--format", format, "-c", sql]).text().to_owned()
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    assert_eq!(print("csv", AWKWARD), "n,s\n1,\"a,\"\"b\"\"\"\n-20,\"\"\n,\"x|\n<y>\"\n4,\n");
}

#[test]
fn a_table_is_aligned_and_escaped() {
    let table = r#"
┌────────┬─────────┐
│      n │ s       │
│ bigint │ text    │
├────────┼─────────┤
│      1 │ a,"b"   │
│    -20 │         │
│   NULL │ x|\n<y> │
│      4 │ NULL    │
└────────┴─────────┘
"#;
    assert_eq!(print("table", AWKWARD), table.trim_start());
}

#[test]
fn a_table_in_a_pipe_cuts_nothing() {
    let sql = "select repeat('x', case when value = 20000 then 500 else 1 end) as s from generate_series(1, 20000)";
    assert!(print("table", sql).contains(&"x".repeat(500)));
}

#[test]
fn markdown_keeps_values_as_text() {
    let table = "| n | s |\n| ---: | --- |\n| 1 | a,\"b\" |\n| -20 |  |\n| NULL | x\\|<br>\\<y> |\n| 4 | NULL |\n";
    assert_eq!(print("markdown", AWKWARD), table);
}

#[test]
fn json_is_an_array_or_a_line_for_each_row() {
    let rows = json!([{"n": 1, "s": "a,\"b\""}, {"n": -20, "s": ""}, {"n": null, "s": "x|\n<y>"}, {"n": 4, "s": null}]);
    assert_eq!(serde_json::from_str::<Value>(&print("json", AWKWARD)).unwrap(), rows);
    let lines =
        print("ndjson", AWKWARD).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Value>();
    assert_eq!(lines, rows);
}

#[test]
fn json_loses_no_value() {
    let sql = "select x.n, y.n, 'NaN'::double as nan, [{day: date '2024-02-29'}, null] as list, map([1], [true]) as map, \
               12345678901234567890.10 as exact from (select 1 as n) x, (select 2 as n) y";
    let row = r#"{"n":1,"n_2":2,"nan":"NaN","list":[{"day":"2024-02-29"},null],"map":{"1":true},"exact":12345678901234567890.10}"#;
    assert_eq!(print("ndjson", sql).trim_end(), row);
}

#[test]
fn no_rows_still_make_a_whole_document() {
    let printed = ["csv", "json", "ndjson"].map(|format| print(format, "select 1 as n where false"));
    assert_eq!(printed, ["n\n", "[\n]\n", ""]);
}

#[test]
fn values_look_as_they_do_in_sql() {
    let zoned = |zone| format!("arrow_cast('2025-03-01T20:00:00Z', 'Timestamp(Second, Some(\"{zone}\"))')");
    let cases = [
        ("-0.05::decimal(6, 3)", "-0.050"),
        ("0::decimal(6, 0)", "0"),
        ("'-1234567890123456789012345.678'::decimal(30, 3)", "-1234567890123456789012345.678"),
        ("2::double", "2.0"),
        ("0.1::real", "0.1"),
        ("'-inf'::double", "-Infinity"),
        ("arrow_cast('18446744073709551615', 'UInt64')", "18446744073709551615"),
        ("date '0033-04-03'", "0033-04-03"),
        ("timestamp '1969-12-31 23:59:59.025'", "1969-12-31 23:59:59.025"),
        (&zoned("UTC"), "2025-03-01 20:00:00+00"),
        (&zoned("Asia/Kolkata"), "2025-03-02 01:30:00+05:30"),
        (&zoned("-08:00"), "2025-03-01 12:00:00-08"),
        ("arrow_cast('x', 'Dictionary(Int32, Utf8)')", "x"),
        ("[1, null]", "\"[1, NULL]\""),
    ];
    let script: String = cases.iter().map(|(value, _)| format!("select {value} as v;")).collect();
    let printed = print("csv", &script);
    assert_eq!(printed.lines().skip(1).step_by(2).collect::<Vec<_>>(), cases.map(|(_, text)| text));
}

#[test]
fn many_batches_come_out_in_order() {
    let sql = "select value as n from generate_series(1, 100000) order by n desc";
    assert!(print("csv", sql).as_bytes() == data::file("n.csv", sql));
    let rows: Vec<Value> = serde_json::from_str(&print("json", sql)).unwrap();
    assert!(rows.iter().map(|row| row["n"].as_i64().unwrap()).eq((1..=100_000).rev()));
}
