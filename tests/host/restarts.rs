//! `watch` under a service manager, and after the clock was set.

use std::{
    fs::{self, File},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    path::Path,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use nix::sys::signal::Signal;

use super::watcher::{IO_URING_SETUP, Watcher, files_in, learn, work};
use crate::support::{Output, Scratch, attached::cgroup_root, subject, wait_until};

pub fn a_service_manager_is_told_of_each_state() {
    let (scratch, name) = (Scratch::new(), format!("e2e-{:x}", fastrand::u64(..)));
    let path = scratch.path("notify");
    for (variable, address) in [
        (path.display().to_string(), SocketAddr::from_pathname(&path)),
        (format!("@{name}"), SocketAddr::from_abstract_name(&name)),
    ] {
        let manager = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        manager.set_nonblocking(true).unwrap();
        // Of a unit's option and a user's, the last wins.
        let flags = "--listen 127.0.0.1:1 --listen 127.0.0.1:0 -- sh";
        let mut watcher =
            Watcher::start_with(&scratch, flags, |command| command.env("NOTIFY_SOCKET", &variable));
        assert_ne!(watcher.connect().peer_addr().unwrap().port(), 1);
        watcher.run("echo it has ${NOTIFY_SOCKET-no socket}");
        assert!(watcher.messages().contains("it has no socket"));
        watcher.reload();
        assert_eq!(watcher.finish(), Some(0));
        let next = || {
            let mut bytes = [0; 256];
            let length = manager.recv(&mut bytes).ok()?;
            Some(str::from_utf8(&bytes[..length]).unwrap().lines().next()?.to_owned())
        };
        let states = Vec::from_iter(std::iter::from_fn(next));
        assert_eq!(states, ["READY=1", "RELOADING=1", "READY=1", "STOPPING=1"]);

        // This is found not to be a program only once the kernel programs are attached.
        let mut failing = scratch.command(&["watch", "--surfaces=syscall", "--", "./events"]);
        Output::of(failing.env("NOTIFY_SOCKET", &variable)).exits(126);
        assert_eq!(next(), None);
    }
}

pub fn the_gap_of_a_restart_lasts_until_the_programs_are_attached() {
    let scratch = Scratch::new();
    let watch = || scratch.run(&["watch", "--surfaces=syscall", "-o", "state", "--", "true"]);
    watch().exits(0);
    let gap = watch().exits(0).json();
    let [from, to] =
        ["from", "to"].map(|it| gap[it].as_str().unwrap().parse::<Timestamp>().unwrap());
    let runs = files_in(&scratch, "state", "watch-");
    let [first, second] = [0, 1].map(|it| scratch.open(runs[it].to_str().unwrap()));
    // Times are cut to whole milliseconds.
    let slack = Duration::from_millis(3);
    assert!(from <= first.header.started + Duration::from(first.elapsed) + slack, "{gap}");
    let first_seen = second.header.started + Duration::from(second.task_events[0].at);
    assert!(gap["kind"] == "not_running" && to + slack >= first_seen, "{gap} {first_seen}");
}

pub fn a_cgroup_is_followed_when_it_is_emptied_or_made_again() {
    let scratch = Scratch::new();
    let cgroup = cgroup_root().join(format!("e2e-{:x}", fastrand::u64(..)));
    fs::create_dir(&cgroup).unwrap();
    let mut watcher = Watcher::start(&scratch, &format!("--learn 0 --cgroup {}", cgroup.display()));
    let serve = |number: u32| {
        let mut service = scratch.program("sh");
        service.args(["-c", "echo $$ >$0/cgroup.procs && exec \"$@\""]).arg(&cgroup);
        Output::of(service.args(subject("work", &[&format!("syscall {number}")]))).exits(0);
    };
    let remove = || wait_until("the cgroup is gone", || fs::remove_dir(&cgroup).is_ok());
    serve(901);
    serve(902);
    for (restarts, pause) in [(1, 0), (2, 300)] {
        remove();
        std::thread::sleep(Duration::from_millis(pause));
        fs::create_dir(&cgroup).unwrap();
        wait_until("it has noticed", || {
            watcher.assert_running();
            watcher.gaps("lost_tasks").len() >= restarts
        });
        serve(902 + u32::try_from(restarts).unwrap());
    }
    remove();
    watcher.signal(Signal::SIGTERM);
    assert_eq!(watcher.finish(), Some(0));
    let events = fs::read_to_string(scratch.path("events")).unwrap();
    assert!((901..=904).all(|number| events.contains(&format!("syscall_{number}"))), "{events}");
}

fn date_in_the_future(path: &Path) {
    let time = SystemTime::now() + Duration::from_secs(50 * 365 * 86_400);
    File::open(path).unwrap().set_modified(time).unwrap();
}

pub fn recordings_from_a_clock_that_was_ahead_are_the_oldest() {
    let scratch = Scratch::new();
    for day in 1..=8 {
        let name = format!("state/watch-2999010{day}T000000.000Z.obs.zst");
        date_in_the_future(&scratch.write(&name, [0; 8100]));
    }
    date_in_the_future(&scratch.write("state/watch.lock", ""));
    let mut watcher = Watcher::of_shell(&scratch, "-o state --rotate 1s --max-size 64K");
    let count = |start| files_in(&scratch, "state", start).len();
    let mut seen = std::collections::BTreeSet::new();
    wait_until("it has rotated", || {
        seen.extend(files_in(&scratch, "state", "watch-20"));
        seen.len() > 1
    });
    watcher.finish();
    assert!(seen.iter().all(|path| path.exists()) && count("watch-2999") < 8);
    let gap = &watcher.gaps("not_running")[0];
    assert!(gap["from"].is_null() && gap["why"].as_str().unwrap().contains("set back"), "{gap}");
}

pub fn a_clock_that_was_ahead_does_not_prolong_learning() {
    for (is_dated_ahead, flags) in [(true, "-o state"), (false, "-o state --learn 1ms")] {
        let scratch = Scratch::new();
        let baseline = learn(&scratch);
        let text = fs::read_to_string(&baseline).unwrap();
        fs::write(&baseline, text.replace("# learning until 1", "# learning until 3")).unwrap();
        if is_dated_ahead {
            date_in_the_future(&baseline);
        }
        for flags in [flags, "-o state"] {
            let mut watcher = Watcher::of_shell(&scratch, flags);
            watcher.run(&work(&[]));
            watcher.wait_for("ended", 1);
            watcher.run(&work(&[IO_URING_SETUP]));
            watcher.finish();
            assert_eq!(watcher.new_names(), ["io_uring_setup"], "{flags}");
        }
    }
}
