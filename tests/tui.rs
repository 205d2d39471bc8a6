//! The screens of the real binary, in a real terminal.

mod subjects;
mod tmux;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_core::model::GapKind;

pub use self::subjects::SUBJECTS;
use self::{subjects::OPENING_CALLS, tmux::Tmux};
use crate::support::{
    Need, Scratch, Trial, expect::total, needs_lab, needs_program, observatory, subject, wait_until,
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Arm)]
        a_command_is_watched_marked_and_recorded if needs_tmux,
        a_signal_restores_the_terminal_and_ends_the_recording if needs_tmux,
        one_key_streams_a_row_with_the_function_that_made_the_call if needs_tmux,
        the_host_list_finds_a_container_and_leaves_it_running if needs_discovery,
        a_file_size_limit_is_stated_on_a_restored_terminal if needs_tmux,
        a_hang_up_ends_the_recording if needs_tmux,
        the_window_may_shrink_to_nothing if needs_tmux,
        a_terminal_of_no_size_is_taken_as_80_by_24 if needs_tmux,
        a_failed_command_stays_on_screen_as_failed if needs_tmux,
        a_replay_needs_no_root_and_no_colour if needs_tmux,
        a_diff_is_browsed_and_keeps_its_exit_status if needs_tmux,
        two_runtimes_run_side_by_side if needs_runtimes,
        a_run_is_traced_and_recorded_from_its_screen if needs_runtimes,
        without_a_terminal_nothing_is_started,
    ]
}

fn needs_tmux() -> Need {
    needs_program("tmux")
}

fn needs_runtimes() -> Need {
    ["tmux", "runc", "runsc"].into_iter().try_for_each(needs_program)
}

/// The list of sandboxes looks at every process, so it is tried only where they are all ours.
fn needs_discovery() -> Need {
    needs_lab().and_then(|()| needs_runtimes())
}

/// A command at 80 by 24, under a shell that notes its pid, its status and the terminal's modes.
struct Screen<'a> {
    tmux: Tmux,
    scratch: &'a Scratch,
}

impl<'a> Screen<'a> {
    fn of(scratch: &'a Scratch, command: &[&str]) -> Self {
        let script = r#"stty -g > before; sh -c 'echo $$ > pid; exec "$@"' sh "$@"
            status=$?; stty -g > after; echo "exit status $status."; read line"#;
        let command = [&["sh", "-c", script, "sh"], command].concat();
        Self { tmux: Tmux::start(&scratch.path(""), (80, 24), &command), scratch }
    }

    /// `top -o out.obs` on the subject `unruly`, once that has made its first calls.
    fn of_unruly(scratch: &'a Scratch) -> Self {
        let unruly = subject("unruly", &[]);
        let top = [observatory(), "-v", "top", "-o", "out.obs", "--"];
        let screen = Self::of(scratch, &top.into_iter().chain(words(&unruly)).collect::<Vec<_>>());
        screen.tmux.shows(&["Overview"]);
        screen.tmux.press(&["2"]).shows(&["getppid", "1,234"]);
        screen
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.file("pid").trim().parse().unwrap())
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.scratch.path(name)).unwrap()
    }

    /// Checks that the terminal is as it was, and returns what is left on it.
    #[track_caller]
    fn exits(&self, status: u8) -> String {
        let screen = self.tmux.shows(&["exit status"]);
        assert!(screen.contains(&format!("exit status {status}.")), "{screen}");
        assert_eq!(self.file("before"), self.file("after"));
        let modes = "alternate #{alternate_on} mouse #{mouse_any_flag} cursor #{cursor_flag}";
        assert_eq!(self.tmux.ask(&["display", "-p", modes]), "alternate 0 mouse 0 cursor 1\n");
        screen
    }
}

fn words(command: &[String]) -> impl Iterator<Item = &str> {
    command.iter().map(String::as_str)
}

fn a_command_is_watched_marked_and_recorded() {
    let scratch = Scratch::new();
    let screen = Screen::of_unruly(&scratch);
    let tmux = &screen.tmux;
    assert!(!tmux.shows(&["● rec"]).contains("scribble"));
    tmux.press(&["6"]).shows(&[r"\x1b[2J\xff"]);
    tmux.press(&["o"]).shows(&[r"\x1b[2Jscribble"]);

    tmux.press(&["1", "m"]).shows(&["New since the mark"]);
    scratch.write("go", "");
    let news = tmux.press(&["2", "n"]).shows(&["+", "getsid"]);
    assert!(!news.contains("getppid"), "{news}");
    tmux.press(&["n", "/", "GETPP", "Enter", "Enter"]).shows(&["1,234 ok"]);

    scratch.write("observatory-1.obs", "someone's file");
    tmux.press(&["r"]).shows(&["stopped recording"]);
    assert_eq!(total(&scratch.open("out.obs"), "getppid"), OPENING_CALLS);
    tmux.press(&["r"]).shows(&["recording to observatory-2.obs"]);
    tmux.press(&["q"]);
    let left = screen.exits(0);
    assert!(left.contains(r"\x1b[2Jscribble") && left.contains(" frames: median "), "{left}");
    assert_eq!(total(&scratch.open("observatory-2.obs"), "getppid"), OPENING_CALLS);
    assert_eq!(screen.file("observatory-1.obs"), "someone's file");
}

fn one_key_streams_a_row_with_the_function_that_made_the_call() {
    let scratch = Scratch::new();
    let screen = Screen::of_unruly(&scratch);
    let tmux = &screen.tmux;
    scratch.write("go", "");
    tmux.press(&["/", "getsid", "Enter"]).shows(&["matches 1 of"]);
    let events = tmux.press(&["t"]).shows(&["getsid(0)"]);
    assert!(events.contains("none lost") && !events.contains("nanosleep"), "{events}");
    tmux.shows(&["subjects::unruly"]);
    tmux.press(&["q"]);
    screen.exits(0);
}

fn the_host_list_finds_a_container_and_leaves_it_running() {
    let scratch = Scratch::new();
    scratch.write("wait.toml", "rootfs = '/'\n[[step]]\nname = 'wait'\ncommand = ['sh', '-c', 'while sleep 2; do :; done']\n");
    let run = ["run", "wait.toml", "--runtime", "runc", "--timeout", "10m"];
    // The run is ended by a signal, and its report of that would read like a failed test in the log.
    let mut command = scratch.command(&run);
    let mut container = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let rules = "runtime = 'toy'\nstart = 'guest'\n[[rule]]\non = 'exec'\nnames = ['toy']\nto = 'guest'\n\
        [[late]]\nrole = 'guest'\nprocesses = ['toy']";
    scratch.write("rules/toy.toml", rules);
    std::os::unix::fs::symlink("/bin/cat", scratch.path("toy")).unwrap();
    let mut toy = scratch.program(scratch.path("toy")).stdin(Stdio::piped()).spawn().unwrap();
    let screen = Screen::of(&scratch, &[observatory(), "top", "--rules", "rules"]);
    for words in ["2 sandboxes running", "runc", "toy", "used/allowed"] {
        screen.tmux.shows(&[words]);
    }
    toy.wait().unwrap();
    screen.tmux.press(&["/", "runc", "Enter"]).shows(&["matches 1 of"]);
    let inside = screen.tmux.press(&["Enter"]).shows(&["guest", "■"]);
    assert!(!inside.contains("INCOMPLETE"), "{inside}");
    screen.tmux.press(&["Escape"]).shows(&["used/allowed"]);
    screen.tmux.press(&["q"]);
    screen.exits(0);
    assert!(container.try_wait().unwrap().is_none());
    kill(Pid::from_raw(container.id().cast_signed()), Signal::SIGTERM).unwrap();
    container.wait().unwrap();
}

#[track_caller]
fn assert_ended_in_order(scratch: &Scratch) {
    let run = scratch.open("out.obs");
    assert_eq!(total(&run, "getppid"), OPENING_CALLS);
    assert_eq!(Vec::from_iter(run.gaps().map(|gap| gap.kind)), [GapKind::Interrupted]);
    assert_eq!(run.tree.alive().count(), 0);
}

fn a_signal_restores_the_terminal_and_ends_the_recording() {
    for signal in [Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGXCPU] {
        let scratch = Scratch::new();
        let screen = Screen::of_unruly(&scratch);
        kill(screen.pid(), signal).unwrap();
        screen.exits(0);
        assert_ended_in_order(&scratch);
    }
}

fn a_file_size_limit_is_stated_on_a_restored_terminal() {
    let scratch = Scratch::new();
    let screen = Screen::of_unruly(&scratch);
    let limit = format!("--fsize={}", screen.file("out.obs").len());
    let mut prlimit = scratch.program("prlimit");
    assert!(prlimit.args([limit, format!("--pid={}", screen.pid())]).status().unwrap().success());
    screen.tmux.press(&["q"]);
    let left = screen.exits(2);
    assert!(left.contains("File too large"), "{left}");
    assert!(!scratch.open("out.obs").is_complete());
}

fn a_hang_up_ends_the_recording() {
    let scratch = Scratch::new();
    let pid = Screen::of_unruly(&scratch).pid();
    // Its parent has gone too, and nothing may be there to reap it.
    wait_until("top has left", || fs::read_link(format!("/proc/{pid}/exe")).is_err());
    assert_ended_in_order(&scratch);
}

fn the_window_may_shrink_to_nothing() {
    let scratch = Scratch::new();
    let screen = Screen::of_unruly(&scratch);
    let resize = |x, y| screen.tmux.ask(&["resize-window", "-x", x, "-y", y]);
    resize("20", "4");
    screen.tmux.shows(&["window too small"]);
    resize("1", "1");
    screen.tmux.press(&["G", "Enter", "Enter"]);
    resize("100", "30");
    screen.tmux.press(&["g"]).shows(&["getppid", "1,234"]);
    screen.tmux.press(&["C-c"]);
    screen.exits(0);
    assert_ended_in_order(&scratch);
}

fn a_terminal_of_no_size_is_taken_as_80_by_24() {
    let scratch = Scratch::new();
    let top = r#"stty rows 0 columns 0; exec "$0" top -- true"#;
    Screen::of(&scratch, &["sh", "-c", top, observatory()]).tmux.shows(&["ended with status 0"]);
}

fn a_failed_command_stays_on_screen_as_failed() {
    let scratch = Scratch::new();
    let screen = Screen::of(&scratch, &[observatory(), "top", "--", "sh", "-c", "exit 7"]);
    screen.tmux.shows(&["FAILED"]);
    screen.tmux.press(&["8"]).shows(&["GAP", "status 7"]);
    screen.tmux.press(&["q"]);
    screen.exits(1);
}

fn a_replay_needs_no_root_and_no_colour() {
    let scratch = Scratch::new();
    scratch.record(&[], &["sh", "-c", "sleep 0.6; uname"]).0.exits(0);
    fs::set_permissions(scratch.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::set_permissions(scratch.path("out.obs"), Permissions::from_mode(0o644)).unwrap();
    let has_colour = |screen: &Screen| {
        let styled = screen.tmux.styled_screen();
        styled.split('\x1b').any(|code| code.starts_with("[3") && !code.starts_with("[39m"))
    };
    for (setting, coloured) in [("NO_COLOR=", true), ("NO_COLOR=1", false)] {
        let top = subject("as-nobody", &[observatory(), "top", "out.obs"]);
        let screen =
            Screen::of(&scratch, &Vec::from_iter(["env", setting].into_iter().chain(words(&top))));
        let tmux = &screen.tmux;
        tmux.shows(&["ended", "━"]);
        assert_eq!(has_colour(&screen), coloured);
        assert!(
            fs::read_to_string(format!("/proc/{}/status", screen.pid()))
                .unwrap()
                .contains("Uid:\t65534")
        );

        tmux.press(&["2"]).shows(&[" 1-17 of "]);
        let wheel_down = "\x1b[<65;10;10M".repeat(7);
        tmux.press(&[&wheel_down]).shows(&[" 6-22 of "]);
        tmux.press(&["/", "uname", "Enter"]).shows(&["uname", " 1 "]);
        tmux.press(&["Home"]).shows(&["PAUSED"]);
        tmux.shows(&["Nothing was seen"]);
        tmux.press(&["Space"]).shows(&["ended", "━"]);
        tmux.press(&["q"]);
        screen.exits(0);
    }
}

fn a_diff_is_browsed_and_keeps_its_exit_status() {
    let scratch = Scratch::new();
    for (file, script) in [("a.obs", ":"), ("b.obs", "umask 77")] {
        scratch.run(&["record", "-o", file, "--", "sh", "-c", script]).exits(0);
    }
    let screen = Screen::of(&scratch, &[observatory(), "diff", "a.obs", "b.obs", "--tui"]);
    screen.tmux.shows(&["+", "umask"]);
    screen.tmux.press(&["Enter"]).shows(&["added umask"]);
    screen.tmux.press(&["q"]);
    screen.exits(1);
}

fn two_runtimes_run_side_by_side() {
    let scratch = Scratch::new();
    let run = [observatory(), "run", "idle", "--runtime", "runc,runsc", "-o", "runs", "--tui"];
    let screen = Screen::of(&scratch, &run);
    screen.tmux.shows(&["finished"]);
    screen.tmux.press(&["6"]).shows(&["runc", "runsc", "complete"]);
    screen.tmux.press(&["4", "/", "futex", "Enter"]).shows(&["guest", "││", "futex"]);
    screen
        .tmux
        .press(&["Tab", "z"])
        .wait("runsc alone", |it| it.contains("sentry") && !it.contains("guest"));
    screen.tmux.press(&["q"]);
    screen.exits(0);
    assert!(
        ["runc", "runsc"]
            .iter()
            .all(|name| scratch.open(&format!("runs/{name}.obs")).is_complete())
    );
}

fn a_run_is_traced_and_recorded_from_its_screen() {
    let scratch = Scratch::new();
    let job = ["--rootfs", "/", "--", "sh", "-c", "while uname; do sleep 0.1; done"];
    let run = [observatory(), "run", "--runtime", "runc", "--tui"];
    let screen = Screen::of(&scratch, &[&run[..], &job].concat());
    let tmux = &screen.tmux;
    tmux.shows(&["Overview"]);
    tmux.press(&["2", "/", "guest uname", "Enter"]).shows(&["matches 1 of"]);
    tmux.press(&["t"]).shows(&["uname("]);
    tmux.press(&["Escape"]).shows(&["matches 1 of"]);
    tmux.press(&["r"]).shows(&["recording to observatory-1.obs"]);
    tmux.press(&["r"]).shows(&["stopped recording"]);
    assert!(total(&scratch.open("observatory-1.obs"), "uname") > 0);
    // Quitting interrupts the job, which would never end.
    tmux.press(&["q"]);
    screen.exits(130);
}

fn without_a_terminal_nothing_is_started() {
    let scratch = Scratch::new();
    let top: &[&str] = &["top", "-o", "out.obs", "--", "touch", "ran"];
    for args in [top, &["top"]] {
        scratch.run(args).exits(2).complains("not a terminal").complains("observatory show");
    }
    scratch.run(&["top", "missing.obs"]).exits(2).complains("cannot read missing.obs");
    assert!(!scratch.path("ran").exists() && !scratch.path("out.obs").exists());
}
