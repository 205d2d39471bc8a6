//! `trace --user-stack`, on programs whose functions are known.

use std::fs;

use crate::support::{Output, Scratch, observatory};

/// With an argument, it first deletes its own file.
const PROGRAM: &str = "
    #include <unistd.h>
    __attribute__((noinline)) int inner(void) { return getppid() + 1; }
    __attribute__((noinline)) int outer(void) { return inner() + 1; }
    int main(int count, char **words) {
        if (count > 1) unlink(words[0]);
        int result = outer();
        usleep(500000);
        return !result;
    }";

fn compile(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("app.c", PROGRAM);
    fs::create_dir(scratch.path("root")).unwrap();
    let mut compiler = scratch.program("cc");
    Output::of(compiler.args(["-O2", "-o", "root/app", "app.c"]).args(flags.split(' '))).exits(0);
    scratch
}

/// The stack of each call of `syscall`.
fn stacks(scratch: &Scratch, filter: &[&str], command: &[&str]) -> Vec<Vec<String>> {
    let mut trace = scratch.command(&["trace", "--user-stack", "--format", "json"]);
    let output = Output::of(trace.args(filter).arg("--").args(command)).exits(0);
    let events = output.stdout.lines().flat_map(serde_json::from_str::<serde_json::Value>);
    events.flat_map(|event| serde_json::from_value(event["user_stack"].clone())).collect()
}

fn stack_of_getppid(scratch: &Scratch, command: &[&str]) -> Vec<String> {
    stacks(scratch, &["--syscall", "getppid"], command).pop().unwrap()
}

#[track_caller]
fn assert_whole(stack: &[String]) {
    let functions = Vec::from_iter(stack.iter().map(|frame| frame.split('+').next().unwrap()));
    assert!(functions[0].ends_with("getppid"), "{stack:?}");
    assert_eq!(functions[1..4], ["inner", "outer", "main"], "{stack:?}");
    assert_eq!(functions.last(), Some(&"_start"), "{stack:?}");
}

pub fn a_stack_is_whole_without_frame_pointers() {
    assert_whole(&stack_of_getppid(&compile("-fomit-frame-pointer"), &["root/app"]));
}

pub fn a_deleted_program_is_still_named() {
    assert_whole(&stack_of_getppid(&compile("-fomit-frame-pointer"), &["root/app", "delete"]));
}

pub fn a_program_inside_a_container_is_named() {
    let scratch = compile("-static");
    scratch.write("job.toml", "rootfs = 'root'\n[[step]]\nname = 'app'\ncommand = ['/app']\n");
    let run = [observatory(), "run", "job.toml", "--runtime", "runc"];
    let found = stacks(&scratch, &["--syscall", "getppid", "--role", "guest"], &run);
    assert_whole(found.last().unwrap());
}

pub fn a_go_program_is_named_though_stripped() {
    let found = stacks(&Scratch::new(), &["--syscall", "write"], &["runsc", "--version"]);
    let frames = found.concat();
    assert!(frames.iter().any(|it| it.starts_with("os.(*File).Write+0x")), "{frames:?}");
    assert!(frames.iter().any(|it| it.starts_with("main.main+0x")), "{frames:?}");
}

pub fn a_stack_that_cannot_be_followed_says_so() {
    let scratch =
        compile("-fomit-frame-pointer -fno-asynchronous-unwind-tables -fno-unwind-tables");
    let stack = stack_of_getppid(&scratch, &["root/app"]);
    assert!(stack[1].starts_with("inner+0x"), "{stack:?}");
    assert!(stack.last().unwrap().starts_with("(cut short"), "{stack:?}");
}

pub fn the_loader_is_the_bottom_of_its_stack() {
    let found = stacks(&Scratch::new(), &["--syscall", "openat"], &["sleep", "0.5"]);
    assert!(found[0].iter().all(|frame| frame.contains("ld-linux")), "{:?}", found[0]);
}

pub fn a_stripped_or_malformed_program_gives_offsets() {
    /// Where an ELF header says that the sections are. The kernel does not look at those.
    const SECTIONS: std::ops::Range<usize> = 0x28..0x30;
    let scratch = compile("-s");
    for is_malformed in [false, true] {
        if is_malformed {
            let mut bytes = fs::read(scratch.path("root/app")).unwrap();
            bytes[SECTIONS].fill(0x7f);
            scratch.write("root/app", bytes);
        }
        let stack = stack_of_getppid(&scratch, &["root/app"]);
        assert!(stack[1].starts_with("app+0x"), "{stack:?}");
    }
}
