//! Each way in which a microVM fails ends in a message that says why, and leaves no VM.

use std::{fs, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_core::footprint::{Footprint, Run};

use super::monitors::{
    FIRECRACKER, LIBKRUN, busybox_scenario, for_each_monitor, needs_monitor, run,
};
use crate::support::{
    Output, Scratch, Trial, leftovers::assert_nothing_is_left, needs_lab, observatory, wait_until,
};

pub fn tests() -> Vec<Trial> {
    let monitors = for_each_monitor![a_guest_that_panics, a_kernel_that_does_not_boot];
    let others = trials![
        a_library_that_is_not_libkrun,
        no_kvm if needs_lab,
        a_kernel_with_no_virtio_mmio if || needs_monitor(FIRECRACKER),
        a_file_that_is_no_kernel if needs_lab,
        a_monitor_that_is_killed if needs_lab,
    ];
    monitors.into_iter().chain(others).collect()
}

#[track_caller]
fn assert_failed_cleanly(run: &Run) {
    assert!(!run.is_complete());
    assert_eq!(run.tree.alive().count(), 0);
    assert_nothing_is_left(run);
}

fn a_guest_that_panics(monitor: &str) {
    let scratch = Scratch::new();
    let scenario =
        busybox_scenario(&scratch, "echo c >/proc/sysrq-trigger || busybox reboot -f", "");
    let (output, run) = run(&scratch, scenario, monitor, &[]);
    let output = output.exits(1).complains("in step busybox");
    assert!(!output.stderr.contains("timed out"), "{output:?}");
    if monitor != LIBKRUN {
        output.complains("Kernel panic");
    }
    assert_failed_cleanly(&run);
}

/// An ELF file, so only the monitor can tell that it is no kernel.
fn a_kernel_that_does_not_boot(monitor: &str) {
    let scratch = Scratch::new();
    // Of an ELF header, only what says that it is for x86-64.
    scratch.write("vmlinux", [&b"\x7fELF"[..], &[0; 14], &[62, 0], &[0; 8192]].concat());
    let (output, run) = run(&scratch, "idle", monitor, &["--kernel", "vmlinux"]);
    let output = output.exits(1).complains("in set-up").complains("its last output");
    assert!(output.stderr.to_lowercase().contains("kernel"), "{output:?}");
    assert_failed_cleanly(&run);
}

/// The lab's own kernel, with that one module left out of its list.
fn a_kernel_with_no_virtio_mmio() {
    let scratch = Scratch::new();
    let script = "release=$(uname -r); from=/lib/modules/$release; mkdir -p boot .$from
                  cp /boot/vmlinuz-$release boot/vmlinuz; ln -s $from/kernel .$from/kernel
                  grep -v virtio_mmio $from/modules.dep > .$from/modules.dep";
    Output::of(scratch.program("sh").args(["-ec", script])).exits(0);
    let (output, run) = run(&scratch, "idle", FIRECRACKER, &["--kernel", "boot/vmlinuz"]);
    output.exits(1).complains("the kernel needs virtio_mmio");
    assert_failed_cleanly(&run);
}

fn a_library_that_is_not_libkrun() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "no library");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let libc = maps.split_whitespace().find(|word| word.contains("/libc.so")).unwrap();
    for (file, complaint) in
        [("gone.so", "gone.so"), ("notes.txt", "notes.txt"), (libc, "is not libkrun")]
    {
        let binary = format!("libkrun={file}");
        let output = scratch.run(&["run", "--runtime", LIBKRUN, "--binary", &binary]);
        output.exits(2).complains(complaint).complains("install libkrun");
    }
}

fn no_kvm() {
    let scratch = Scratch::new();
    let script = r#"mount -t tmpfs none /dev && mknod /dev/null c 1 3 && exec "$@""#;
    for runtime in [&[LIBKRUN][..], &["runsc", "--platform", "kvm"]] {
        let mut hidden = scratch.program("unshare");
        hidden.args(["--mount", "sh", "-c", script, "sh", observatory(), "run", "--runtime"]);
        Output::of(hidden.args(runtime)).exits(2).complains("/dev/kvm").complains("host with KVM");
    }
}

fn a_file_that_is_no_kernel() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "no kernel");
    for (file, complaint) in [("gone", "is not a file"), ("notes.txt", "is not a Linux kernel")] {
        let output = scratch.run(&["run", "--runtime", LIBKRUN, "--kernel", file]);
        output.exits(2).complains(file).complains(complaint);
    }
}

fn a_monitor_that_is_killed() {
    let scratch = Scratch::new();
    scratch.write("long.toml", "[[step]]\nwork = 'wait'\nrounds = 3000");
    let mut command =
        scratch.command(&["run", "long.toml", "--runtime", LIBKRUN, "--keep-arguments", "-o."]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut monitor = None;
    wait_until("the guest runs", || {
        let so_far = Footprint::open(&scratch.path("libkrun.obs"));
        let mut threads = so_far.iter().flat_map(Footprint::runs).flat_map(|run| run.tree.alive());
        monitor = threads.find(|thread| &*thread.role == "vcpu").map(|thread| thread.pid);
        monitor.is_some()
    });
    kill(Pid::from_raw(monitor.unwrap().cast_signed()), Signal::SIGKILL).unwrap();
    Output::from(child.wait_with_output().unwrap()).exits(1).complains("SIGKILL");
    assert_failed_cleanly(&scratch.open("libkrun.obs"));
}
