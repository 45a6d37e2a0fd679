//! The PostgreSQL door, and through it the server's core.

mod confinement;
mod drivers;
mod load;
mod protocol;
mod psql;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::harness::daemon::{python, stdout};
use crate::harness::postgres::binary;
use crate::harness::served::PASSWORD;
use crate::harness::{Database, Project, Served};

const SHOP: &str = "
    create table orders as
    select id, 'it''s ' || id as customer, (id * 1.25)::numeric(8, 2) as total, date '2025-02-28' + id as placed
    from generate_series(1, 10) id;
    create table secrets as select 'canary7' as secret";

/// The source `sales`, its table `orders` under that name, and a view of it.
fn shop(sales: &Database, more: &str) -> Project {
    Project::with_catalog(&format!(
        "sources.sales.url = '{}'
         tables.orders = {{ source = 'sales', table = 'orders' }}
         views.big_orders = 'select id, customer from orders where total > 10'
         {more}",
        sales.url()
    ))
}

impl Served {
    /// A client program that finds this server, and logs in as its first user.
    fn client(&self, program: impl Into<PathBuf>) -> Command {
        let mut client = Command::new(program.into());
        client.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGDATABASE", "tukwila"),
            ("PGUSER", "tukwila"),
            ("PGPASSWORD", PASSWORD),
        ]);
        client.env("PGPORT", self.pg.port().to_string()).env("PGCLIENTENCODING", "UTF8");
        client
    }

    /// Any user but the first has the password `x`.
    fn psql(&self, user: &str) -> Psql {
        let mut psql = self.client(binary("psql"));
        psql.args(["-XqAtw", "-v", "ON_ERROR_STOP=1", "-v", "VERBOSITY=verbose", "-U", user]);
        psql.envs((user != "tukwila").then_some(("PGPASSWORD", "x")));
        Psql(psql)
    }

    /// A function of `tests/clients/postgres_wire.py`.
    fn psycopg(&self, case: &str) -> Command {
        let mut python = self.client(python("psycopg"));
        python.current_dir(CLIENTS).args(["-B", "-c", &format!("import postgres_wire; postgres_wire.{case}()")]);
        python
    }
}

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

struct Psql(Command);

impl Psql {
    /// What a script prints. It must succeed.
    #[track_caller]
    fn run(mut self, script: &str) -> String {
        stdout(&mut self.0, script).trim_end().to_owned()
    }

    /// All that a statement prints, with its warnings and errors, and whether it succeeded.
    fn attempt(mut self, sql: &str) -> (String, bool) {
        let output = self.0.args(["-c", sql]).stdin(Stdio::null()).output().unwrap();
        (String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(), output.status.success())
    }

    #[track_caller]
    fn error(self, sql: &str) -> String {
        let (printed, succeeded) = self.attempt(sql);
        assert!(!succeeded, "{sql} gave {printed}");
        printed
    }

    fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.env(name, value);
        self
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
