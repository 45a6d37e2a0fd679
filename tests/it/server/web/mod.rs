//! The HTTP door with curl, the Flight SQL door with ADBC, and the console in Chromium.

mod api;
mod clients;
mod results;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::daemon::{Daemon, program};
use crate::harness::served::PASSWORD;
use crate::harness::{DeadEnd, FileServer, Project, Proxy, Served, postgres, wait_until};

/// Fails after several megabytes of rows in any format.
const FAILS_LATE: &str = "select n, 1 / (400000 - n) as zero from generate_series(1, 500000) t(n)";
/// Far more than any buffer holds.
const ENDLESS: &str = "select n from generate_series(1, 100000000000) t(n)";

/// A server. Its table `stalls` sends half of its ids and is then given up, `silent` sends nothing, and `dead` refuses.
/// The user `ana` may read `people` and the view `staff`, but not the table `salaries` below it.
struct Stage {
    served: Served,
    project: Project,
    /// The folder of the certificates, if there is TLS.
    certificates: Option<Daemon>,
    _sources: (FileServer, [Proxy; 2], DeadEnd),
}

impl Stage {
    fn new() -> Self {
        Self::with(&[], None)
    }

    fn secure() -> Self {
        let folder = Daemon::as_caller("certificates");
        postgres::certify(&folder);
        let [certificate, key] = ["server.crt", "server.key"].map(|name| folder.path(name).display().to_string());
        Self::with(&["--tls-cert", &certificate, "--tls-key", &key], Some(folder))
    }

    fn with(arguments: &[&str], certificates: Option<Daemon>) -> Self {
        let (files, dead) = (FileServer::start(), DeadEnd::reserve());
        files.put("ids.csv", "id\n".to_owned() + &(0..100_000).map(|id| format!("{id}\n")).collect::<String>());
        files.put("few.csv", "id\n1\n");
        let [stalls, silent] = [(); 2].map(|()| Proxy::to(files.address()));
        stalls.hang_after(300_000);
        silent.hang_after(0);
        let project = Project::with_catalog(&format!(
            "tables.people.url = 'people.csv'
             tables.salaries.url = 'salaries.parquet'
             tables.stalls.url = '{}'
             tables.silent.url = '{}'
             tables.kept = {{ url = '{}', max_age = '1h', refresh = '1h' }}
             tables.dead.url = 'http://app:canary7@{}/ids.csv?key=canary7'
             views.staff = 'select id, note from salaries where id < 3'",
            stalls.url("ids.csv"),
            silent.url("ids.csv"),
            files.url("few.csv"),
            dead.address
        ));
        project.write("people.csv", "id,<b>name</b>\n1,Zoë\n2,<img src=x onerror=alert(1)>\n3,\n");
        let note = "case when n < 3 then 'a note that is open to all' else 'a secret of row ' || n end";
        project.table("salaries.parquet", &format!("select n as id, {note} as note from generate_series(1, 9) t(n)"));
        project.write("late.rules", "rule late when timeout(stalls, 2s) then give_up(stalls)");
        project.user("ana", "añejo", &["--read", "people", "--read", "staff"]);
        let served = Served::start(&project, &[&["--rules", "late.rules"], arguments].concat());
        Self { served, project, certificates, _sources: (files, [stalls, silent], dead) }
    }

    fn url(&self, [plain, secure]: [&str; 2], door: SocketAddr) -> String {
        format!("{}://localhost:{}", if self.certificates.is_some() { secure } else { plain }, door.port())
    }

    /// As the first user, unless `arguments` name another.
    fn curl(&self, path: &str, arguments: &[&str]) -> Reply {
        let folder = tempfile::tempdir().unwrap();
        let headers = folder.path().join("headers");
        let mut curl = Command::new(program("curl"));
        curl.args(["--disable", "--silent", "--noproxy", "*", "--max-time", "120", "--dump-header"]).arg(&headers);
        self.certificates.iter().for_each(|folder| _ = curl.arg("--cacert").arg(folder.path("root.crt")));
        curl.args(["--user", &format!("tukwila:{PASSWORD}")]).args(arguments);
        let output = curl.arg(self.url(["http", "https"], self.served.http) + path).output().unwrap();
        let headers = std::fs::read_to_string(headers).unwrap_or_default();
        let status = headers.lines().rfind(|line| line.starts_with("HTTP/")).map_or("0", |line| &line[9..12]);
        Reply { status: status.parse().unwrap(), is_whole: output.status.success(), body: output.stdout, headers }
    }

    fn post(&self, body: Value, arguments: &[&str]) -> Reply {
        self.curl("/v1/query", &[&["--data-raw", &body.to_string()], arguments].concat())
    }

    fn query(&self, sql: &str, format: &str) -> Reply {
        self.post(json!({ "sql": sql, "format": format }), &[])
    }

    /// Waits until the first user has a query with this text in this state.
    fn wait_for(&self, sql: &str, state: &str) -> Value {
        let find = || {
            let all = self.curl("/v1/queries", &[]).json();
            all.as_array().unwrap().iter().find(|query| query["sql"] == sql && query["state"] == state).cloned()
        };
        let mut found = None;
        wait_until(&format!("`{sql}` is {state}"), || {
            found = find();
            found.is_some()
        });
        found.unwrap()
    }
}

struct Reply {
    status: u16,
    /// Whether curl saw the proper end of the body.
    is_whole: bool,
    /// And after them any trailers.
    headers: String,
    body: Vec<u8>,
}

impl Reply {
    fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    fn json(&self) -> Value {
        assert!(self.status == 200 && self.is_whole, "{}{}", self.headers, self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    fn error(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice::<Value>(&self.body).unwrap()["error"].take()
    }

    #[track_caller]
    fn refuses(&self, status: u16, words: &str) {
        assert!(self.error(status)["message"].as_str().unwrap().contains(words), "{}", self.text());
    }
}
