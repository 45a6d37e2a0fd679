//! PostgreSQL's settings: those that the engine honours under other names, those that change nothing here, and those
//! that can have only one value.

use std::collections::BTreeMap;
use std::time::Duration;

use super::failure::{Failure, INVALID_VALUE, NOT_SUPPORTED, Result};
use super::wire::Wire;
use crate::core::Client;

/// Clients choose their catalog queries by it.
pub const VERSION: &str = "16.0";

enum Kind {
    Fixed,
    /// Other ways to write its one value, or to ask for less, in lower case.
    Also(&'static [&'static str]),
    Idle,
}

const SETTINGS: [(&str, &str, Kind); 27] = [
    ("application_name", "", Kind::Idle),
    ("bytea_output", "hex", Kind::Fixed),
    ("client_encoding", "UTF8", Kind::Also(&["utf-8", "'utf-8'", "unicode", "sql_ascii"])),
    ("client_min_messages", "notice", Kind::Idle),
    ("DateStyle", "ISO, MDY", Kind::Also(&["iso", "iso, ymd", "iso, dmy"])),
    ("default_table_access_method", "heap", Kind::Fixed),
    ("default_transaction_isolation", "read committed", Kind::Also(&["read uncommitted"])),
    // Were it on, drivers that look for a primary would pass this server by.
    ("default_transaction_read_only", "off", Kind::Idle),
    ("extra_float_digits", "1", Kind::Idle),
    ("idle_in_transaction_session_timeout", "0", Kind::Idle),
    ("in_hot_standby", "off", Kind::Fixed),
    ("integer_datetimes", "on", Kind::Fixed),
    ("IntervalStyle", "postgres", Kind::Fixed),
    ("is_superuser", "off", Kind::Fixed),
    ("jit", "off", Kind::Idle),
    ("lc_collate", "C", Kind::Fixed),
    ("lock_timeout", "0", Kind::Idle),
    ("max_identifier_length", "63", Kind::Fixed),
    ("max_index_keys", "32", Kind::Fixed),
    ("row_security", "on", Kind::Idle),
    (
        "search_path",
        "public",
        Kind::Also(&[
            "$user, public",
            "public, $user",
            "public, public, $user",
            "public, pg_catalog",
            "pg_catalog, public",
        ]),
    ),
    ("server_encoding", "UTF8", Kind::Fixed),
    ("server_version", VERSION, Kind::Fixed),
    ("server_version_num", "160000", Kind::Fixed),
    ("standard_conforming_strings", "on", Kind::Also(&["true"])),
    ("transaction_isolation", "read committed", Kind::Also(&["read uncommitted"])),
    ("transaction_read_only", "on", Kind::Idle),
];

/// The engine's settings that are listed along with those.
const OWN: [&str; 7] = ["adaptive", "distribute", "partial", "reuse", "statement_timeout", "timeout", "TimeZone"];

/// A client is told these at the start, and whenever they change.
const REPORTED: [&str; 12] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

const LONGEST_VALUE: usize = 256;

pub struct Settings {
    pub client: Client,
    /// What the client has set, by lower-case name: at the start, which is what `RESET` goes back to, and by now.
    initial: Changes,
    changes: Changes,
    /// What it was last told of each of [`REPORTED`], and whether that may be out of date.
    reported: [Option<String>; REPORTED.len()],
    has_news: bool,
}

pub type Changes = BTreeMap<String, String>;

impl Settings {
    pub fn new(client: Client, options: Vec<(String, String)>) -> Result<Self> {
        let (initial, changes, reported) = Default::default();
        let mut settings = Self { client, initial, changes, reported, has_news: true };
        options.iter().try_for_each(|(key, value)| settings.set(key, Some(value)))?;
        settings.initial = settings.changes.clone();
        Ok(settings)
    }

    /// With no value, back to what the connection began with.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result {
        let (key, value) = Self::in_own_terms(key, value.map(str::to_owned))?;
        let value = value.or_else(|| self.initial.get(&key).cloned());
        match (known(&key), &value) {
            (None, Some(value)) => self.client.set(&key, value)?,
            (None, None) => self.client.session()?.reset(&key)?,
            (Some(setting), Some(value)) => check(setting, value)?,
            (Some(_), None) => {}
        }
        match value {
            Some(value) => self.changes.insert(key, value),
            None => self.changes.remove(&key),
        };
        self.has_news = true;
        Ok(())
    }

    /// A setting under the name that [`Self::changes`] has for it.
    pub fn in_own_terms(key: &str, value: Option<String>) -> Result<(String, Option<String>)> {
        if value.as_ref().is_some_and(|value| value.len() > LONGEST_VALUE) {
            return Err(Failure::new(INVALID_VALUE, format!("a setting has at most {LONGEST_VALUE} bytes")));
        }
        let milliseconds = |value: String| if value.trim().parse::<u64>().is_ok() { value + "ms" } else { value };
        Ok(match key.to_lowercase().as_str() {
            "statement_timeout" => ("timeout".into(), value.map(milliseconds)),
            "timezone" => ("timezone".into(), value.map(zone)),
            key => (key.into(), value),
        })
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// Goes back to an earlier time, or with none, to the start.
    pub fn restore(&mut self, earlier: Option<&Changes>) -> Result {
        let earlier = earlier.unwrap_or(&self.initial).clone();
        for key in self.changes.clone().keys().chain(earlier.keys()) {
            if self.changes.get(key) != earlier.get(key) {
                self.set(key, earlier.get(key).map(String::as_str))?;
            }
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Result<String> {
        Ok(match known(key) {
            Some((_, default, Kind::Idle)) => {
                self.changes.get(&key.to_lowercase()).map_or(*default, String::as_str).into()
            }
            Some((_, value, _)) => (*value).into(),
            None if key == "statement_timeout" => match humantime::parse_duration(&self.get("timeout")?) {
                Ok(time) if time.subsec_nanos() == 0 => format!("{}s", time.as_secs()),
                Ok(time) => format!("{}ms", time.max(Duration::from_millis(1)).as_millis()),
                Err(_) => "0".into(),
            },
            None => self.client.session()?.setting(key)?,
        })
    }

    pub fn all(&self) -> Vec<(&'static str, String)> {
        let keys = SETTINGS.iter().map(|(key, ..)| *key).chain(OWN);
        keys.filter_map(|key| Some((key, self.get(key).ok()?))).collect()
    }

    pub fn report(&mut self, wire: &mut Wire) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        for (at, key) in REPORTED.into_iter().enumerate() {
            if let Some(value) = self.get(key).ok().filter(|value| self.reported[at].as_ref() != Some(value)) {
                wire.texts(b'S', &[key, &value]);
                self.reported[at] = Some(value);
            }
        }
    }
}

fn known(key: &str) -> Option<&'static (&'static str, &'static str, Kind)> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(key))
}

fn check((key, only, kind): &(&str, &str, Kind), value: &str) -> Result {
    let plain = value.to_lowercase().replace('"', "").split(',').map(str::trim).collect::<Vec<_>>().join(", ");
    match kind {
        Kind::Idle => Ok(()),
        Kind::Also(others) if others.contains(&plain.as_str()) => Ok(()),
        _ if plain.eq_ignore_ascii_case(only) => Ok(()),
        _ => Err(Failure::new(NOT_SUPPORTED, format!("{key} can only be `{only}` here"))),
    }
}

/// Gives a whole number of hours its IANA name. A bare number counts eastwards; `GMT+02:00`, as in POSIX, westwards.
fn zone(name: String) -> String {
    let posix = ["GMT", "UTC"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
    let west = name.parse::<i8>().map(|east| -i16::from(east)).or_else(|_| posix.trim_end_matches(":00").parse());
    west.map_or(name.clone(), |west| format!("Etc/GMT{west:+}"))
}
