//! Files behind HTTP servers that fall short, change, stall or die, and their mirrors.

use std::io::{Read, Write};
use std::sync::LazyLock;
use std::time::Duration;

use tokio_rustls::{TlsAcceptor, rustls};

use crate::files::gzip;
use crate::harness::{DeadEnd, FileServer, Outcome, Project, Proxy, RUNTIME, block_on, data};

const ROWS: usize = 40_000;
const TOTALS: &str = "select count(*), sum(id), min(version), max(version), max(length(pad)) from t";

/// One table in two formats and two versions, which have the same length and differ in every row.
struct File {
    name: &'static str,
    old: Vec<u8>,
    new: Vec<u8>,
}

static FILES: LazyLock<[File; 2]> = LazyLock::new(|| {
    let rows = |version| {
        data::batch(&format!(
            "select value as id, {version} as version, md5(value::text) as pad from generate_series(1, {ROWS})"
        ))
    };
    let (old, new) = (rows(1), rows(2));
    [
        File { name: "t.csv", old: data::csv(&old), new: data::csv(&new) },
        File { name: "t.parquet", old: data::parquet(&old, 4000), new: data::parquet(&new, 4000) },
    ]
});

fn totals(version: usize) -> [String; 1] {
    [format!("{ROWS},{},{version},{version},32", ROWS * (ROWS + 1) / 2)]
}

fn serve(name: &str, bytes: &[u8]) -> FileServer {
    let server = FileServer::start();
    server.put(name, bytes.to_vec());
    server
}

fn table(url: &str, more: &str) -> Project {
    Project::with_catalog(&format!("[tables.t]\nurl = '{url}'\n{more}"))
}

fn mirrored(url: &str, mirror: &str) -> Outcome {
    table(url, &format!("mirrors = ['{mirror}']")).query(TOTALS)
}

fn sent(server: &FileServer) -> usize {
    server.requests().iter().map(|request| request.bytes).sum()
}

#[test]
fn only_a_plain_get_is_needed_and_the_query_string_is_sent_unchanged() {
    for (file, quirk) in FILES.iter().flat_map(|file| (0..6).map(move |quirk| (file, quirk))) {
        let server = serve(file.name, &file.old);
        match quirk {
            0 => server.quirks().refuse_head = true,
            1 => server.quirks().ignore_range = true,
            2 => server.quirks().no_etag = true,
            3 => server.quirks().etag = Some("W/\"1\"".into()),
            4 => server.quirks().chunked = true,
            _ => {
                server.put(file.name, gzip(&file.old));
                server.quirks().headers.push(("content-encoding", "gzip".into()));
            }
        }
        let outcome = table(&format!("{}?sig=a%2Fb", server.url(file.name)), "").query(TOTALS);
        assert_eq!(outcome.rows(), totals(1), "{} with quirk {quirk}", file.name);
        assert!(server.requests().iter().all(|request| request.uri.query() == Some("sig=a%2Fb")));
    }
}

#[test]
fn one_request_serves_the_schema_and_every_scan_of_a_text_or_small_file() {
    let small = data::file("t.parquet", "select 1 as id");
    for (name, bytes) in [("t.csv", &FILES[0].old), ("t.parquet", &small)] {
        let server = serve(name, bytes);
        let outcome = table(&server.url(name), "").query("select min(a.id) from t a join t b on a.id = b.id");
        assert_eq!(outcome.rows(), ["1"]);
        assert_eq!(server.requests().len(), 1, "{name}");
    }
}

#[test]
fn parquet_fetches_only_the_columns_and_row_groups_that_count() {
    let parquet = &FILES[1];
    for sql in [
        "select max(pad) = '' from t where id between 5000 and 5100",
        "select max(pad) = '' from t join (values (17), (19000)) k(id) using (id)",
        "select sum(version) = 0 from t",
        "select pad = '' from t limit 1",
    ] {
        let server = serve(parquet.name, &parquet.old);
        // A faster link would have fetched everything while the scan waits for its keys.
        let proxy = Proxy::to(server.address());
        proxy.bandwidth(500_000);
        assert_eq!(table(&proxy.url(parquet.name), "").query(sql).rows(), ["false"]);
        assert!(sent(&server) < parquet.old.len() / 2, "{sql}: {} bytes", sent(&server));
    }
}

#[test]
fn two_scans_share_their_ranges() {
    let (parquet, sql) = (&FILES[1], "select count(*) from t a join t b on a.pad = b.pad and a.id >= b.id");
    let server = serve(parquet.name, &parquet.old);
    assert_eq!(table(&server.url(parquet.name), "").query(sql).rows(), [ROWS.to_string()]);
    assert!(sent(&server) < parquet.old.len() * 5 / 4, "{} bytes", sent(&server));
}

#[test]
fn connections_to_a_far_host_are_opened_ahead_without_a_request() {
    let server = serve("t.parquet", &data::file("t.parquet", "select 1 as id"));
    let proxy = Proxy::to(server.address());
    proxy.delay(Duration::from_millis(300));
    assert_eq!(table(&proxy.url("t.parquet"), "concurrency = 8").query("select id from t").rows(), ["1"]);
    assert_eq!(server.requests().len(), 1);
    assert!((2..=8).contains(&proxy.connections()), "{}", proxy.connections());
}

#[test]
fn a_cut_is_resumed_whatever_the_server_can_do() {
    for (file, quirk) in FILES.iter().flat_map(|file| (0..3).map(move |quirk| (file, quirk))) {
        let server = serve(file.name, &file.old);
        server.quirks().ignore_range = quirk == 1;
        server.quirks().no_etag = quirk == 2;
        let proxy = Proxy::to(server.address());
        proxy.cut_after(file.old.len() * 3 / 5);
        assert_eq!(table(&proxy.url(file.name), "").query(TOTALS).rows(), totals(1), "{} {quirk}", file.name);
        assert_eq!(proxy.faults(), 1);
        let resumed =
            |request: &crate::harness::http::Request| request.status == 206 && request.header("if-range").is_some();
        assert_eq!(server.requests().iter().any(resumed), quirk == 0);
    }
}

#[test]
fn a_server_that_dies_is_an_error_and_never_fewer_rows() {
    let server = serve("t.csv", &FILES[0].old);
    let proxy = Proxy::to(server.address());
    proxy.die_after(FILES[0].old.len() / 2);
    assert!(table(&proxy.url("t.csv"), "").query(TOTALS).error().contains("t.csv"));
}

#[test]
fn a_body_whose_end_cannot_be_told_from_a_cut_is_refused() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/t.csv", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        assert!(client.read(&mut [0; 4096]).unwrap() > 0);
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\nid\n1\n").unwrap();
    });
    assert!(table(&url, "").query("select * from t").error().contains("Content-Length"));
    server.join().unwrap();
}

#[test]
fn a_file_that_changes_between_requests_gives_one_version() {
    for (file, no_etag) in FILES.iter().flat_map(|file| [(file, false), (file, true)]) {
        let server = serve(file.name, &file.old);
        server.quirks().no_etag = no_etag;
        server.quirks().change_after = Some((1, file.name.into(), file.new.clone().into()));
        let proxy = Proxy::to(server.address());
        proxy.cut_after(file.old.len() / 2);
        assert_eq!(table(&proxy.url(file.name), "").query(TOTALS).rows(), totals(2), "{}", file.name);
    }
}

#[test]
fn retry_after_is_honoured() {
    let server = serve("t.csv", b"id\n1\n");
    server.quirks().next_replies.push_back((429, vec![("retry-after", "2".into())]));
    assert_eq!(table(&server.url("t.csv"), "").query("select id from t").rows(), ["1"]);
    let [refused, retried] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert!(retried.at - refused.at >= Duration::from_secs(2));
}

#[test]
fn equal_mirrors_share_the_work() {
    let file = &FILES[0];
    let servers = [(); 2].map(|()| serve(file.name, &file.old));
    let proxies = servers.each_ref().map(|server| Proxy::to(server.address()));
    for proxy in &proxies {
        proxy.bandwidth(1 << 20).delay(Duration::from_millis(20));
    }
    assert_eq!(mirrored(&proxies[0].url(file.name), &proxies[1].url(file.name)).rows(), totals(1));
    assert!(servers.iter().all(|server| sent(server) > file.old.len() / 10));
}

#[test]
fn a_mirror_takes_over_from_one_that_dies_or_hangs_whatever_its_etag() {
    let case = |file: &File, etag: usize, hang: bool| {
        let servers = [(); 2].map(|()| serve(file.name, &file.old));
        servers[1].quirks().etag = (etag == 1).then(|| "\"another\"".into());
        servers.iter().for_each(|server| server.quirks().no_etag = etag == 2);
        let (proxy, after) = (Proxy::to(servers[0].address()), 200_000);
        _ = if hang { proxy.hang_after(after) } else { proxy.die_after(after) };
        let outcome = mirrored(&proxy.url(file.name), &servers[1].url(file.name));
        assert_eq!(outcome.rows(), totals(1), "{}, etag {etag}, hang {hang}", file.name);
    };
    std::thread::scope(|scope| {
        for (file, n) in FILES.iter().flat_map(|file| (0..6).map(move |n| (file, n))) {
            scope.spawn(move || case(file, n / 2, n % 2 == 1));
        }
    });
}

#[test]
fn a_stale_mirror_of_the_same_length_is_never_mixed_in() {
    for (file, no_etag) in FILES.iter().flat_map(|file| [(file, false), (file, true)]) {
        assert_eq!(file.old.len(), file.new.len());
        let servers = [serve(file.name, &file.new), serve(file.name, &file.old)];
        servers.iter().for_each(|server| server.quirks().no_etag = no_etag);
        let proxy = Proxy::to(servers[0].address());
        proxy.die_after(file.old.len() / 2);
        // No row has left, so the query starts again on the one copy that is up.
        assert_eq!(mirrored(&proxy.url(file.name), &servers[1].url(file.name)).rows(), totals(1), "{}", file.name);
    }
}

#[test]
fn a_mirror_stands_in_for_a_missing_local_file() {
    for file in FILES.iter() {
        let server = serve(file.name, &file.old);
        assert_eq!(mirrored(file.name, &server.url(file.name)).rows(), totals(1));
    }
}

#[test]
fn a_thousand_shards_are_all_read_or_stop_at_a_limit() {
    let parquet = data::file("t.parquet", "select 1 as n");
    for (format, bytes) in [("csv", &b"n\n1\n"[..]), ("parquet", &parquet)] {
        let server = FileServer::start();
        let urls: Vec<_> = (0..1000).map(|n| server.put(&format!("{n}.{format}"), bytes.to_vec())).collect();
        let project = Project::with_catalog(&format!("[tables.t]\nurl = {urls:?}\nconcurrency = 16"));
        assert_eq!(project.query("select n from t limit 3").rows(), ["1"; 3]);
        let limited = server.requests().len();
        assert!(limited < 150, "{format}: {limited} requests");
        assert_eq!(project.query("select sum(n) from t").rows(), ["1000"]);
    }
}

#[test]
fn one_turn_at_a_host_is_enough_for_a_join() {
    let server = FileServer::start();
    let tables = FILES.iter().zip(["a", "b"]).map(|(file, name)| {
        format!("[tables.{name}]\nurl = '{}'\nconcurrency = 1\n", server.put(file.name, file.old.clone()))
    });
    let outcome = Project::with_catalog(&tables.collect::<String>()).query("select count(*) from a join b using (pad)");
    assert_eq!(outcome.rows(), [ROWS.to_string()]);
}

#[test]
fn no_message_plan_or_trace_shows_a_secret_of_a_url() {
    let (server, dead) = (serve("t.csv", b"id\n1\n"), DeadEnd::reserve());
    for (address, name, sql) in [
        (dead.address, "t.csv", "select * from t"),
        (server.address(), "gone.csv", "select * from t"),
        (server.address(), "t.csv", "explain select * from t union all select * from t"),
    ] {
        let outcome = table(&format!("http://user:canary7@{address}/{name}?token=canary7"), "").query(sql);
        let shown = format!("{}{}{:?}", outcome.stdout, outcome.stderr, outcome.trace);
        assert!(shown.contains(name) && !shown.contains("canary7"), "{shown}");
    }
}

#[test]
fn credentials_follow_neither_a_redirect_to_another_origin_nor_a_mirror() {
    for status in [302, 404] {
        let (first, second) = (FileServer::start(), serve("t.csv", b"id\n1\n"));
        first.quirks().next_replies.extend(vec![(status, vec![("location", second.url("t.csv"))]); 4]);
        let url = format!("http://user:canary7@{}/t.csv?token=canary7", first.address());
        let mirror = if status == 404 { format!("mirrors = ['{}']", second.url("t.csv")) } else { String::new() };
        let project = table(&url, &format!("headers = {{ x-token = 'canary7' }}\n{mirror}"));
        assert_eq!(project.query("select id from t").rows(), ["1"]);
        let own = &first.requests()[0];
        assert!(own.header("x-token") == Some("canary7") && own.header("authorization").is_some());
        let seen = format!("{:?}", second.requests());
        assert!(!seen.contains("canary7") && !seen.contains("authorization"), "{seen}");
    }
}

#[test]
fn the_page_index_narrows_a_large_row_group() {
    let rows =
        data::batch("select value as id, md5(value::text) as pad, [value] as list from generate_series(1, 300000)");
    let bytes = data::parquet(&rows, 300_000);
    let server = serve("t.parquet", &bytes);
    let sql = "select count(pad), sum(list[1]) from t where id between 150001 and 150010 or id = 299999";
    assert_eq!(table(&server.url("t.parquet"), "").query(sql).rows(), ["11,1800054"]);
    assert!(sent(&server) < bytes.len() / 2, "{} of {} bytes", sent(&server), bytes.len());
    // On this machine the same row group is shared out among the partitions.
    let project = Project::new();
    let outcome = project.write("t.parquet", bytes).query("select count(pad), sum(list[1] - id) from 't.parquet'");
    assert_eq!(outcome.rows(), ["300000,0"]);
}

#[test]
fn https_needs_a_certificate_that_is_trusted() {
    let server = serve("t.csv", b"id\n1\n");
    let (made, plain) = (rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap(), server.address());
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the clients use ring, which lacks post-quantum algorithms")]
    let builder = rustls::ServerConfig::builder();
    let config = builder.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}/t.csv", listener.local_addr().unwrap());
    let relay = RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let Ok(mut client) = acceptor.accept(client).await else { continue };
            let mut server = tokio::net::TcpStream::connect(plain).await.unwrap();
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok();
        }
    });
    let project = table(&url, "");
    assert!(project.query("select id from t").error().contains("certificate"));
    let trusted = project.write("root.pem", made.cert.pem()).path("root.pem");
    assert_eq!(project.env("SSL_CERT_FILE", trusted.to_str().unwrap()).query("select id from t").rows(), ["1"]);
    relay.abort();
}

#[test]
fn bloom_filters_rule_out_row_groups() {
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::file::properties::WriterProperties;
    let rows = data::batch("select value * 7919 % 40009 as n, md5(value::text) as s from generate_series(1, 40000)");
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(5000)).set_bloom_filter_enabled(true);
    let mut writer = ArrowWriter::try_new(vec![], rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    let (server, file) = (FileServer::start(), writer.into_inner().unwrap());
    let length = file.len();
    server.put("t.parquet", file);
    for query in ["t where n in (7919, 15838)", "t where s in (md5('1'), md5('2'))", "t join 'keys.csv' using (n)"] {
        let proxy = Proxy::to(server.address());
        let project = Project::with_catalog(&format!("[tables.t]\nurl = '{}'", proxy.url("t.parquet")));
        project.write("keys.csv", "n\n7919\n15838\n");
        assert_eq!(project.query(&format!("select sum(n), count(s) from {query}")).rows(), ["23757,2"]);
        // While a join waits for its keys, an idle link may fetch anything.
        assert!(query.contains("join") || proxy.bytes() < length / 2, "{query}: {} of {length}", proxy.bytes());
    }
}
