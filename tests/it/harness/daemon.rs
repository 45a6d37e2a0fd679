//! A throwaway server process and its folder, both of which go when the test process does, however it ends.

use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use super::wait_until;

/// Database servers refuse to run as root, so under root they run as `nobody`.
const NOBODY: u32 = 65534;

/// Runs the lines that it is sent. Its input ends when the daemon is dropped or the test process dies.
const KEEPER: &str = r#"
    while read -r line; do eval "$line"; done
    if [ -n "$server" ]; then kill -s "$signal" "$server"; wait "$server"; fi
    rm -rf "$0""#;

pub struct Daemon {
    keeper: Child,
    folder: PathBuf,
    as_nobody: bool,
    /// Free when the daemon was made.
    pub port: u16,
}

impl Daemon {
    /// An empty folder for a server that is yet to be started.
    pub fn new(name: &str) -> Self {
        Self::create(name, true)
    }

    /// For a server that root may run, and that may be installed where `nobody` cannot reach.
    pub fn as_caller(name: &str) -> Self {
        Self::create(name, false)
    }

    fn create(name: &str, refuses_root: bool) -> Self {
        let folder = tempfile::Builder::new().prefix(&format!("tukwila-{name}-")).tempdir().unwrap().keep();
        let as_nobody = refuses_root && fs::metadata(&folder).unwrap().uid() == 0;
        if as_nobody {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut keeper = command(Path::new("sh"), &folder, as_nobody);
        // A process group of its own, or Ctrl-C would end the keeper before it has cleaned up.
        keeper.args(["-c", KEEPER]).arg(&folder).process_group(0);
        let keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { keeper, folder, as_nobody, port }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Writes a file that only the server's user can read.
    pub fn write(&self, name: &str, contents: &str) {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        if self.as_nobody {
            chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// A command that runs in the folder as the server's user.
    pub fn command(&self, program: &Path) -> Command {
        command(program, &self.folder, self.as_nobody)
    }

    /// Starts the server and waits until it is `ready`. `signal`, such as `QUIT`, is what stops it at once.
    pub fn start(&self, program: &Path, arguments: &[&str], signal: &str, mut ready: impl FnMut() -> bool) {
        let words = [program.to_str().unwrap()].into_iter().chain(arguments.iter().copied());
        let line = words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect::<Vec<_>>().join(" ");
        let mut keeper = self.keeper.stdin.as_ref().unwrap();
        writeln!(keeper, "{line} >log 2>&1 </dev/null & server=$! signal={signal}").unwrap();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| wait_until("it is up", &mut ready)));
        assert!(waited.is_ok(), "{line} did not start:\n{}", self.log());
    }

    /// All that the server has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Waiting closes the keeper's input.
        self.keeper.wait().ok();
    }
}

fn command(program: &Path, folder: &Path, as_nobody: bool) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("HOME", folder);
    if as_nobody {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Finds a program on `PATH`, or where Debian keeps servers.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]).chain(versions.map(|v| v.path().join("bin")));
    let found = folders.map(|folder| folder.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed; scripts/test installs it"))
}

/// The first Python on `PATH` that has this module.
pub fn python(module: &str) -> PathBuf {
    let probe = format!("import importlib.util as util; assert util.find_spec('{module}')");
    let has_module =
        |python: &PathBuf| Command::new(python).args(["-c", &probe]).output().is_ok_and(|ran| ran.status.success());
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join("python3")).find(has_module);
    found.unwrap_or_else(|| panic!("{module} is not installed; scripts/test installs it"))
}

/// What a command prints. It must succeed.
#[track_caller]
pub fn stdout(command: &mut Command, input: &str) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
