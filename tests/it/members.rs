//! Tables that are made of overlapping members, and what tables promise to hold.

use crate::harness::{Database, FileServer, Outcome, Project, Proxy};

const SHOP: &str = "isbn,title,year\n1,shop one,2021\n2,shop two,1990\n3,,2022\n,shop loose,2020\n";
/// Its columns are in another order and case, and it has one more.
const ARCHIVE: &str = "Year,ISBN,title,shelf\n1980,2,archive two,A\n1985,3,archive three,B\n1970,4,archive four,C\n1975,,archive loose,D\n";
const PARTNER: &str = "isbn,title,year\n1,shop one,2021\n2,shop two,1990\n";

/// `shop`, `archive` and `partner`, each behind a proxy of its own, and `books`, which is made of some of them.
struct Library {
    project: Project,
    shop: Proxy,
    partner: Proxy,
    _server: FileServer,
}

fn library(books: &str) -> Library {
    library_where(books, "")
}

fn library_where(books: &str, about_archive: &str) -> Library {
    let server = FileServer::start();
    let (shop, partner) = (Proxy::to(server.address()), Proxy::to(server.address()));
    server.put("shop.csv", SHOP);
    server.put("partner.csv", PARTNER);
    let project = Project::with_catalog(&format!(
        "[tables.shop]\nurl = 'http://{}/shop.csv'\n[tables.partner]\nurl = 'http://{}/partner.csv'\n\
         [tables.archive]\nurl = '{}'\n{about_archive}\n[tables.books]\n{books}",
        shop.address,
        partner.address,
        server.put("archive.csv", ARCHIVE),
    ));
    Library { project, shop, partner, _server: server }
}

fn asked(outcome: &Outcome) -> Vec<&str> {
    let mut sources = outcome.traced("request", "source");
    sources.sort_unstable();
    sources.dedup();
    sources
}

const BY_ORDER: &str = "members = ['shop', 'archive']\nkey = ['isbn']";
const COVERED: &str =
    "members = ['shop', 'partner']\nkey = ['isbn']\noverlap = [{ of = 'partner', in = 'shop', share = 1.0 }]";
const TITLES: &str = "select title from books where isbn < 3";

#[test]
fn the_first_member_that_has_a_key_gives_its_whole_row() {
    let outcome = library(BY_ORDER).project.query("select * from books");
    assert_eq!(outcome.text().lines().next(), Some("isbn,title,year,shelf"));
    let rows = [
        ",archive loose,1975,D",
        ",shop loose,2020,",
        "1,shop one,2021,",
        "2,shop two,1990,",
        "3,,2022,",
        "4,archive four,1970,C",
    ];
    assert_eq!(outcome.sorted_rows(), rows);
}

#[test]
fn a_filter_does_not_uncover_a_later_members_row() {
    let project = &library(BY_ORDER).project.query("select isbn from books where year < 1986 and isbn > 0");
    assert_eq!(project.rows(), ["4"]);
}

#[test]
fn without_a_key_all_rows_are_kept() {
    let library = library("members = ['shop', 'partner']\noverlap = [{ of = 'partner', in = 'shop', share = 1.0 }]");
    assert_eq!(
        library.project.query("select _member, count(*) from books group by 1").sorted_rows(),
        ["partner,2", "shop,4"]
    );
}

#[test]
fn the_member_can_be_named_but_is_no_part_of_a_star() {
    let library = library(BY_ORDER);
    for (sql, lines) in [
        (
            "select *, _member from books where isbn = 4",
            "isbn,title,year,shelf,_member\n4,archive four,1970,C,archive\n",
        ),
        (
            "select b.* from books b where _MEMBER = 'archive' and isbn > 0",
            "isbn,title,year,shelf\n4,archive four,1970,C\n",
        ),
        ("select * from (select isbn, _member from books) where isbn = 2", "isbn,_member\n2,shop\n"),
        (
            "select a._member, b._member from books a join books b on a.isbn = b.isbn + 3",
            "_member,_member\narchive,shop\n",
        ),
    ] {
        assert_eq!(library.project.query(sql).text(), lines, "{sql}");
    }
}

#[test]
fn members_may_be_views_and_tables_of_databases_and_are_sent_what_is_safe() {
    let database = Database::with(
        "create table stock as select i as isbn, 'db ' || i as title from generate_series(1, 50000) i; analyze",
    );
    for (prefer, sends_title) in [("order", false), ("arrival", true)] {
        let project = Project::with_catalog(&format!(
            "[sources.db]\nurl = '{}'\n[views]\nextra = \"select 0 as isbn, 'view' as title\"\n\
             [tables.books]\nmembers = ['extra', 'db.stock']\nkey = ['isbn']\nprefer = '{prefer}'",
            database.url()
        ));
        let outcome = project.query("select isbn, _member from books where isbn < 3 and title <> 'db 1'");
        assert_eq!(outcome.sorted_rows(), ["0,extra", "2,db.stock"]);
        let sent = outcome.requests().join("\n");
        assert!(sent.contains("< 3") && sent.contains("db 1") == sends_title, "{sent}");

        project.write("wanted.csv", "isbn\n0\n4711\n");
        let outcome = project.query("select title from books join 'wanted.csv' using (isbn)");
        assert_eq!(outcome.sorted_rows(), ["db 4711", "view"]);
        assert!(outcome.requests().join("\n").contains("4711"), "{:?}", outcome.requests());
    }
}

#[test]
fn a_member_is_skipped_only_under_a_whole_and_earlier_cover() {
    let later_cover = COVERED.replace("['shop', 'partner']", "['partner', 'shop']");
    for (books, sources) in [
        (COVERED.to_owned(), &["shop"][..]),
        (format!("{COVERED}\npolicy = 'all'"), &["partner", "shop"]),
        (COVERED.replace("1.0", "0.99"), &["partner", "shop"]),
        (later_cover.clone(), &["partner", "shop"]),
        (format!("{later_cover}\nprefer = 'arrival'"), &["shop"]),
    ] {
        let outcome = library(&books).project.query(TITLES);
        assert_eq!((outcome.sorted_rows(), &asked(&outcome)[..]), (vec!["shop one", "shop two"], sources), "{books}");
    }
}

#[test]
fn rules_switch_the_policy() {
    let covered = library(COVERED);
    covered.project.write("r.rules", "when opened(books) then set_policy(books, all)");
    assert_eq!(asked(&covered.project.query_with(&["--rules", "r.rules"], TITLES)), ["partner", "shop"]);

    let all = library(&format!("{COVERED}\npolicy = 'all'"));
    all.partner.hang_after(0);
    all.project.write("r.rules", "when timeout(partner, 100ms) then set_policy(books, cover)");
    assert_eq!(all.project.query_with(&["--rules", "r.rules"], TITLES).sorted_rows(), ["shop one", "shop two"]);
}

#[test]
fn a_failed_cover_is_an_error_unless_it_is_given_up_or_covered_itself() {
    let one_way = library(COVERED);
    one_way.shop.die_after(0);
    one_way.project.write("r.rules", "rule spare when error(member m) then give_up(m)");
    let both_ways =
        library(&(COVERED.replace("}]", "}, { of = 'shop', in = 'partner', share = 1.0 }]") + "\nprefer = 'arrival'"));
    both_ways.shop.die_after(0);
    let running = [
        one_way.project.start(&[], TITLES),
        one_way.project.start(&["--rules", "r.rules"], TITLES),
        both_ways.project.start(&[], TITLES),
    ];
    let [failed, partial, exact] = running.map(|running| running.finish());
    assert!(failed.error().contains("shop"));
    assert_eq!((partial.status, partial.stdout.lines().count()), (3, 3), "{}", partial.stderr);
    assert!(partial.stderr.contains("the rule spare gave up shop"), "{}", partial.stderr);
    assert_eq!(exact.sorted_rows(), ["shop one", "shop two"]);
}

#[test]
fn a_member_is_not_contacted_for_what_it_does_not_hold() {
    for (books, filter, count, sources) in [
        ("members = ['archive', 'shop']", "year between 2000 and 2030", "3", &["shop"][..]),
        ("members = ['archive', 'shop']", "year >= 1985", "5", &["archive", "shop"]),
        ("members = ['archive', 'shop']", "year > 2021 or isbn = 4", "2", &["archive", "shop"]),
        // These only seem to rule it out, or need a column that only it has.
        (
            "members = ['archive', 'shop']",
            "isbn in (select isbn from shop where year > 2000)",
            "3",
            &["archive", "shop"],
        ),
        ("members = ['archive', 'shop']", "year > 2000 and shelf is null", "3", &["archive", "shop"]),
        // Its old row for 3 hides the shop's new one.
        ("members = ['archive', 'shop']\nkey = ['isbn']", "year > 2000", "2", &["archive", "shop"]),
    ] {
        let outcome = library_where(books, "holds = 'year < 1990'")
            .project
            .query(&format!("select count(*) from books where {filter}"));
        assert_eq!((outcome.rows(), &asked(&outcome)[..]), (vec![count], sources), "{filter}");
    }
}

#[test]
fn a_table_is_not_scanned_for_what_it_does_not_hold() {
    let database =
        Database::with("create table old as select date '2019-01-01' + i as day from generate_series(0, 99) i");
    let project = Project::with_catalog(&format!(
        "[sources.db]\nurl = '{}'\n[tables.old]\nsource = 'db'\ntable = 'old'\nholds = \"day < '2020-01-01'\"",
        database.url()
    ));
    for (day, count, is_scanned) in [("2020-01-01", "0", false), ("2019-04-10", "1", true)] {
        let outcome = project.query(&format!("select count(*) from old where day >= '{day}'"));
        let scans = outcome.traced("event", "part").contains(&"scan");
        assert_eq!((outcome.rows(), scans), (vec![count], is_scanned));
    }
}

#[test]
fn mistakes_name_the_member_or_the_table() {
    let error = |books, archive| library_where(books, archive).project.query("select * from books").error().to_owned();
    assert!(error("members = ['archive', 'shop']\nkey = ['shelf']", "").contains("shop has no column `shelf`"));
    assert!(error(BY_ORDER, "holds = 'year <'").contains("`holds` of archive"));
    assert!(error(BY_ORDER, "holds = 'yaer < 3'").contains("`holds` of archive"));
    assert!(error("members = ['shop', 'books']", "").contains("made from itself"));
}

#[test]
fn the_example_catalogs_do_what_they_say() {
    let query = |example: &str, sql| {
        let catalog = format!("{}/examples/{example}/tukwila.toml", env!("CARGO_MANIFEST_DIR"));
        Project::new().query_with(&["--catalog", &catalog], sql)
    };
    let books = query("overlap", "select id, _member from books order by id");
    assert_eq!(books.rows(), ["3,archive", "7,shop", "101,shop", "102,shop"]);
    let shipments = query("mirrors", "select count(*) from shipments");
    assert!(shipments.rows() == ["3"] && shipments.fired().contains(&"failover"));
    let export = query("mirrors", "select count(*) from live_shipments");
    assert_eq!((export.status, export.stdout.lines().last()), (3, Some("3")), "{}", export.stderr);
}

#[test]
fn a_star_has_the_same_columns_whichever_members_are_skipped() {
    let header = |outcome: Outcome| outcome.text().lines().next().unwrap().to_owned();
    let held = library_where("members = ['archive', 'shop']", "holds = 'year < 1990'");
    for filter in ["true", "year > 2000"] {
        assert_eq!(header(held.project.query(&format!("from books where {filter}"))), "Year,ISBN,title,shelf");
    }
    for policy in ["all", "cover"] {
        let covered = library(&format!("{}\npolicy = '{policy}'", COVERED.replace("partner", "archive")));
        assert_eq!(header(covered.project.query("from books where isbn = 2")), "isbn,title,year");
    }
}

#[test]
fn a_star_does_without_a_needless_member_that_is_down() {
    let library = library("members = ['shop', 'partner']");
    let catalog =
        library.project.read("tukwila.toml").replace("[tables.archive]", "holds = 'year < 2022'\n[tables.archive]");
    library.project.write("tukwila.toml", catalog);
    library.partner.die_after(0);
    let outcome = library.project.query("from books where year = 2022");
    assert!(outcome.rows() == ["3,,2022"] && outcome.stderr.contains("only partner has"), "{outcome:?}");
}

#[test]
fn a_cover_takes_over_after_rows_have_gone_out() {
    let server = FileServer::start();
    let ids: String = (0..100_000).map(|id| format!("{id}\n")).collect();
    let (direct, proxy) = (server.put("t.csv", format!("id\n{ids}")), Proxy::to(server.address()));
    proxy.die_after(300_000);
    let project = Project::with_catalog(&format!(
        "[tables.a]\nurl = '{}'\n[tables.b]\nurl = '{direct}'\n[tables.t]\nmembers = ['a', 'b']\nkey = ['id']\n\
         prefer = 'arrival'\noverlap = [{{ of = 'a', in = 'b', share = 1 }}, {{ of = 'b', in = 'a', share = 1 }}]",
        proxy.url("t.csv")
    ));
    let outcome = project.query("select -1 union all select id from t");
    let mut rows: Vec<i32> = outcome.rows().iter().map(|id| id.parse().unwrap()).collect();
    rows.sort_unstable();
    assert!(rows.into_iter().eq(-1..100_000));
}

#[test]
fn a_shard_is_not_read_for_what_it_does_not_hold() {
    let server = FileServer::start();
    let shard = |year: u32| {
        format!(
            "{{ url = '{}', holds = 'year = {year}' }}",
            server.put(&format!("{year}.csv"), format!("year\n{year}\n"))
        )
    };
    let plain = server.put("rest.csv", "year\n2024\n");
    let project = Project::with_catalog(&format!(
        "[tables.t]\nurl = [{}, {}, {}, '{plain}']",
        shard(2022),
        shard(2023),
        shard(2024)
    ));
    let outcome = project.query("select count(*) from t where year > 2023");
    assert!(outcome.rows() == ["2"] && !outcome.requests().concat().contains("2023.csv"), "{outcome:?}");
    assert_eq!(project.query("select count(*) from t").rows(), ["4"]);
}
