//! What `SET` changes.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use tukwila_monitor::Options;
use tukwila_optimizer::Adaptive;
use tukwila_wrappers::catalog::{CatalogError, nearest};

use crate::reuse::Folder;
use crate::scheduler::remote::Distribute;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub adaptive: Adaptive,
    pub distribute: Distribute,
    /// Unless it is set, the kind of statement decides.
    pub allow_partial: Option<bool>,
    pub timeout: Option<Duration>,
    timezone: Option<&'static str>,
    pub reuse: Reuse,
    state_dir: Option<PathBuf>,
    state_size: Option<ByteSize>,
    /// No statement will follow, so only `state_dir` could keep anything of use.
    pub is_last: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reuse {
    #[default]
    On,
    /// As `On`, but no `max_age` lets a saved result be used.
    Proved,
    Off,
}

pub const KEYS: [&str; 8] =
    ["adaptive", "distribute", "partial", "reuse", "state_dir", "state_size", "timeout", "timezone"];
const ADAPTIVE: [(&str, Adaptive); 3] =
    [("on", Adaptive::On), ("off", Adaptive::Off), ("materialize", Adaptive::Materialize)];
const DISTRIBUTE: [(&str, Distribute); 2] = [("auto", Distribute::Auto), ("always", Distribute::Always)];
const PARTIAL: [(&str, bool); 2] = [("allow", true), ("error", false)];
const REUSE: [(&str, Reuse); 3] = [("on", Reuse::On), ("proved", Reuse::Proved), ("off", Reuse::Off)];
const STATE_SIZE: ByteSize = ByteSize::gib(1);

impl Settings {
    /// With no value, back to the default.
    pub fn set(&mut self, key: &str, value: Option<&str>) -> Result<(), CatalogError> {
        fn read<T>(
            key: &str,
            value: Option<&str>,
            what: &str,
            parse: impl Fn(&str) -> Option<T>,
        ) -> Result<Option<T>, CatalogError> {
            let refusal =
                |value: &str| CatalogError::new(format!("{key} cannot be `{}`: it is {what}", value.escape_debug()));
            value.map(|value| parse(&value.trim().to_lowercase()).ok_or_else(|| refusal(value))).transpose()
        }
        match known(key)? {
            key @ "adaptive" => {
                self.adaptive =
                    read(key, value, "on, off or materialize", |v| value_of(&ADAPTIVE, v))?.unwrap_or_default()
            }
            key @ "distribute" => {
                self.distribute = read(key, value, "auto or always", |v| value_of(&DISTRIBUTE, v))?.unwrap_or_default()
            }
            key @ "partial" => self.allow_partial = read(key, value, "allow or error", |v| value_of(&PARTIAL, v))?,
            key @ "reuse" => {
                self.reuse = read(key, value, "on, proved or off", |v| value_of(&REUSE, v))?.unwrap_or_default()
            }
            "state_dir" => {
                let path = value.filter(|path| !["", "none"].contains(path)).map(std::path::absolute).transpose();
                self.state_dir = path.map_err(|why| CatalogError::new(format!("state_dir: {why}")))?;
                self.folder().iter().try_for_each(Folder::prepare).map_err(CatalogError::new)?;
            }
            key @ "state_size" => self.state_size = read(key, value, "a size such as 1GiB", |v| v.parse().ok())?,
            key @ "timeout" => {
                let duration =
                    |v: &str| if v == "none" { Some(Duration::ZERO) } else { humantime::parse_duration(v).ok() };
                self.timeout =
                    read(key, value, "a duration such as 30s, or none", duration)?.filter(|limit| !limit.is_zero());
            }
            key => {
                self.timezone =
                    read(key, value, "a name such as UTC or Asia/Tokyo", crate::sql::zone)?.map(|zone| zone.name())
            }
        }
        Ok(())
    }

    pub fn show(&self, key: &str) -> Result<String, CatalogError> {
        Ok(match known(key)? {
            "adaptive" => name_of(&ADAPTIVE, self.adaptive),
            "distribute" => name_of(&DISTRIBUTE, self.distribute),
            "partial" => name_of(&PARTIAL, self.allow_partial.unwrap_or(true)),
            "reuse" => name_of(&REUSE, self.reuse),
            "state_dir" => self.state_dir.as_ref().map_or("none".into(), |path| path.display().to_string()),
            "state_size" => self.state_size.unwrap_or(STATE_SIZE).to_string(),
            "timeout" => self.timeout.map_or("none".into(), |limit| humantime::format_duration(limit).to_string()),
            _ => self.timezone().into(),
        })
    }

    pub fn folder(&self) -> Option<Folder> {
        Some(Folder { path: self.state_dir.clone()?, bytes: self.state_size.unwrap_or(STATE_SIZE).as_u64() })
    }

    pub fn timezone(&self) -> &'static str {
        self.timezone.unwrap_or("UTC")
    }

    /// `is_kept`: the rows go to a file or a table, where no label can follow them.
    pub fn options(&self, is_kept: bool) -> Options {
        let allow_partial = self.allow_partial.unwrap_or(!is_kept);
        Options { adaptive: self.adaptive != Adaptive::Off, allow_partial, timeout: self.timeout, user: None }
    }
}

fn known(key: &str) -> Result<&'static str, CatalogError> {
    KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)).ok_or_else(|| {
        let help = nearest(key, KEYS)
            .map_or(format!("there are {}", KEYS.join(", ")), |near| format!("did you mean `{near}`?"));
        CatalogError { message: format!("there is no setting `{}`", key.escape_debug()), help: Some(help) }
    })
}

fn value_of<T: Copy>(choices: &[(&str, T)], name: &str) -> Option<T> {
    choices.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
}

fn name_of<T: PartialEq>(choices: &[(&str, T)], value: T) -> String {
    choices.iter().filter(|(_, known)| *known == value).map(|(name, _)| *name).collect()
}
