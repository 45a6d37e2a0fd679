//! The door for PostgreSQL's clients.
//!
//! ```text
//! startup ─► connection ─► statement ─► portal ─► encode
//! (TLS,      (messages,    (commands,   (a query   (Arrow to
//!  SCRAM)     transactions) catalog)     under way) text or binary)
//! ```

mod cancel;
mod catalog;
mod command;
mod connection;
mod decode;
mod encode;
mod failure;
mod message;
mod portal;
mod settings;
mod startup;
mod statement;
mod transaction;
mod types;
mod wire;

use std::sync::Arc;

use self::cancel::Keys;
use self::connection::Connection;
use self::statement::Statement;
use crate::core::{Cache, Incoming, Listener, Server};

/// What all connections share.
struct Shared {
    server: Server,
    keys: Keys,
    statements: Cache<Statement>,
}

pub async fn serve(server: Server, listener: Listener) {
    let shared = Arc::new(Shared { server, keys: Keys::default(), statements: Cache::default() });
    listener.serve(|incoming| attend(Arc::clone(&shared), incoming)).await
}

async fn attend(shared: Arc<Shared>, incoming: Incoming) {
    let login = tokio::time::timeout(shared.server.limits().login, startup::log_in(&shared, incoming));
    if let Some(Ok(Some((wire, settings)))) = shared.server.unless_draining(login).await {
        Connection::new(&shared, wire, settings).serve().await
    }
}
