//! A real terminal to run a command in: one tmux server, on a socket of its own.
//!
//! The tests use it, and so does the example that makes the README's picture.

use std::{
    ffi::OsStr,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// Only a hang takes this long, even in the emulated lab.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Tmux(TempDir);

impl Tmux {
    /// The last screen stays when the command ends.
    pub fn start(
        folder: &Path,
        (width, height): (u16, u16),
        command: &[impl AsRef<OsStr>],
    ) -> Self {
        let tmux = Self(TempDir::with_prefix("tmux-").unwrap());
        let settings = "set -g status off\nset -g remain-on-exit on\nset -s escape-time 0\n";
        std::fs::write(tmux.0.path().join("conf"), settings).unwrap();
        let size = ["-x", &width.to_string(), "-y", &height.to_string()];
        let mut start = tmux.client();
        start.current_dir(folder).env_remove("NO_COLOR").args(["new-session", "-d"]).args(size);
        assert!(start.args(command).status().expect("cannot run tmux").success());
        tmux
    }

    /// Runs a tmux command, and returns what it printed.
    pub fn ask(&self, args: &[&str]) -> String {
        let output = self.client().args(args).output().unwrap();
        assert!(output.status.success(), "tmux {args:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Presses keys as tmux names them (`Enter`, `C-c`); any other word is typed out.
    pub fn press(&self, keys: &[&str]) -> &Self {
        self.ask(&[&["send-keys", "--"], keys].concat());
        self
    }

    /// The screen with the escape codes of its colours.
    pub fn styled_screen(&self) -> String {
        self.ask(&["capture-pane", "-p", "-e", "-N"])
    }

    /// Waits for a screen that passes `test`, and returns it.
    #[track_caller]
    pub fn wait(&self, what: &str, test: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.ask(&["capture-pane", "-p", "-J"]);
            if test(&screen) {
                return screen;
            }
            assert!(start.elapsed() < PATIENCE, "gave up waiting for {what} on:\n{screen}");
            thread::sleep(Duration::from_millis(25));
        }
    }

    /// Waits until one line of the screen has all of `words`.
    #[track_caller]
    pub fn shows(&self, words: &[&str]) -> String {
        let has_all = |line: &str| words.iter().all(|word| line.contains(word));
        self.wait(&format!("{words:?}"), |screen| screen.lines().any(has_all))
    }

    fn client(&self) -> Command {
        let mut client = Command::new("tmux");
        client.env_remove("TMUX").env("LC_ALL", "C.UTF-8").arg("-u");
        client
            .arg("-S")
            .arg(self.0.path().join("socket"))
            .arg("-f")
            .arg(self.0.path().join("conf"));
        client
    }
}

impl Drop for Tmux {
    /// Hangs up on the command.
    fn drop(&mut self) {
        let _ = self.client().arg("kill-server").output();
    }
}
