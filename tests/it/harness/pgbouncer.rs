//! A real PgBouncer in transaction mode.

use std::net::{SocketAddr, TcpStream};

use super::Database;
use super::daemon::{Daemon, program};

pub struct PgBouncer {
    pub address: SocketAddr,
    daemon: Daemon,
}

impl PgBouncer {
    /// Lets the user `postgres` through to `database`, over at most `pool_size` connections.
    pub fn before(database: &Database, pool_size: usize) -> Self {
        let daemon = Daemon::new("pgbouncer");
        let settings = format!(
            "[databases]\n{} = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
             unix_socket_dir = {}\nauth_type = trust\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = {pool_size}\n",
            database.name,
            database.address().port(),
            daemon.port,
            daemon.path("").display(),
        );
        daemon.write("pgbouncer.ini", &settings);
        daemon.write("users", "\"postgres\" \"\"\n");
        let address = ([127, 0, 0, 1], daemon.port).into();
        daemon.start(&program("pgbouncer"), &["pgbouncer.ini"], "KILL", || TcpStream::connect(address).is_ok());
        Self { address, daemon }
    }

    /// The folder of its Unix socket.
    pub fn socket_folder(&self) -> String {
        self.daemon.path("").display().to_string()
    }
}
