//! A real MariaDB: one server for the test process, and a fresh database for each test.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::daemon::{Daemon, program, stdout};
use super::postgres::{PASSWORD, certify};

static SERVER: LazyLock<Daemon> = LazyLock::new(start);
static DATABASES: AtomicUsize = AtomicUsize::new(0);

/// The user `root` needs no password. `app` has [`PASSWORD`], and so has `tls`, which must use TLS.
pub struct MariaDb {
    pub name: String,
}

impl MariaDb {
    /// A new database, set up by `sql`.
    #[track_caller]
    pub fn with(sql: &str) -> Self {
        let name = format!("test{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        stdout(&mut client(&SERVER), &format!("create database {name}; use {name}; {sql}"));
        Self { name }
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], SERVER.port).into()
    }

    /// For `root`, without TLS.
    pub fn url(&self) -> String {
        self.url_at(self.address())
    }

    /// As `url`, through a proxy.
    pub fn url_at(&self, address: SocketAddr) -> String {
        format!("mysql://root@{address}/{}?ssl-mode=DISABLED", self.name)
    }

    /// With no parameters, and the host `localhost`, which is the one name on the server's certificate.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("mysql://{user}:{password}@localhost:{}/{}", SERVER.port, self.name)
    }

    /// Runs statements and returns what they print, without headers.
    #[track_caller]
    pub fn execute(&self, sql: &str) -> String {
        stdout(client(&SERVER).arg(&self.name), sql).trim_end_matches('\n').to_owned()
    }

    pub fn root_certificate(&self) -> PathBuf {
        SERVER.path("root.crt")
    }
}

fn start() -> Daemon {
    let daemon = Daemon::new("mariadb");
    certify(&daemon);
    let path = |name| daemon.path(name).display().to_string();
    let settings = format!(
        "[mariadbd]\ndatadir={}\nsocket={}\ntmpdir={}\nport={}\nbind-address=127.0.0.1\nskip-name-resolve\n\
         character-set-server=utf8mb4\ndefault-time-zone=+09:00\ninnodb-log-file-size=8M\n\
         innodb-flush-log-at-trx-commit=0\nssl-cert={}\nssl-key={}\n",
        path("data"),
        path("socket"),
        path(""),
        daemon.port,
        path("server.crt"),
        path("server.key"),
    );
    daemon.write("my.cnf", &settings);
    let defaults = format!("--defaults-file={}", path("my.cnf"));
    let options = [&defaults, "--auth-root-authentication-method=normal", "--skip-test-db"];
    stdout(daemon.command(&program("mariadb-install-db")).args(options), "");
    let answers = || client(&daemon).args(["-e", "select 1"]).output().unwrap().status.success();
    daemon.start(&program("mariadbd"), &[&defaults], "KILL", answers);
    let users = format!(
        "grant all on *.* to app identified by '{PASSWORD}'; grant all on *.* to tls identified by '{PASSWORD}' require ssl"
    );
    stdout(&mut client(&daemon), &users);
    daemon
}

fn client(daemon: &Daemon) -> Command {
    let mut client = Command::new(program("mariadb"));
    client.args(["--no-defaults", "-NB", "-uroot", "--default-character-set=utf8mb4", "-S"]).arg(daemon.path("socket"));
    client
}
