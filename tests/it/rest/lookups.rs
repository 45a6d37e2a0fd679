//! Filters and join keys as parameters.

use super::*;

#[test]
fn filters_and_keys_are_sent_in_batches() {
    let api = Api::start(hundred);
    let project = api.table("t", &PAGED.replace("{ rows", "{ lookup.id = { param = 'id', max_values = 2 }, rows"));
    assert_eq!(project.query("select id from t where id in (11, 55, 99) and id <> 55").sorted_rows(), ["11", "99"]);
    assert!(api.take().len() <= 3);
    project.write("keys.csv", "k,note\n17,a\n17,b\n,c\n42,d\n300,e\n");
    assert_eq!(
        project.query("select id, note from t join 'keys.csv' on id = k").sorted_rows(),
        ["17,a", "17,b", "42,d"]
    );
    assert_eq!(api.take_uris(), ["/t?id=17,42&page=1", "/t?id=300&page=1", "/t?page=1"]);
}

#[test]
fn a_service_that_matches_loosely_doubles_no_row() {
    let api = Api::start(|_| ok(json!([{"name": "a"}, {"name": "A"}, {"name": "b"}])));
    let project = api.table("t", "schema.name = 'text'\nrest.lookup.name.param = 'name'");
    assert_eq!(project.query("select name from t where name in ('a', 'A')").sorted_rows(), ["A", "a"]);
    assert_eq!(api.take().len(), 2);
}

#[test]
fn a_value_stays_a_value_in_the_path_and_the_query_string() {
    let api = Api::start(|_| ok(json!({"n": 1})));
    let project = api.table("a/{x}/b", "schema = { n = 'bigint', q = 'text' }\nrest.lookup.q = { required = true }");
    let outcome = project.query("select x, q, n from t where x in ('../{x}?#', '..', '') and q = 'a&b=c,+'");
    assert_eq!(outcome.rows(), ["../{x}?#,\"a&b=c,+\",1"]);
    assert_eq!(api.take_uris(), ["/a/..%2F%7bx%7D%3F%23/b?q=a%26b%3Dc%2C%2B"]);
}

#[test]
fn a_table_that_needs_a_value_says_so() {
    let api = Api::start(|_| ok(json!({"n": 1})));
    let project = api.table("teams/{team}", "schema.n = 'bigint'\nrest = {}");
    assert!(project.query("select * from t").error().contains("team"));
    assert!(api.table("teams/{team}", "rest = {}").query("select * from t").error().contains("`team`"));
    assert!(api.take().is_empty());
    assert_eq!(api.table("teams/{team}", "rest = {}").query("select n from t where team = 7").rows(), ["1"]);
    assert_eq!(api.take_uris(), ["/teams/7"]);
    let project = api.table("teams/{team}", "rest.params.team = 'red'");
    assert_eq!(project.query("select team, n from t").rows(), ["red,1"]);
    assert_eq!(project.query("select team, n from t where team = 'blue'").rows(), ["blue,1"]);
}

#[test]
fn nested_values_are_structs_lists_or_json() {
    let api = Api::start(|_| {
        ok(json!([
            {"author": {"name": "ann", "age": 30}, "tags": ["x", "y"], "extra": {"a": {"deep": 1}}},
            {"author": {"name": "bob"}, "tags": [], "extra": {"b": "two", "c": null, "d": 4}},
            {"author": null, "tags": null, "extra": {}},
        ]))
    });
    let project = api.table("t", "rest = {}");
    let sql = "select author.name, author->>'age', author->>'no', tags->>1, extra->'a'->>'deep', extra->>'b' from t";
    assert_eq!(project.query(sql).rows(), ["ann,30,,y,1,", "bob,,,,,two", ",,,,,"]);
    assert_eq!(
        project.query("select count(*) from t where extra->>'b' = 'two' and author->>'name' like 'b%'").rows(),
        ["1"]
    );
}

#[test]
fn a_null_is_not_taken_for_the_value_that_was_asked_for() {
    let api = Api::start(|_| ok(json!([{"id": 1, "owner": null}])));
    let project = api.table("t", "rest = { lookup.owner = {} }\nschema = { id = 'bigint', owner = 'text' }");
    assert!(project.query("select id from t where owner = 'ana'").rows().is_empty());
}
