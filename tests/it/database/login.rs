//! Passwords, TLS, and what an error may say of them.

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

use super::project;
use crate::harness::postgres::{PASSWORD, Server, certify};
use crate::harness::{Database, DeadEnd, MariaDb, Outcome, PgBouncer, daemon::Daemon, wait_until};

const TABLE: &str = "create table t (n int); insert into t values (7)";

fn read(url: &str) -> Outcome {
    project(url, "").query("select n from db.t")
}

/// The certificate of an authority that has signed nothing that a server here shows.
fn stranger() -> Daemon {
    let stranger = Daemon::new("stranger");
    certify(&stranger);
    stranger
}

#[test]
fn postgres_takes_each_kind_of_password() {
    let database = Database::with(TABLE);
    for user in ["scram", "md5", "cleartext"] {
        assert_eq!(read(&database.url_as(user, PASSWORD)).rows(), ["7"]);
    }
}

#[test]
fn a_wrong_password_is_not_tried_again_or_shown() {
    for url in [Database::with(TABLE).url_as("scram", "canary8"), MariaDb::with(TABLE).url_as("app", "canary8")] {
        let outcome = read(&url);
        assert!(outcome.error().contains("password"), "{}", outcome.stderr);
        assert!(!outcome.fired().contains(&"retry"));
        assert!(!format!("{outcome:?}").contains("canary"));
    }
}

#[test]
fn a_password_is_in_no_error_or_plan() {
    let dead = DeadEnd::reserve();
    for scheme in ["postgres", "mysql"] {
        let outcome = read(&format!("{scheme}://app:{PASSWORD}@{}/sales", dead.address));
        assert!(outcome.error().contains("refused"), "{}", outcome.stderr);
        assert!(!format!("{outcome:?}").contains(PASSWORD));
    }
    let plan = project(&Database::with(TABLE).url_as("scram", PASSWORD), "").query("explain select n from db.t");
    assert!(plan.text().contains("SELECT") && !format!("{plan:?}").contains(PASSWORD));
}

#[test]
fn variables_stand_in_for_the_url() {
    let database = Database::with("create view t as select current_setting('application_name') as name");
    let project = project("postgres://", "")
        .env("PGHOST", "localhost")
        .env("PGPORT", &database.address().port().to_string())
        .env("PGDATABASE", &database.name)
        .env("PGUSER", "scram")
        .env("PGPASSWORD", PASSWORD);
    assert_eq!(project.query("select name from db.t").rows(), ["tukwila"]);
    assert_eq!(project.env("PGAPPNAME", "report").query("select name from db.t").rows(), ["report"]);
}

#[test]
fn a_unix_socket_is_named_by_its_folder() {
    let database = Database::with(TABLE);
    let pooler = PgBouncer::before(&database, 1);
    let place = format!("host={}&port={}&user=postgres", pooler.socket_folder(), pooler.address.port());
    assert_eq!(read(&format!("postgres:///{}?{place}", database.name)).rows(), ["7"]);
}

#[test]
fn sslmode_means_what_it_does_in_libpq() {
    let (database, stranger) = (Database::with(TABLE), stranger());
    let (named, root) = (database.url_as("tls", PASSWORD), Server::root_certificate(&database.server));
    let (root, other) =
        (format!("sslrootcert={}", root.display()), format!("sslrootcert={}", stranger.path("root.crt").display()));
    let numbered = named.replace("localhost", "127.0.0.1");
    for url in [
        named.clone(),
        format!("{named}?sslmode=allow"),
        format!("{named}?sslmode=require"),
        format!("{numbered}?sslmode=verify-ca&{root}"),
        format!("{named}?sslmode=verify-full&{root}"),
    ] {
        assert_eq!(read(&url).rows(), ["7"], "{url}");
    }
    for (url, cause) in [
        (format!("{named}?sslmode=disable"), "no encryption"),
        (format!("{named}?sslmode=verify-full"), "sslrootcert"),
        (format!("{named}?sslmode=require&{other}"), "certificate"),
        (format!("{named}?sslrootcert=system"), "certificate"),
        (format!("{numbered}?sslmode=verify-full&{root}"), "not valid for name"),
    ] {
        assert!(read(&url).error().contains(cause), "{url}");
    }

    let pooler = PgBouncer::before(&database, 1);
    let without_tls = |mode| read(&database.url_at(pooler.address).replace("disable", mode));
    assert_eq!(without_tls("prefer").rows(), ["7"]);
    assert!(without_tls("require").error().contains("does not offer TLS"));
}

#[test]
fn a_self_signed_certificate_is_its_own_root() {
    let database = Server::start().database(TABLE);
    let (mut own, key) = (CertificateParams::new(["localhost".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let daemon = &database.server.daemon;
    daemon.write("server.crt", &own.self_signed(&key).unwrap().pem());
    daemon.write("server.key", &key.serialize_pem());
    database.execute("select pg_reload_conf()");
    let trusting = |root| {
        read(&format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            database.url_as("tls", PASSWORD),
            daemon.path(root).display()
        ))
    };
    wait_until("the server shows it", || trusting("server.crt").status == 0);
    assert!(trusting("root.crt").error().contains("certificate"));
}

#[test]
fn mariadb_is_reached_over_tls() {
    let (database, stranger) = (MariaDb::with(TABLE), stranger());
    let (named, root) = (database.url_as("tls", PASSWORD), format!("ssl-ca={}", database.root_certificate().display()));
    for url in [named.clone(), format!("{named}?ssl-mode=REQUIRED"), format!("{named}?ssl-mode=VERIFY_IDENTITY&{root}")]
    {
        assert_eq!(read(&url).rows(), ["7"], "{url}");
    }
    for (url, cause) in [
        (format!("{named}?ssl-mode=DISABLED"), "Access denied"),
        (format!("{named}?ssl-ca={}", stranger.path("root.crt").display()), "certificate"),
        (format!("{}?ssl-mode=VERIFY_IDENTITY&{root}", named.replace("localhost", "127.0.0.1")), "not valid for name"),
    ] {
        assert!(read(&url).error().contains(cause), "{url}");
    }
}

#[test]
fn a_password_file_is_used_only_if_it_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let database = Database::with(TABLE);
    let project = project(&database.url_as("scram", ""), "");
    project
        .write(".pgpass", format!("localhost:*:other:scram:wrong\nlocalhost:*:{}:scram:{PASSWORD}\n", database.name));
    let read_with = |mode| {
        std::fs::set_permissions(project.path(".pgpass"), PermissionsExt::from_mode(mode)).unwrap();
        project.query("select n from db.t")
    };
    assert_eq!(read_with(0o600).rows(), ["7"]);
    assert!(read_with(0o644).error().contains("only you can read"));
}
