//! What must stay where it is: values of the environment, and the keys of a private source.

use crate::harness::{Database, FileServer, Project};

#[test]
fn a_variable_in_a_path_or_a_view_is_never_shown() {
    let (server, database) = (FileServer::start(), Database::with("create table t as select 'Canary 7' as s, 1 as n"));
    server.put("Canary8/t.csv", "n\n1\n");
    let origin = format!("http://{}", server.address());
    let project = Project::with_catalog(&format!(
        r#"sources.db.url = '{}'
        sources.host.url = '{origin}'
        tables.found.url = '{origin}/${{FOUND}}/t.csv'
        tables.gone.url = '{origin}/${{TOKEN}}/t.csv'
        tables.whole.url = '${{URL}}'
        tables.api = {{ source = 'host', url = '/bot${{BELOW}}/rows', rest = {{}} }}
        views.pushed = "select n from db.t where s = '${{WORD}}'"
        views.wrong = "select '${{WORD}}', nothing from db.t"
        views.failing = "select cast('${{WORD}}' as int) from db.t""#,
        database.url()
    ));
    let project = project.env("FOUND", "Canary8").env("TOKEN", "a canary/9").env("BELOW", "canary10");
    let project = project.env("URL", &format!("{origin}/canary11/t.csv")).env("WORD", "Canary 7");
    for (table, status) in
        [("found", 0), ("pushed", 0), ("gone", 1), ("whole", 1), ("api", 1), ("wrong", 1), ("failing", 1)]
    {
        for verb in ["", "explain", "explain analyze"] {
            let outcome = project.query(&format!("{verb} select * from {table}"));
            assert!(!verb.is_empty() || outcome.status == status, "{outcome:?}");
            assert!(!format!("{outcome:?}").to_lowercase().contains("canary"), "{outcome:?}");
        }
    }
}

#[test]
fn a_temporary_table_is_as_private_as_its_sources() {
    let database = Database::with("create table t as select generate_series(1, 50000) as n; analyze");
    for share_keys in [true, false] {
        let project = Project::with_catalog(&format!(
            "[sources.db]\nurl = '{}'\n[tables.own]\nurl = 'own.csv'\nshare_keys = {share_keys}",
            database.url()
        ));
        project.write("own.csv", "n\n4711\n");
        for query in ["db.t join b using (n)", "db.t where n = (select max(n) from b)"] {
            let outcome = project.query(&format!(
                "create temp table a as from own; create temp table b as from a; select n from {query}"
            ));
            assert_eq!((outcome.rows(), outcome.requests().concat().contains("4711")), (vec!["4711"], share_keys));
        }
    }
}
