//! psycopg, SQLAlchemy, pandas and JDBC. The checks are in `tests/clients`.

use super::{CLIENTS, SHOP, shop};
use crate::harness::daemon::{program, stdout};
use crate::harness::{Database, Project, Served};

/// A value of each type that is sent, at its edges.
const KINDS: &str = r#"
    create table kinds (
        id int, flag bool, small int2, big int8, single float4, double float8, price numeric(12, 4), wide numeric(50, 3),
        note text, blob bytea, day date, clock time, local timestamp, instant timestamptz, span interval,
        numbers int[], words text[]
    );
    insert into kinds values
        (1, true, -32768, 9223372036854775807, 1.5, 0.1, 12345678.0001, 1e45, e'é\t"\\', '\x00ff', '1999-12-31',
         '23:59:59.999999', '1969-07-20 20:17:40.5', '2025-03-01 20:00+09', '1 year -2 days 03:00:00.25',
         '{1,NULL,3}', '{"a,b","","NULL",NULL,"q\"\\"}'),
        (2, false, 0, -1, 'NaN', '-Infinity', -0.0005, 0, '', '', '0001-01-01',
         '00:00', '9999-12-31 23:59:59', '1900-01-01 00:00Z', '-25:00:00', '{}', '{}'),
        (3, null, 1, 0, 100, 1e300, 10000, -9999.999, 'x', null, '2024-02-29', '12:30', null, null, '0', null, null);
    insert into kinds (id) values (4)"#;

fn psycopg(case: &str) {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    stdout(&mut Served::start(&project, &[]).psycopg(case), "");
}

fn jdbc(case: &str) {
    let sales = Database::with(SHOP);
    let project = shop(&sales, "");
    let served = Served::start(&project, &[]);
    let jar = std::env::var("CLASSPATH").unwrap_or("/usr/share/java/postgresql.jar".into());
    let mut java = served.client(program("javac").with_file_name("java"));
    stdout(java.current_dir(CLIENTS).args(["-Duser.timezone=Asia/Tokyo", "-cp", &jar, "Jdbc.java", case]), "");
}

#[test]
fn psycopg_runs_a_statement_again_and_fetches_it_in_parts() {
    psycopg("repeats");
}

#[test]
fn parameters_arrive_exactly_in_text_and_binary() {
    psycopg("parameters");
}

#[test]
fn errors_have_their_codes_and_places() {
    psycopg("errors");
}

#[test]
fn transactions_undo_settings_and_fail_as_a_whole() {
    psycopg("transactions");
}

#[test]
fn a_query_is_cancelled_and_times_out() {
    psycopg("cancels");
}

#[test]
fn sqlalchemy_reflects_and_pandas_reads() {
    psycopg("reflection");
}

#[test]
fn every_type_reads_as_it_does_from_postgresql() {
    let sales = Database::with(&format!("{SHOP}; {KINDS}"));
    let project = shop(&sales, "");
    let served = Served::start(&project, &[]);
    stdout(served.psycopg("types").env("SOURCE", sales.url()), "");
    let script = |table| format!("set time zone 'Asia/Kolkata'; select * from {table} order by id");
    assert_eq!(served.psql("tukwila").run(&script("sales.kinds")), sales.execute(&script("kinds")));
}

#[test]
fn rows_keep_to_the_columns_that_were_announced() {
    let project = Project::with_catalog("tables.changing.url = 'changing.csv'");
    stdout(Served::start(&project, &[]).psycopg("changes").env("FILE", project.path("changing.csv")), "");
}

#[test]
fn jdbc_runs_a_statement_again_and_fetches_it_in_parts() {
    jdbc("queries");
}

#[test]
fn jdbc_reads_the_metadata() {
    jdbc("metadata");
}
