//! Where a MySQL server is and how to log in, with `ssl-mode` as the `mysql` client means it.

use std::path::PathBuf;
use std::time::Duration;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use url::Url;

use crate::database::url::Parameters;

/// The protocol's limit. Giving it, and a timeout, saves asking the server for them.
const MAX_PACKET: usize = 1 << 30;

/// The options, and whether to go on in the clear with a server that has no TLS.
pub fn options(url: &Url) -> Result<(OptsBuilder, bool), String> {
    let given = Parameters::new(url, &["socket", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"])?;
    let file = |name| given.get(name).map(|path| PathBuf::from(path).into());
    let usual = if file("ssl-ca").is_some() { "VERIFY_CA" } else { "PREFERRED" };
    let mode = given.get("ssl-mode").map_or(usual.into(), |mode| mode.to_uppercase());

    let tls = SslOpts::default()
        .with_client_identity(file("ssl-cert").zip(file("ssl-key")).map(|(chain, key)| ClientIdentity::new(chain, key)))
        .with_root_certs(file("ssl-ca").into_iter().collect())
        .with_disable_built_in_roots(file("ssl-ca").is_some());
    let tls = match mode.as_str() {
        "DISABLED" => None,
        "PREFERRED" | "REQUIRED" => Some(tls.with_danger_accept_invalid_certs(file("ssl-ca").is_none())),
        "VERIFY_CA" | "VERIFY_IDENTITY" => Some(tls),
        _ => return Err("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY".into()),
    };
    let options = OptsBuilder::default()
        .ip_or_hostname(given.get("host").unwrap_or_else(|| "localhost".into()))
        .tcp_port(url.port().unwrap_or(3306))
        .user(given.get("user"))
        .pass(given.get("password"))
        .db_name(given.get("dbname"))
        .ssl_opts(tls.filter(|_| given.get("socket").is_none()))
        .socket(given.get("socket"))
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(10)))
        .max_allowed_packet(Some(MAX_PACKET))
        .wait_timeout(Some(28_800));
    Ok((options, mode == "PREFERRED"))
}
