//! `tukwila users`. Its comments are the text of `--help`.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use tukwila_server::UsersFile;

use crate::failure::{Failure, Result};
use crate::terminal;

pub const FILE: &str = "users.toml";
const LONGEST_PASSWORD: usize = 1024;

#[derive(Args)]
pub struct Users {
    #[command(subcommand)]
    command: Command,
    /// The users file
    #[arg(long, value_name = "FILE", default_value = FILE, global = true)]
    users: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Add a user, whose password is asked for or read from standard input
    Add {
        name: String,
        /// What it may read: a table or view, SOURCE.TABLE, SOURCE.* or *
        #[arg(long, value_name = "TABLE", value_delimiter = ',')]
        read: Vec<String>,
        /// How long each of its queries may take, with their wait in the queue
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Give a user a new password
    Password { name: String },
    /// Let a user read more
    Grant {
        name: String,
        #[arg(required = true)]
        tables: Vec<String>,
    },
    /// Take grants away
    Revoke {
        name: String,
        #[arg(required = true)]
        tables: Vec<String>,
    },
    /// Set how long a user's queries may take; with no time, the server's setting holds
    Timeout {
        name: String,
        #[arg(value_parser = humantime::parse_duration)]
        time: Option<Duration>,
    },
    /// Remove a user
    Remove { name: String },
    /// Print each user with what it may read
    List,
}

impl Users {
    pub fn run(self) -> Result<ExitCode> {
        let open = if matches!(self.command, Command::Add { .. }) { UsersFile::open_or_new } else { UsersFile::open };
        let mut file = open(&self.users)?;
        match self.command {
            Command::Add { name, read, timeout } => {
                file.add(&name)?;
                file.set_password(&name, &password()?)?;
                read.iter().try_for_each(|table| file.grant(&name, table))?;
                file.set_timeout(&name, timeout)?;
            }
            Command::Password { name } => file.set_password(&name, &password()?)?,
            Command::Grant { name, tables } => tables.iter().try_for_each(|table| file.grant(&name, table))?,
            Command::Revoke { name, tables } => tables.iter().try_for_each(|table| file.revoke(&name, table))?,
            Command::Timeout { name, time } => file.set_timeout(&name, time)?,
            Command::Remove { name } => file.remove(&name)?,
            Command::List => return list(&file),
        }
        file.save()?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list(file: &UsersFile) -> Result<ExitCode> {
    for account in file.accounts()? {
        let read = if account.grants.0.is_empty() { "nothing".into() } else { account.grants.0.join(", ") };
        let timeout = account.timeout.map(|timeout| format!("; timeout {}", humantime::format_duration(timeout)));
        let line = format!("{}: reads {read}{}", account.name, timeout.unwrap_or_default());
        writeln!(io::stdout(), "{}", terminal::escape_line(&line)).map_err(Failure::writing)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Never an argument, which other users of the machine could see.
fn password() -> Result<String> {
    let ask = |prompt| rpassword::prompt_password(prompt).map_err(Failure::io("read the password"));
    let password = if io::stdin().is_terminal() {
        let password = ask("Password: ")?;
        if password != ask("Again: ")? {
            return Err(Failure::Usage("the two passwords differ".into()));
        }
        password
    } else {
        let line = io::stdin().lock().take(2 * LONGEST_PASSWORD as u64).lines().next().transpose();
        line.map_err(Failure::io("read the password"))?.unwrap_or_default().trim_start_matches('\u{feff}').into()
    };
    if !(1..=LONGEST_PASSWORD).contains(&password.len()) {
        return Err(Failure::Usage(format!("a password has from 1 to {LONGEST_PASSWORD} bytes")));
    }
    Ok(password)
}
