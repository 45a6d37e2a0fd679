//! Catalogs as text in; specs, messages or saved text out.

use super::*;

fn parse(toml: &str) -> Result<Catalog, CatalogError> {
    let environment = |name: &str| (name == "TOKEN").then(|| "can/ary#7".to_owned());
    Catalog::parse(toml.into(), Path::new("/etc/shop/t.toml"), &environment)
}

const WHOLE: &str = r#"
[sources.sales]
url = "postgres://app:${TOKEN}@db1/sales?sslmode=require"
mirrors = ["postgres://app:canary@db2/sales"]
session = { statement_timeout = "60s", jit = false }
share_keys = false

[sources.helpdesk]
url = "https://api.example/v2?key=canary"
headers = { Authorization = "Bearer canary" }
rate_limit = "5000/h"
throttle = { status = [403, 429], remaining = "x-ratelimit-remaining" }

[tables.orders]
source = "sales"
table = "shop.orders"
fallback = { table = "ups", after = "2s" }

[tables.ups]
url = ["ups/*.csv", "s3://logs/ups?.csv"]
mirrors = [{ name = "ups_mirror", url = ["https://c.example/1.csv", "https://c.example/2.csv"] }]
columns = { track_no = "text" }
rows = 2_000_000

[tables.books]
members = ["ups", "late", "sales.books"]
key = ["isbn"]
overlap = [{ of = "late", in = "ups", share = 1.0 }]
policy = "cover"

[tables.tickets]
source = "helpdesk"
url = "/teams/{team}/tickets?all=1"
[tables.tickets.rest]
rows = "/data"
concurrency = 8
paging = { style = "cursor", param = "after", next_from_row = "id", more = "/has_more" }
lookup.created = { ">=" = "created[gte]", encode = "unix" }
[tables.tickets.schema]
team = "text"
created = { type = "timestamptz", from = "unix" }

[views]
late = "select '$${literal}'"
"#;

#[test]
fn reads_every_kind_of_section() {
    let catalog = parse(WHOLE).unwrap();
    assert!(!format!("{catalog:?}").contains("ary"), "a secret can be printed");

    let SourceKind::Database(sales) = &catalog.sources["sales"].kind else { panic!() };
    assert_eq!(sales.copies[0].at.expose().as_str(), "postgres://app:can%2Fary%237@db1/sales?sslmode=require");
    assert_eq!(catalog.sources["sales"].copies(), ["sales", "sales#2"]);
    assert_eq!(sales.session, [("statement_timeout".into(), "60s".into()), ("jit".into(), "false".into())]);
    assert!(!catalog.sources["sales"].share_keys);
    let TableKind::Relation { schema, name, .. } = &catalog.tables["orders"].kind else { panic!() };
    assert_eq!((schema.as_deref(), name.as_str()), (Some("shop"), "orders"));

    let SourceKind::Files(ups) = &catalog.sources["ups"].kind else { panic!() };
    let local = Location::Local { directory: "/etc/shop".into(), path: "ups/*.csv".into() };
    assert_eq!(ups.copies[0].at, [local, Location::S3 { bucket: "logs".into(), key: "ups?.csv".into() }]);
    assert_eq!(catalog.tables["ups"].rows, Some(2e6));

    let TableKind::Members(books) = &catalog.tables["books"].kind else { panic!() };
    assert_eq!(books.overlap, [Overlap { of: 1, within: 0, share: 1.0 }]);

    let SourceKind::Api(helpdesk) = &catalog.sources["helpdesk"].kind else { panic!() };
    let tickets = &helpdesk.endpoints["tickets"];
    assert_eq!(tickets.urls[0].expose().as_str(), "https://api.example/v2/teams/%7Bteam%7D/tickets?key=canary&all=1");
    assert_eq!(helpdesk.rate_limit, Some(Rate { requests: 5000, per: Duration::from_secs(3600) }));
    assert_eq!(helpdesk.concurrency, 8);
    assert_eq!(tickets.schema.iter().flatten().map(|column| &*column.name).collect::<Vec<_>>(), ["team", "created"]);
    assert_eq!(&*catalog.views["late"], "select '${literal}'");
}

#[test]
fn a_mistake_names_its_line_and_key_and_no_secret() {
    for (toml, expected) in [
        ("[table.a]", "t.toml:1: unknown key `table` did you mean `tables`?"),
        ("[tables.a]\nulr = 'canary'", "t.toml:2: unknown key `ulr` in [tables.a] did you mean `url`?"),
        (
            "[tables.a]\nurl = 'a.csv'\n\nmirors = 'canary'",
            "t.toml:4: unknown key `mirors` in [tables.a] did you mean `mirrors`?",
        ),
        ("[tables.a]\nurl = 'a.csv'\nsession = {}", "unknown key `session` in [tables.a] the keys here are"),
        ("[tables.a]", "`tables.a` needs the key `url` or `source` or `members`"),
        ("[tables.a]\nurl = 'https://u:canary@h/a.csv", "t.toml:2: not valid TOML"),
        ("[tables.a]\nurl = 'ftp://u:canary@h/a.csv'", "must be a path, or an http://"),
        ("[tables.a]\nurl = 's3://u:canary@bucket/a.csv'", "must be s3://bucket/key"),
        ("[tables.a]\nurl = []", "`tables.a.url` is an empty list"),
        ("[tables.a]\nurl = '${NOPE}'", "needs the environment variable NOPE, which is not set"),
        ("[tables.a]\nurl = 'x${canary'", "starts no `${NAME}`"),
        ("[tables.a]\nurl = 'a'\nformat = 'canary'", "`tables.a.format` must be one of csv"),
        ("[tables.a]\nurl = 'a'\nconcurrency = 0", "must be a whole number from 1 to 4096"),
        ("[tables.a]\nurl = 'a'\nheaders.x = \"canary\\n\"", "`tables.a.headers.x` holds a line break"),
        ("[tables.a]\nurl = ['a', 'b']\nmirrors = ['c']", "another number of shards"),
        ("[tables.a]\nurl = 'a'\nrest = {}", "needs one http:// or https:// URL"),
        ("[tables.a]\nurl = 'a'\n[views]\na = 'select 1'", "t.toml:4: `views.a` uses the name `a`"),
        (
            "[tables.a]\nmembers = ['shap']\n[views]\nshop = 'select 1'",
            "which is no table or view did you mean `shop`?",
        ),
        ("[sources.db]\nurl = 'postgres://u:12/canary@h/d'", "percent-encoded"),
        ("[sources.db]\nurl = 'mysql://h/d'\nmirrors = ['postgres://h/d']", "another kind of database"),
        ("[sources.db]\nurl = 'mysql://h/d'\n[tables.a]\nsource = 'bd'", "names no source did you mean `db`?"),
        ("[sources.h]\nurl = 'http://h'\n[tables.a]\nsource = 'h'\nurl = 'http://other/a'", "must be a path below it"),
    ] {
        let error = parse(toml).unwrap_err();
        let text = format!("{error} {}", error.help.as_deref().unwrap_or_default());
        assert!(text.contains(expected) && !text.contains("canary"), "{toml}\n{text}");
    }
    assert!(parse(&format!("a = {}", "[".repeat(100_000))).is_err());
}

#[test]
fn reads_files_as_editors_save_them() {
    let toml = "\u{feff}[views]\r\n\"größe\" = 'select 1'\r\n";
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [toml.as_bytes().to_vec(), toml.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(file.path(), bytes).unwrap();
        assert!(Catalog::open(file.path()).unwrap().views.contains_key("größe"));
    }
}

#[test]
fn a_saved_copy_has_variables_for_secrets() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("copy.toml");
    let mut catalog = parse(WHOLE).unwrap();
    catalog.attach("crm", "mysql://app:canary@db3/crm").unwrap();
    catalog.add_view("my view", "select\n'${x}'").unwrap();
    let variables = catalog.save(&path).unwrap();
    assert_eq!(variables, ["CRM_PASSWORD", "HELPDESK_AUTHORIZATION", "HELPDESK_URL", "SALES_MIRRORS_PASSWORD"]);

    let toml = read_text(&path).unwrap();
    assert!(!toml.contains("canary") && toml.contains("/etc/shop/ups/*.csv"), "{toml}");
    let copy = Catalog::parse(toml, &path, &|_| Some("https://api.example".into())).unwrap();
    assert!(copy.names().eq(catalog.names()));
    assert_eq!(copy.views, catalog.views);
}

#[test]
fn saving_keeps_the_catalogs_own_text_and_overwrites_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tukwila.toml");
    let own = "# Ours.\n[views]\none = 'select 1'\n";
    std::fs::write(&path, own).unwrap();
    let mut catalog = Catalog::open(&path).unwrap();
    assert!(Catalog::default().save(&path).is_err());
    catalog.add_view("two", "select 2").unwrap();
    catalog.save(&path).unwrap();
    assert_eq!(read_text(&path).unwrap(), format!("{own}\n[views.two]\nsql = \"select 2\"\n"));

    assert!(catalog.remove("two") && !catalog.remove("one"));
    catalog.save(&path).unwrap();
    assert_eq!(read_text(&path).unwrap(), own);
    std::fs::write(&path, "# Edited meanwhile.").unwrap();
    assert!(catalog.save(&path).is_err());
}
