//! A temporary folder with a catalog and files, and the real binary run in it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{data, wait_until};

pub struct Project {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), variables: vec![] }
    }

    pub fn with_catalog(toml: &str) -> Self {
        let project = Self::new();
        project.write("tukwila.toml", toml);
        project
    }

    /// Sets an environment variable for the binary.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Writes the result of `sql` as a `.csv`, `.json`, `.ndjson` or `.parquet` file.
    pub fn table(&self, name: &str, sql: &str) -> &Self {
        self.write(name, data::file(name, sql))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs `sql` for CSV and a trace.
    pub fn query(&self, sql: &str) -> Outcome {
        self.query_with(&[], sql)
    }

    /// As `query`, with more arguments, such as `["--set", "adaptive=off"]`.
    pub fn query_with(&self, arguments: &[&str], sql: &str) -> Outcome {
        self.start(arguments, sql).finish()
    }

    /// As `query_with`, without waiting for the end.
    pub fn start(&self, arguments: &[&str], sql: &str) -> Running {
        let captured = TempDir::new().unwrap();
        let mut command = self.command();
        command.args(["--format", "csv", "--trace"]).arg(captured.path().join("trace"));
        Running::start(command.args(arguments).args(["-c", sql]), captured, "")
    }

    /// Runs the binary with just these arguments.
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        self.pipe("", arguments)
    }

    /// As `run`, with this standard input.
    pub fn pipe(&self, input: &str, arguments: &[&str]) -> Outcome {
        Running::start(self.command().args(arguments), TempDir::new().unwrap(), input).finish()
    }

    /// The binary, with the folder as its working directory and home, and none of the user's environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tukwila"));
        command.current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path());
        command.envs(["PATH", "RUST_BACKTRACE"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(self.variables.clone());
        command
    }
}

/// The binary while it runs. It is killed if dropped.
pub struct Running {
    child: Child,
    captured: TempDir,
}

impl Running {
    pub fn start(command: &mut Command, captured: TempDir, input: &str) -> Self {
        let file = |name| captured.path().join(name);
        fs::write(file("stdin"), input).unwrap();
        command.stdin(File::open(file("stdin")).unwrap());
        command.stdout(File::create(file("stdout")).unwrap()).stderr(File::create(file("stderr")).unwrap());
        Self { child: command.spawn().unwrap(), captured }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn trace(&self) -> String {
        self.read("trace")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Sends what Ctrl-C does.
    pub fn interrupt(&self) {
        self.signal("INT");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).stdin(Stdio::null()).status().unwrap().success());
    }

    pub fn finish(mut self) -> Outcome {
        wait_until("tukwila exits", || self.has_exited());
        let (status, stderr) = (self.child.wait().unwrap(), self.read("stderr"));
        assert!(!stderr.contains("panicked at"), "{stderr}");
        Outcome {
            status: status.code().unwrap_or_else(|| panic!("{status}\n{stderr}")),
            stdout: self.stdout(),
            stderr,
            trace: self.read("trace").lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.captured.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub trace: Vec<Value>,
}

impl Outcome {
    /// The output of a run that must have been complete.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert_eq!(self.status, 0, "{}", self.stderr);
        &self.stdout
    }

    /// The lines of CSV after the header. NULL is an empty field, and the empty string is `""`.
    #[track_caller]
    pub fn rows(&self) -> Vec<&str> {
        self.text().lines().skip(1).collect()
    }

    /// As `rows`, sorted as text.
    #[track_caller]
    pub fn sorted_rows(&self) -> Vec<&str> {
        let mut rows = self.rows();
        rows.sort_unstable();
        rows
    }

    /// The message of a run that must have failed.
    #[track_caller]
    pub fn error(&self) -> &str {
        assert!(matches!(self.status, 1 | 2), "status {}\n{}{}", self.status, self.stdout, self.stderr);
        &self.stderr
    }

    /// One field of each trace record of a kind, such as `("plan", "text")`.
    pub fn traced(&self, kind: &str, field: &str) -> Vec<&str> {
        let records = self.trace.iter().filter(|record| record["kind"] == kind);
        records.map(|record| record[field].as_str().unwrap_or_default()).collect()
    }

    /// What was sent to the sources.
    pub fn requests(&self) -> Vec<&str> {
        self.traced("request", "text")
    }

    /// The names of the rules that fired.
    pub fn fired(&self) -> Vec<&str> {
        self.traced("rule", "rule")
    }
}
