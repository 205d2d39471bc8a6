//! Calls that do not take the usual way into the kernel.

use std::fs;

use libc::*;
use observatory_core::model::{Action, Mode};

use crate::support::{
    Need, Scratch, Trial,
    expect::{MODES, assert_calls, flags, record},
    needs_lab, needs_x86, raw,
    raw::{call, call_32_bit},
    subject,
};

const TIME: i64 = 201;
const TIME_IN_THE_VSYSCALL_PAGE: usize = 0xffff_ffff_ff60_0400;

pub fn tests() -> Vec<Trial> {
    trials![
        #[never(Arm, ArmNewest)]
        calls_through_the_vsyscall_page_are_counted if needs_vsyscall_page,
        #[never(Arm, ArmNewest)]
        a_refused_vsyscall_has_its_name_and_its_action if needs_vsyscall_page,
        a_32_bit_ioctl_reaches_a_default_hook if needs_lab,
    ]
}

fn needs_vsyscall_page() -> Need {
    needs_x86()?;
    let has_page = fs::read_to_string("/proc/self/maps").unwrap().contains("[vsyscall]");
    if has_page { Ok(()) } else { Err("this kernel was booted with no vsyscall page".into()) }
}

/// Asks for the time five times, under a filter with this verdict if there is one.
pub fn call_the_page(args: &[String]) {
    if let Some(verdict) = args.first() {
        call(SYS_prctl, &[PR_SET_DUMPABLE.into(), 0]);
        raw::confine(&[(TIME, verdict.parse().unwrap())]);
    }
    // SAFETY: the kernel emulates a function of this type at this address.
    let time: extern "C" fn(*mut i64) -> i64 =
        unsafe { std::mem::transmute(TIME_IN_THE_VSYSCALL_PAGE) };
    (0..5).for_each(|_| _ = time(std::ptr::null_mut()));
}

fn calls_through_the_vsyscall_page_are_counted() {
    for mode in MODES {
        assert_calls(&record(mode, &subject("vsyscall", &[])).1, "time", &[("entered", 5)]);
    }
}

fn a_refused_vsyscall_has_its_name_and_its_action() {
    let under = |verdict: u32| subject("vsyscall", &[&verdict.to_string()]);
    let (_, run) = record(Mode::Default, &under(raw::errno(EROFS)));
    assert_calls(&run, "time", &[("refused errno EROFS", 5)]);

    let (output, run) =
        Scratch::new().record(flags(Mode::Default), &under(SECCOMP_RET_KILL_PROCESS));
    output.exits(128 + SIGSYS);
    let refusals: Vec<_> = run.refusals.iter().map(|it| (&*it.syscall, it.action)).collect();
    assert_eq!(refusals, [("time", Action::KillProcess)]);
}

pub fn make_a_32_bit_ioctl(_: &[String]) {
    const IOCTL: i64 = 54;
    assert_eq!(call_32_bit(IOCTL, [STDIN_FILENO.into(), FIOCLEX.cast_signed(), 0]), 0);
}

fn a_32_bit_ioctl_reaches_a_default_hook() {
    let (output, run) = Scratch::new().record(&["--surfaces=lsm"], &subject("ioctl-32", &[]));
    output.exits(0);
    let hooks = run.rows().filter(|(row, _)| {
        row.name.starts_with("file_ioctl") && row.detail.as_deref() == Some("FIOCLEX")
    });
    assert_eq!(hooks.map(|(_, count)| count).sum::<u64>(), 1);
}
