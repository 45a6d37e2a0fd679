//! The binary on a pseudo-terminal, which it takes to be 80 columns wide.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};

use rexpect::process::{PtyProcess, Signal, WaitStatus};

use super::PATIENCE;

/// Line editors turn on bracketed paste just before they draw the prompt, and only then.
const PROMPT: &str = "\u{1b}[?2004h";

pub struct Terminal {
    process: PtyProcess,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        command.env("TERM", "xterm");
        let mut process = PtyProcess::new(command).unwrap();
        process.set_kill_timeout(Some(100));
        let (mut screen, keyboard) = (process.get_file_handle().unwrap(), process.get_file_handle().unwrap());
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                sender.send(buffer[..length].to_vec()).ok();
            }
        });
        Self { process, keyboard, output, unread: vec![] }
    }

    /// The REPL, at its first prompt.
    pub fn repl(command: Command) -> Self {
        let mut terminal = Self::start(command);
        terminal.prompt();
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Sends what a change of the window's size does.
    pub fn resize(&mut self) -> &mut Self {
        self.process.signal(Signal::SIGWINCH).unwrap();
        self
    }

    /// Types `keys` and Enter, and returns the plain text that is printed between the typing and the next prompt.
    #[track_caller]
    pub fn enter(&mut self, keys: &str) -> String {
        self.press(keys).press("\r").expect("\u{1b}[?2004l");
        self.prompt()
    }

    /// The plain text before the next prompt.
    #[track_caller]
    pub fn prompt(&mut self) -> String {
        plain(&self.expect(PROMPT)).trim().to_owned()
    }

    /// Waits for `text`, and returns all that came before it, escape sequences included.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|window| window == text.as_bytes()) {
                let before: Vec<_> = self.unread.drain(..at + text.len()).take(at).collect();
                return String::from_utf8_lossy(&before).into_owned();
            }
            match self.output.recv_timeout(PATIENCE) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(_) => panic!("no {text:?} in:\n{}", plain(&String::from_utf8_lossy(&self.unread))),
            }
        }
    }

    /// Waits for the exit, and returns its status.
    pub fn status(self) -> i32 {
        super::wait_until("the terminal is closed", || self.output.try_recv() == Err(mpsc::TryRecvError::Disconnected));
        match self.process.wait().unwrap() {
            WaitStatus::Exited(_, status) => status,
            other => panic!("{other:?}"),
        }
    }
}

/// Without control sequences and carriage returns.
fn plain(text: &str) -> String {
    let mut pieces = text.split("\u{1b}[");
    let first = pieces.next().into_iter();
    let rest = pieces.map(|piece| piece.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text));
    first.chain(rest).collect::<String>().replace('\r', "")
}
