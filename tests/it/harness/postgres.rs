//! A real PostgreSQL: one server for the test process, and a fresh database for each test.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::daemon::{Daemon, program, stdout};

/// Of the users `scram`, `md5` and `cleartext`, which log in as their names say, and of `tls`, which must use TLS.
/// The user `postgres` needs none.
pub const PASSWORD: &str = "canary7";

const ACCESS: &str = "
    host all postgres 127.0.0.1/32 trust
    host replication postgres 127.0.0.1/32 trust
    host all scram 127.0.0.1/32 scram-sha-256
    host all md5 127.0.0.1/32 md5
    host all cleartext 127.0.0.1/32 password
    hostssl all tls 127.0.0.1/32 scram-sha-256";

const SETTINGS: &str = "
    listen_addresses = '127.0.0.1'
    unix_socket_directories = ''
    max_connections = 300
    shared_buffers = 32MB
    fsync = off
    autovacuum = off
    jit = off
    timezone = 'UTC'
    ssl = on
    ssl_cert_file = '../server.crt'
    ssl_key_file = '../server.key'";

static SHARED: LazyLock<Arc<Server>> = LazyLock::new(Server::start);

pub struct Database {
    pub server: Arc<Server>,
    pub name: String,
}

impl Database {
    /// A new database on the shared server, set up by `sql`.
    #[track_caller]
    pub fn with(sql: &str) -> Self {
        SHARED.database(sql)
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.server.daemon.port).into()
    }

    /// For the user `postgres`, without TLS.
    pub fn url(&self) -> String {
        self.url_at(self.address())
    }

    /// As `url`, through a proxy or a pooler.
    pub fn url_at(&self, address: SocketAddr) -> String {
        format!("postgres://postgres@{address}/{}?sslmode=disable", self.name)
    }

    /// With no parameters, and the host `localhost`, which is the one name on the server's certificate.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("postgres://{user}:{password}@localhost:{}/{}", self.address().port(), self.name)
    }

    /// Runs statements in psql and returns what they print, unaligned and without headers.
    #[track_caller]
    pub fn execute(&self, sql: &str) -> String {
        stdout(&mut self.psql(), sql).trim_end_matches('\n').to_owned()
    }

    /// PostgreSQL's own answer to a query, as lines of CSV without a header.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        stdout(&mut self.psql(), &format!("copy ({query}) to stdout csv")).lines().map(String::from).collect()
    }

    /// How many statements that contain `text` other clients are running here now.
    pub fn running(&self, text: &str) -> usize {
        let count = self.execute(&format!(
            "select count(*) from pg_stat_activity where datname = current_database() and state = 'active' \
             and pid <> pg_backend_pid() and strpos(query, $text${text}$text$) > 0"
        ));
        count.parse().unwrap()
    }

    pub fn psql(&self) -> Command {
        let mut psql = Command::new(binary("psql"));
        psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", &self.url()]).env("PGCLIENTENCODING", "UTF8");
        psql
    }
}

pub struct Server {
    pub daemon: Daemon,
    databases: AtomicUsize,
}

impl Server {
    /// A server of its own, for a test that stops it or needs a second one.
    pub fn start() -> Arc<Self> {
        let daemon = Daemon::new("postgres");
        let options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        stdout(daemon.command(&binary("initdb")).args(options), "");
        daemon.write("data/pg_hba.conf", ACCESS);
        daemon.write("data/postgresql.conf", SETTINGS);
        certify(&daemon);
        let server = Self::launch(daemon);
        let user = |name| format!("create user \"{name}\" superuser password '{PASSWORD}';");
        let users = ["scram", "cleartext", "tls"].map(user).concat();
        server.connect("postgres").execute(&format!("{users} set password_encryption = md5; {}", user("md5")));
        server
    }

    /// Starts a server on the folder `data` of `daemon`.
    pub fn launch(daemon: Daemon) -> Arc<Self> {
        let port = daemon.port.to_string();
        let mut probe = Command::new(binary("pg_isready"));
        probe.args(["-q", "-h", "127.0.0.1", "-U", "postgres", "-p", &port]);
        daemon.start(&binary("postgres"), &["-D", "data", "-p", &port], "QUIT", || probe.status().unwrap().success());
        Arc::new(Self { daemon, databases: AtomicUsize::new(0) })
    }

    /// A new database, set up by `sql`.
    #[track_caller]
    pub fn database(self: &Arc<Self>, sql: &str) -> Database {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.connect("postgres").execute(&format!("create database {name} template template0;\n\\c {name}\n{sql}"));
        self.connect(&name)
    }

    pub fn connect(self: &Arc<Self>, database: &str) -> Database {
        Database { server: self.clone(), name: database.to_owned() }
    }

    /// The certificate of the authority that signed the server's, for `sslrootcert`.
    pub fn root_certificate(&self) -> PathBuf {
        self.daemon.path("root.crt")
    }
}

/// A program of the installation that `initdb` belongs to.
pub fn binary(name: &str) -> PathBuf {
    program("initdb").canonicalize().unwrap().with_file_name(name)
}

/// Writes `server.crt` and `server.key` for `localhost`, and `root.crt` of a new authority that signed them.
pub fn certify(daemon: &Daemon) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    daemon.write("root.crt", &authority.pem());
    daemon.write("server.crt", &certificate.pem());
    daemon.write("server.key", &key.serialize_pem());
}
