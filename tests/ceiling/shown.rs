//! What `show` makes of filters that a known program installs.

use std::thread;

use seccompiler::SeccompAction;
use serde_json::{Value, json};

use crate::support::{Scratch, Trial, needs_x86, raw::refuse, subject};

pub fn tests() -> Vec<Trial> {
    trials![threads_that_differ_are_shown_apart if needs_x86]
}

/// The main thread has no filter, its child has one, and that one's child a second on top.
pub fn uneven_threads(_: &[String]) {
    let child = thread::spawn(|| {
        nix::unistd::getsid(None).unwrap();
        refuse(&[libc::SYS_getpgid], SeccompAction::Errno(1));
        nix::unistd::getpgid(None).unwrap_err();
        nix::unistd::getppid();
        thread::spawn(|| refuse(&[libc::SYS_connect], SeccompAction::Errno(1))).join().unwrap();
    });
    child.join().unwrap();
}

fn threads_that_differ_are_shown_apart() {
    let scratch = Scratch::new();
    scratch.record(&[], &subject("uneven-threads", &[])).0.exits(0);
    let shown = scratch.run(&["show", "out.obs", "--format", "json"]).exits(0).json();
    let mut ceilings = shown["ceilings"].as_array().unwrap().clone();
    ceilings.sort_by_key(|ceiling| ceiling["filters"].as_u64());
    let [bare, one, two] = &ceilings[..] else { panic!("{} ceilings", ceilings.len()) };
    let has = |list: &Value, name: &str| list.as_array().unwrap().contains(&json!(name));

    assert_eq!((&bare["filtered"], &one["filtered"]), (&json!(false), &json!(true)));
    assert!(has(&bare["allowed"], "getpgid"), "no filter is not an empty list");
    assert_eq!(one["refused"], json!({"getpgid": "errno EPERM"}));
    assert_eq!(two["refused"], json!({"getpgid": "errno EPERM", "connect": "errno EPERM"}));
    assert!(has(&one["used"], "getppid") && !has(&one["used"], "getpgid"));
    assert!(has(&one["used_before_filter"], "getsid") && has(&one["never_used"], "getsid"));
    assert_eq!(one["privileges"][0]["no_new_privs"], true);

    scratch
        .run(&["show", "out.obs", "--ceiling"])
        .exits(0)
        .prints("NO FILTER")
        .prints("no x32 guard: on a kernel with x32 it allows getpgid")
        .prints("io_uring is open, and can do the work of connect");
}
