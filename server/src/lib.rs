//! Serves a catalog to many users: one [`core`] for who may do what and when, and a thin door for each protocol.

pub mod core;
mod flight;
mod http;
mod pg;
mod web;

use std::net::SocketAddr;

pub use self::core::{Config, Door, FIRST_USER, Limits, Listener, Server, SetupError, TlsFiles, UsersFile};

/// Where each door listens.
pub struct Doors {
    pub pg: Listener,
    pub flight: Listener,
    pub http: Listener,
}

impl Doors {
    pub async fn bind(server: &Server, [pg, flight, http]: [SocketAddr; 3]) -> Result<Self, SetupError> {
        Ok(Self {
            pg: server.listen(Door::Pg, pg).await?,
            flight: server.listen(Door::Flight, flight).await?,
            http: server.listen(Door::Http, http).await?,
        })
    }

    /// Takes connections until [`Server::drain`].
    pub fn serve(self, server: &Server) {
        server.keep_fresh();
        tokio::spawn(flight::serve(server.clone(), self.flight));
        tokio::spawn(http::serve(server.clone(), self.http));
        tokio::spawn(pg::serve(server.clone(), self.pg));
    }
}
