//! `watch` on a shell of the test's own, which starts sandboxes when it is told to.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use nix::sys::signal::Signal;
use observatory_core::footprint::Footprint;
use serde_json::json;

use super::watcher::{IO_URING_SETUP, SmallDisk, Watcher, files_in, in_bwrap, learn, work};
use crate::support::{Scratch, raw, wait_until};

/// Floods, and then makes a call at which its own filter kills it.
pub fn be_killed(orders: &[String]) {
    crate::support::work::obey(orders);
    raw::confine(&[(libc::SYS_getpgid, libc::SECCOMP_RET_KILL_PROCESS)]);
    raw::call(libc::SYS_getpgid, &[0]);
}

pub fn what_is_beyond_the_learnt_baseline_is_printed_once_and_kept_over_a_restart() {
    let scratch = Scratch::new();
    let baseline = learn(&scratch);
    let check = |file: &PathBuf| {
        let (file, baseline) = (file.to_str().unwrap(), baseline.to_str().unwrap());
        scratch.run(&["check", file, "--sandbox", "1", "--baseline", baseline])
    };
    check(&files_in(&scratch, "state", "watch-")[0]).exits(0);

    let mut watcher = Watcher::of_shell(&scratch, "-o state");
    watcher.run(&work(&[IO_URING_SETUP, IO_URING_SETUP]));
    watcher.run(&work(&[]));
    assert_eq!(watcher.finish(), Some(0));
    let [new] = &watcher.events("new")[..] else { panic!("{:?}", watcher.new_names()) };
    let fields = ["role", "surface", "name", "detail", "interface"].map(|field| new[field].clone());
    assert_eq!(json!(fields), json!(["guest", "syscall", "io_uring_setup", null, "io_uring"]));
    assert_eq!(new["sandbox"], watcher.events("started")[0]["sandbox"]);
    assert!(new["sandbox"]["name"].as_str().unwrap().starts_with("e2e"), "{new}");
    assert_eq!(watcher.events("ended").len(), 2);
    let [gap] = &watcher.events("gap")[..] else { panic!("{:?}", watcher.events("gap")) };
    assert!(gap["kind"] == "not_running" && gap["from"].as_str() < gap["to"].as_str(), "{gap}");
    check(&files_in(&scratch, "state", "watch-")[1]).exits(1).prints("io_uring_setup");
}

pub fn a_reviewed_baseline_is_reloaded_unless_it_is_broken() {
    let scratch = Scratch::new();
    let learnt = learn(&scratch);
    let (text, name) = (fs::read_to_string(&learnt).unwrap(), learnt.file_name().unwrap());
    let name = format!("reviewed/{}", name.display());
    scratch.write(&name, &text);
    let mut watcher = Watcher::of_shell(&scratch, "--baseline reviewed");
    let mut sandboxes = 0;
    let mut news_after = |watcher: &mut Watcher, orders: &[&str]| {
        watcher.run(&work(orders));
        sandboxes += 1;
        watcher.wait_for("ended", sandboxes);
        watcher.new_names()
    };
    assert_eq!(news_after(&mut watcher, &[IO_URING_SETUP]), ["io_uring_setup"]);

    let accepted = text + "USE guest workload syscall io_uring_setup\n";
    scratch.write(&name, format!("\u{feff}{}", accepted.replace('\n', "\r\n")));
    watcher.reload();
    assert_eq!(news_after(&mut watcher, &[IO_URING_SETUP]).len(), 1);

    scratch.write(&name, "usee guest");
    watcher.reload();
    let news = news_after(&mut watcher, &[IO_URING_SETUP, "syscall 999"]);
    assert_eq!(news, ["io_uring_setup", "syscall_999"]);
    let gap = &watcher.events("gap")[0];
    assert!(
        gap["kind"] == "broken_baseline" && gap["why"].as_str().unwrap().contains("usee"),
        "{gap}"
    );
}

pub fn a_flood_is_cut_short_and_hides_neither_an_interface_nor_a_kill() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "--learn 0");
    watcher.run(&in_bwrap("killed-at", &["ioctls 400", IO_URING_SETUP]));
    watcher.finish();
    let (names, ended) = (watcher.new_names(), &watcher.events("ended")[0]);
    assert!(names.len() < 150 && names.contains(&"io_uring_setup".into()), "{names:?}");
    assert_eq!(ended["new_items"], names.len() as u64 + ended["lines_left_out"].as_u64().unwrap());
    assert!(watcher.events("gap").iter().any(|gap| gap["kind"] == "lines_left_out"));
    let [killed] = &watcher.events("killed")[..] else { panic!("{:?}", watcher.events("killed")) };
    assert_eq!([&killed["name"], &killed["action"]], ["getpgid", "kill_process"]);
}

/// The guests' calls of `getppid` in each recording.
fn calls_in_each(scratch: &Scratch, folder: &str) -> Vec<u64> {
    let count = |path: PathBuf| {
        let footprint = Footprint::open(&path).unwrap();
        let rows = footprint.rows().filter(|(row, _)| row.name == "getppid" && row.role.is_guest());
        rows.map(|(_, count)| count).sum()
    };
    files_in(scratch, folder, "watch-").into_iter().map(count).collect()
}

pub fn rotated_recordings_add_up_and_survive_a_kill() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "-o state --rotate 1s");
    watcher.run(&format!("mkfifo orders; {} <orders & exec 3>orders", in_bwrap("work", &[])));
    for _ in 0..3 {
        let files = || files_in(&scratch, "state", "watch-").len();
        let before = files();
        watcher.run("echo getppid 1000 >&3");
        wait_until("it has rotated twice", || files() > before + 1);
    }
    wait_until("all is written", || calls_in_each(&scratch, "state").iter().sum::<u64>() >= 3000);
    watcher.signal(Signal::SIGKILL);
    watcher.finish();
    let calls = calls_in_each(&scratch, "state");
    assert!(calls.iter().sum::<u64>() == 3000 && !calls.contains(&3000), "{calls:?}");

    let files = files_in(&scratch, "state", "watch-");
    let middle = scratch.open(files[files.len() - 2].to_str().unwrap());
    assert!(middle.sandbox().unwrap().name.is_some() && middle.trailer.is_some());
    assert!(middle.confinement().any(|group| group.role.is_guest()));
    scratch.command(&["merge", "-o", "all.obs"]).args(&files).output().unwrap();
    let merged = Footprint::open(&scratch.path("all.obs")).unwrap();
    let count = |is_wanted: fn(&observatory_core::model::Row) -> bool| -> u64 {
        merged.rows().filter(|(row, _)| row.role.is_guest() && is_wanted(row)).map(|it| it.1).sum()
    };
    assert_eq!(count(|row| row.name == "getppid"), 3000);
    // The guest's read was in flight at each rotation.
    assert_eq!(count(|row| row.outcome == observatory_core::model::Outcome::Unfinished), 0);
}

pub fn old_recordings_are_deleted_and_nothing_else_is() {
    let scratch = Scratch::new();
    let write = |name: &str, bytes: usize, days: u64| {
        let file = fs::File::open(scratch.write(&format!("state/{name}"), vec![0; bytes])).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    };
    write("watch-20200101T000000.000Z.obs.zst", 600_000, 0);
    write("watch-20200102T000000.000Z.obs.zst", 600_000, 0);
    write("watch-20200103T000000.000Z.obs.zst", 10, 3);
    write("watch-2-mine.obs.zst", 2_000_000, 30);
    let flags = ["-o", "state", "--keep", "2d", "--max-size", "1M", "--surfaces=syscall"];
    scratch.run(&[&["watch"], &flags[..], &["--", "true"]].concat()).exits(0);
    let left = files_in(&scratch, "state", "watch-2");
    let left = Vec::from_iter(left.iter().map(|path| path.file_name().unwrap().to_str().unwrap()));
    assert_eq!(left[..2], ["watch-2-mine.obs.zst", "watch-20200102T000000.000Z.obs.zst"]);
    assert!(left.len() == 3 && !left[2].starts_with("watch-2020"), "{left:?}");
}

pub fn a_full_disk_pauses_only_the_recording() {
    let scratch = Scratch::new();
    let disk = SmallDisk::mount(&scratch, "disk");
    let mut watcher =
        Watcher::of_shell(&scratch, "-o disk --rotate 1s --learn 0 --listen 127.0.0.1:0");
    disk.fill();
    let why = watcher.wait_for("gap", 1)[0]["why"].to_string();
    assert!(why.contains("paused") && why.contains("No space"), "{why}");
    assert_eq!(watcher.metric("observatory_recording_paused", ""), 1.0);
    watcher.run(&work(&[IO_URING_SETUP]));
    watcher.wait_for("ended", 1);
    assert!(watcher.new_names().contains(&"io_uring_setup".into()));

    disk.free();
    wait_until("it records again", || watcher.metric("observatory_recording_paused", "") == 0.0);
    watcher.run(&work(&["getppid 41"]));
    assert_eq!(watcher.finish(), Some(3));
    assert_eq!(calls_in_each(&scratch, "disk").iter().sum::<u64>(), 42);
    assert!(
        watcher
            .events("gap")
            .iter()
            .any(|gap| gap["kind"] == "not_recorded" && gap["to"].is_string())
    );
}

pub fn slow_and_oversized_requests_do_not_keep_a_scrape_out() {
    let scratch = Scratch::new();
    let mut watcher = Watcher::of_shell(&scratch, "--listen 127.0.0.1:0");
    watcher.run(&work(&["refuse 110", "getppid 7"]));
    let calls = watcher.wait_for("ended", 1)[0]["calls"].as_f64().unwrap();

    let mut slow = Vec::from_iter((0..200).map(|_| watcher.connect()));
    slow.iter_mut().for_each(|stream| _ = stream.write_all(b"GET /metr"));
    let huge =
        watcher.request(&format!("GET /metrics HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(1 << 20)));
    assert!(!huge.contains("observatory_"), "{huge}");
    for (request, status) in [("GET /healthz", "200"), ("POST /metrics", "405"), ("GET /", "404")] {
        let answer = watcher.request(&format!("{request} HTTP/1.1\r\n\r\n"));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    let names = ["calls_total", "refusals_total", "sandboxes_started_total", "sandboxes{"];
    let values = names.map(|name| watcher.metric(&format!("observatory_{name}"), "bubblewrap"));
    assert_eq!(values, [calls, 7.0, 1.0, 0.0]);
    assert!(watcher.metric("observatory_resident_memory_bytes", "") > 1e6);
}

pub fn bad_options_are_refused_before_anything_starts() {
    let (scratch, taken) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    scratch.write("broken.baseline", "usee");
    let address = taken.local_addr().unwrap().to_string();
    let _first = Watcher::of_shell(&scratch, "-o state");
    for (flags, words) in [
        (["--listen", &address], "cannot listen on"),
        (["--listen", "9477"], "give an IP address and a port"),
        (["--baseline", "broken.baseline"], "broken.baseline"),
        (["--rotate", "0"], "at least 1s"),
        (["-o", "state"], "another `observatory watch` is using state"),
    ] {
        scratch
            .run(&[&["watch"], &flags[..], &["--", "touch", "ran"]].concat())
            .exits(2)
            .complains(words);
    }
    assert!(!scratch.path("ran").exists());
}
