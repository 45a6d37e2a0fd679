//! The four styles of paging, and services that page badly.

use super::*;

const TOTALS: &str = "select count(*), sum(id) from t";

#[test]
fn each_page_is_fetched_once_and_none_beyond_a_limit() {
    let api = Api::start(hundred);
    let project = api.table("t", PAGED);
    assert_eq!(project.query(TOTALS).rows(), ["100,5050"]);
    assert_eq!(api.take().len(), 10);
    assert_eq!(project.query("select id from t limit 25").rows().len(), 25);
    assert_eq!(api.take().len(), 3);
    assert_eq!(project.query("select id from t where id % 40 = 0 limit 2").rows(), ["40", "80"]);
    assert_eq!(api.take().len(), 8);
}

#[test]
fn pages_of_a_known_number_are_fetched_side_by_side() {
    // Pages 2 to 5 are answered only once all of them have been asked for.
    let barrier = Arc::new(tokio::sync::Barrier::new(4));
    let server = Server::start(Router::new().fallback(async move |Query(query): Query<HashMap<String, usize>>| {
        if query["page"] > 1 {
            barrier.wait().await;
        }
        ok(json!({"pages": 5, "data": ids([query["page"]])}))
    }));
    let project = Project::with_catalog(&format!("[tables.t]\nurl = '{}'\n{PAGED}", server.url("t")));
    assert_eq!(project.query(TOTALS).rows(), ["5,15"]);
}

#[test]
fn offsets_advance_by_the_rows_received() {
    let api = Api::start(|call| {
        let offset = call.number("offset").unwrap();
        let most = if offset == 30 { 7 } else { 30 };
        ok(json!({"total": 70, "data": ids((1..=70).skip(offset).take(call.number("limit").unwrap().min(most)))}))
    });
    for total in ["", ", total_rows = '/total'"] {
        let paging = format!("style = 'offset', param = 'offset', limit_param = 'limit', limit = 50{total}");
        let project = api.table("t", &format!("rest = {{ rows = '/data', paging = {{ {paging} }} }}"));
        assert_eq!(project.query(TOTALS).rows(), ["70,2485"]);
    }
}

#[test]
fn a_new_cursor_is_progress_and_an_old_one_is_a_loop() {
    let api = Api::start(|call| {
        ok(match (call.query.get("after").map(String::as_str), call.uri.path()) {
            (None, _) => json!({"data": [], "next": "c 1"}),
            (Some("c 1"), _) => json!({"data": ids([1, 2]), "next": "c2"}),
            (_, "/loop") => json!({"data": ids([3]), "next": "c2"}),
            _ => json!({"data": ids([3]), "next": null}),
        })
    });
    let rest = "rest = { rows = '/data', paging = { style = 'cursor', param = 'after', next = '/next' } }";
    assert_eq!(api.table("t", rest).query(TOTALS).rows(), ["3,6"]);
    assert!(api.table("loop", rest).query(TOTALS).error().contains("after=c2: paging is in a loop"));
}

#[test]
fn a_service_that_ignores_the_page_or_loses_one_is_an_error() {
    let api = Api::start(|call| match (call.uri.path(), call.number("page")) {
        ("/loses", Some(2)) => status(404),
        ("/html", _) => "<html>".into_response(),
        _ => ok(json!({"pages": 3, "data": ids([1])})),
    });
    let failure = |path, rest: &str| api.table(path, rest).query(TOTALS).error().to_owned();
    assert!(failure("t", PAGED).contains("repeats an earlier one"));
    assert!(failure("loses", &PAGED.replace("{ rows", "{ missing = [404], rows")).contains("announced is missing"));
    assert!(failure("t", "rest.rows = '/items'").contains("`rows = \"/items\"` does not point to an array"));
    assert!(failure("html", PAGED).contains("the reply is invalid JSON"));
}

#[test]
fn rows_that_shift_between_pages_come_once_with_a_warning() {
    let api =
        Api::start(|call| ok(json!({"pages": 2, "data": if call.number == 0 { ids([1, 2, 3]) } else { ids([3, 4]) }})));
    let outcome = api.table("t", &format!("key = ['id']\n{PAGED}")).query("select id from t");
    assert_eq!(outcome.sorted_rows(), ["1", "2", "3", "4"]);
    assert!(outcome.stderr.contains("pages shifted"));
}

#[test]
fn a_late_page_widens_a_column_and_names_a_new_one() {
    let api = Api::start(|call| {
        let row = if call.number("page") == Some(1) { json!({"v": 1}) } else { json!({"v": 0.5, "note": "x"}) };
        ok(json!({"pages": 2, "data": [row]}))
    });
    let outcome = api.table("t", PAGED).query("select * from t order by v");
    assert_eq!(outcome.rows(), ["0.5", "1.0"]);
    assert!(outcome.stderr.contains("`note`"));
}

#[test]
fn post_takes_its_parameters_in_the_body() {
    let api = Api::start(|call| {
        let body: Value = serde_json::from_str(&call.body).unwrap();
        assert_eq!(body["filter"], json!({"open": true, "ids": [1, 2]}));
        ok(if body["after"] == 7 { json!({"data": ids([2])}) } else { json!({"data": ids([1]), "next": 7}) })
    });
    let rest = "schema.id = 'bigint'
        [tables.t.rest]
        method = 'POST'
        body = { filter = { open = true } }
        rows = '/data'
        paging = { style = 'cursor', param = '/after', next = '/next' }
        lookup.id = { param = '/filter/ids', max_values = 10 }";
    assert_eq!(api.table("search", rest).query("select id from t where id in (1, 2)").rows(), ["1", "2"]);
}
