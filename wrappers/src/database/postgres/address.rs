//! Where a PostgreSQL server is and how to log in: from the URL, then the `PG*` variables, as libpq reads them.

use std::time::Duration;

use url::Url;

use super::pgpass;
use super::tls::Tls;
use crate::Secret;
use crate::database::url::Parameters;

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// Where Debian's and Red Hat's servers have their sockets.
const SOCKETS: &str = "/var/run/postgresql";

#[derive(Debug)]
pub struct Address {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: Secret,
    pub password: Option<Secret>,
    /// The other parameters of the startup message.
    pub startup: Vec<(&'static str, String)>,
    pub connect_timeout: Option<Duration>,
    pub tls: Tls,
}

impl Address {
    pub fn new(url: &Url, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let given = Parameters::new(url, &PARAMETERS.map(|(name, _)| name))?;
        let get = |name: &str| {
            let stand_in = || variable(PARAMETERS.iter().find(|(known, _)| *known == name)?.1);
            given.get(name).or_else(stand_in).filter(|value| !value.is_empty())
        };
        let number = |name| {
            get(name).map(|text| text.parse::<u16>()).transpose().map_err(|_| format!("{name} must be a number"))
        };

        let user = get("user").or_else(|| variable("USER")).ok_or("the URL names no user, and PGUSER is not set")?;
        let startup = [
            ("database", get("dbname")),
            ("options", get("options")),
            ("application_name", get("application_name").or(Some("tukwila".into()))),
            ("client_encoding", Some("UTF8".into())),
        ];
        let (host, port) = (get("host").unwrap_or_else(|| SOCKETS.into()), number("port")?.unwrap_or(5432));
        let from_file = || {
            let file = get("passfile").or_else(|| Some(format!("{}/.pgpass", variable("HOME")?)))?;
            let (host, database) = (if host == SOCKETS { "localhost" } else { &host }, get("dbname"));
            pgpass::password(file.as_ref(), [host, &port.to_string(), database.as_ref().unwrap_or(&user), &user])
        };
        Ok(Self {
            password: get("password").or_else(from_file).map(Secret::new),
            host,
            port,
            user: Secret::new(user),
            startup: startup.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            connect_timeout: number("connect_timeout")?.filter(|s| *s > 0).map(|s| Duration::from_secs(s.into())),
            tls: Tls::new(get, variable("HOME"))?,
        })
    }

    pub fn is_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn address(url: &str) -> Result<Address, String> {
        let variables = HashMap::from([("PGHOST", "db"), ("PGPORT", "6432"), ("PGUSER", "app"), ("PGPASSWORD", "env")]);
        Address::new(&Url::parse(url).unwrap(), |name| variables.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn variables_fill_what_the_url_leaves_out() {
        for (url, expected) in [
            ("postgres:///sales", ("db", 6432, "app", "env")),
            ("postgres://me:a%40b@[::1]:1/sales", ("::1", 1, "me", "a@b")),
            ("postgres://%2Ftmp/sales?password=a+b", ("/tmp", 6432, "app", "a+b")),
        ] {
            let Address { host, port, user, password, .. } = address(url).unwrap();
            assert_eq!((host.as_str(), port, user.expose(), password.unwrap().expose()), expected);
        }
    }

    #[test]
    fn a_stray_parameter_is_refused_unquoted() {
        assert!(!address("postgres:///sales?canary").unwrap_err().contains("canary"));
        assert!(address("postgres:///sales?sslmode=on").unwrap_err().contains("verify-full"));
    }
}
