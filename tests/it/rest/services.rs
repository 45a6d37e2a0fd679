//! The example catalogs, against servers that behave like the services that they describe.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;

fn example(catalog: &str, origin: &str, api: &Api) -> Project {
    Project::with_catalog(&catalog.replace(origin, &format!("http://{}", api.server.address)))
}

#[test]
fn stripe() {
    const NEW_YEAR: usize = 1_735_689_600;
    let api = Api::start(|call| {
        assert!(call.header("authorization") == "Bearer sk" && call.header("user-agent").starts_with("tukwila/"));
        let created = |n: &usize| NEW_YEAR + n * 3600;
        let range = call.number("created[gte]").unwrap_or(0)..call.number("created[lt]").unwrap_or(usize::MAX);
        let after = call.query.get("starting_after").map_or(250, |id| id[3..].parse().unwrap());
        let mut charges = (0..after).rev().filter(|n| range.contains(&created(n))).map(|n| {
            json!({"id": format!("ch_{n}"), "amount": n, "created": created(&n), "metadata": {"order_no": format!("o{n}")}})
        });
        let data: Value = charges.by_ref().take(call.number("limit").unwrap()).collect();
        ok(json!({"object": "list", "data": data, "has_more": charges.next().is_some()}))
    });
    let project = example(include_str!("../../../examples/rest/stripe.toml"), "https://api.stripe.com", &api)
        .env("STRIPE_KEY", "sk");
    assert_eq!(project.query("select count(*), sum(amount) from charges").rows(), ["250,31125"]);
    assert_eq!(api.take().len(), 3);
    let sql = "select order_no, metadata->>'order_no' as m from charges where created > '2025-01-01 01:00:00' and created <= '2025-01-01 03:00:00'";
    assert_eq!(project.query(sql).rows(), ["o3,o3", "o2,o2"]);
    let range = format!("created%5Bgte%5D={}&created%5Blt%5D={}", NEW_YEAR + 3600, NEW_YEAR + 3 * 3600 + 1);
    assert_eq!(api.take_uris(), [format!("/v1/charges?limit=100&{range}")]);
}

#[test]
fn github() {
    let api = Api::start(|call| {
        let (path, page, state) = (call.uri.path(), call.number("page").unwrap_or(1), &call.query["state"]);
        if path.contains("busy") && call.number == 0 {
            let reset = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 1;
            return with(with(status(403), "x-ratelimit-remaining", 0), "x-ratelimit-reset", reset);
        } else if path.contains("private") {
            return with(status(403), "x-ratelimit-remaining", 4999);
        }
        let issues = ok(
            json!([{"number": page, "state": "open", "user": {"login": "octo"}, "updated_at": "2025-03-01T10:00:00Z"}]),
        );
        let link =
            |page, rel| format!("<http://{}{path}?state={state}&page={page}>; rel=\"{rel}\"", call.header("host"));
        with(issues, "link", if page == 1 { [link(2, "last"), link(2, "next")].join(", ") } else { link(1, "prev") })
    });
    let project = example(include_str!("../../../examples/rest/github.toml"), "https://api.github.com", &api)
        .env("GITHUB_TOKEN", "t");
    let sql = "select number, author from issues where owner = 'a' and repo = 'busy' and state = 'open' and updated_at >= '2025-01-01'";
    assert_eq!(project.query(sql).rows(), ["1,octo", "2,octo"]);
    let calls = api.take();
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(1));
    assert_eq!((&*calls[1].query["state"], &*calls[1].query["since"]), ("open", "2024-12-31T23:59:59Z"));
    assert!(project.query(&sql.replace("busy", "private")).error().contains("403"));
    assert_eq!(api.take().len(), 1);

    project.write("repos.csv", "owner,repo\na,x\nb,y\na,x\n");
    let outcome =
        project.query("select owner, repo, count(*) from 'repos.csv' join issues using (owner, repo) group by 1, 2");
    assert_eq!(outcome.sorted_rows(), ["a,x,4", "b,y,2"]);
    assert_eq!(api.take().len(), 4);
}

#[test]
fn tracking() {
    // The first token is revoked at once.
    let api = Api::start(|call| match (call.uri.path(), call.header("authorization")) {
        ("/oauth/token", "Basic bWU6cy9jJQ==") if call.body == "grant_type=client_credentials" => {
            ok(json!({"access_token": if call.number == 0 { "old" } else { "new" }, "expires_in": 3600}))
        }
        ("/track/0042", "Bearer new") => ok(json!({"status": "Delivered", "location": {"city": "Tukwila"}})),
        (_, "Bearer new") => status(404),
        _ => status(401),
    });
    let project = example(include_str!("../../../examples/rest/tracking.toml"), "https://tracking.example", &api);
    let project = project.env("CARRIER_ID", "me").env("CARRIER_SECRET", "s/c%");
    project.write("orders.csv", "id,track_no\n1,0042\n2,0042\n3,Z9\n4,\n");
    let sql = "select id, status, city from 'orders.csv' left join parcels using (track_no)";
    for adaptive in ["adaptive=on", "adaptive=off"] {
        let outcome = project.query_with(&["--set", adaptive], sql);
        assert_eq!(outcome.sorted_rows(), ["1,Delivered,Tukwila", "2,Delivered,Tukwila", "3,,", "4,,"]);
        let calls = api.take();
        assert_eq!(calls.iter().filter(|call| call.header("authorization") == "Bearer new").count(), 2);
        assert_eq!(calls.iter().filter(|call| call.uri.path() == "/oauth/token").count(), 2);
    }
    let refused = project.env("CARRIER_SECRET", "canary7").query(sql);
    assert!(refused.error().contains("no token from") && !format!("{refused:?}").contains("canary7"));
}
