//! `kernel-map`, on a toy kernel that the C compiler builds, and `cves` with that map.

use std::fs;

use serde_json::json;

use super::cves::{column, cves, feed, on_kernel};
use crate::support::{Output, Scratch, Trial, fixtures::with_fixtures, needs_program};

pub fn tests() -> Vec<Trial> {
    trials![
        a_map_tells_built_loaded_and_entered_apart if || needs_program("cc"),
        a_map_of_the_other_architecture_is_refused if || needs_program("cc"),
        what_is_no_kernel_is_refused if || needs_program("cc"),
    ]
}

const BUILD_ID: &str = "0123456789abcdef";
const SOURCES: [(&str, &str); 7] = [
    ("kernel/fork.c", "#include \"sched/deadline.c\"\nint copy_process(int n) { return pick(n); }"),
    (
        "kernel/sched/deadline.c",
        "static inline __attribute__((always_inline)) int pick(volatile int n) { return n * 3; }",
    ),
    (
        "mm/memory.c",
        "static int do_fault(void) { return 1; }\nint handle_mm_fault(void) { return do_fault(); }",
    ),
    (
        "mm/other.c",
        "static int do_fault(void) { return 2; }\nint other(void) { return do_fault(); }",
    ),
    ("mm/nommu.c", "int unused(void) { return 0; }"),
    ("net/tls/tls_sw.c", "int first(void) { return 0; }\nint tls_send(void) { return 3; }"),
    ("net/unix/af_unix.c", "int first(void) { return 0; }\nint unix_send(void) { return 4; }"),
];

fn toy_kernel(scratch: &Scratch, flags: &str) {
    SOURCES.iter().for_each(|(path, text)| drop(scratch.write(&format!("src/{path}"), text)));
    fs::create_dir_all(scratch.path("debug/modules")).unwrap();
    let cc = |args: String| {
        let mut cc = scratch.program("cc");
        Output::of(
            cc.current_dir(scratch.path("src")).args(flags.split(' ')).args(args.split(' ')),
        )
        .exits(0);
    };
    // As a kernel's does, the image keeps its relocations.
    let link = format!("-nostdlib -static -Wl,-e,other,--emit-relocs,--build-id=0x{BUILD_ID}");
    cc(format!("{link} -o ../debug/vmlinux-toy kernel/fork.c kernel/../mm/memory.c mm/other.c"));
    cc("-c -o ../debug/modules/tls.ko net/tls/tls_sw.c".into());
    cc(format!(
        "-c -o ../debug/modules/unix-mod.ko {}",
        scratch.path("src/net/unix/af_unix.c").display()
    ));
}

/// Adds rows of kernel functions to the guest of `new.obs`.
fn entering(scratch: &Scratch, functions: &[(&str, &str)]) {
    let text = fs::read_to_string(scratch.path("new.obs")).unwrap();
    let (body, trailer) = text.trim_end().rsplit_once('\n').unwrap();
    let first = body.lines().filter(|line| line.starts_with(r#"{"row""#)).count();
    let mut lines = vec![body.to_owned()];
    for (id, (name, detail)) in (first..).zip(functions) {
        let row = json!({"sandbox": 1, "role": "guest", "phase": "workload", "surface": "kfunc", "name": name, "detail": detail, "outcome": "ok"});
        lines.extend(
            [json!({"row": row}), json!({"tick": {"at": 1, "counts": [[id, 1]]}})]
                .map(|it| it.to_string()),
        );
    }
    scratch.write("new.obs", format!("{}\n{trailer}\n", lines.join("\n")));
}

fn a_map_tells_built_loaded_and_entered_apart() {
    for flags in ["-gdwarf-4", "-gdwarf-5 -gz"] {
        let scratch = with_fixtures();
        toy_kernel(&scratch, flags);
        scratch
            .run(&["kernel-map", "debug", "--source", "src", "-o", "toy.map"])
            .exits(0)
            .prints("2 modules")
            .prints(BUILD_ID);
        let kernel = |id: &str| json!({"build_id": id, "modules": {"loaded": ["unix_mod"]}});
        on_kernel(&scratch, "6.1.176", kernel(BUILD_ID));
        entering(
            &scratch,
            &[
                ("copy_process", "process"),
                ("do_fault", "memory"),
                ("handle_mm_fault", "memory"),
                ("unix_send", "unix_mod"),
            ],
        );
        let expected = [
            ("kernel/sched/deadline.c", "entered"),
            ("mm/memory.c", "entered"),
            ("net/unix/af_unix.c", "entered"),
            ("mm/other.c", "open"),
            ("mm/moved.c", "open"),
            ("mm/nommu.c", "not-built"),
            ("fs/ntfs3/inode.c", "not-built"),
        ];
        feed(&scratch, &expected.map(|(file, _)| file));
        let with_map =
            |format| cves(&scratch, "new.obs", &["--map", "toy.map", "--format", format]);
        assert_eq!(
            column(&with_map("json").exits(0), "tier"),
            expected.map(|(_, tier)| tier),
            "{flags}"
        );
        let vex = with_map("openvex").exits(0).json();
        let is_clear = |at: usize| vex["statements"][at]["status"] == "not_affected";
        assert_eq!(Vec::from_iter((0..expected.len()).filter(|&at| is_clear(at))), [5, 6]);

        // A module that cannot be read may hold any file.
        scratch.write("debug/modules/broken.ko", "no ELF");
        scratch
            .run(&["kernel-map", "debug", "--source", "src", "-o", "toy.map"])
            .exits(0)
            .complains("broken");
        assert!(!column(&with_map("json"), "tier").contains(&"not-built".to_owned()));
        on_kernel(&scratch, "6.1.176", kernel("ffff"));
        with_map("json").exits(2).complains("the map is for another kernel");
    }
}

fn a_map_of_the_other_architecture_is_refused() {
    let scratch = with_fixtures();
    toy_kernel(&scratch, "-g");
    scratch.write("src/arch/x86/kvm/x86.c", "int run(void) { return 0; }");
    let module = ["-g", "-c", "-o", "../debug/modules/kvm.ko", "arch/x86/kvm/x86.c"];
    Output::of(scratch.program("cc").current_dir(scratch.path("src")).args(module)).exits(0);
    scratch.run(&["kernel-map", "debug", "-o", "toy.map"]).exits(0);
    feed(&scratch, &["mm/memory.c"]);
    cves(&scratch, "arm.obs.zst", &["--map", "toy.map"])
        .exits(2)
        .complains("a kernel for x86_64, and the recording was made on aarch64");
}

fn what_is_no_kernel_is_refused() {
    let scratch = Scratch::new();
    let refused = || scratch.run(&["kernel-map", "debug", "-o", "toy.map"]).exits(2);
    scratch.write("debug/main.c", "int main(void) { return 0; }");
    refused().complains("has no vmlinux");
    Output::of(scratch.program("cc").args(["-g", "-o", "debug/vmlinux", "debug/main.c"])).exits(0);
    refused().complains("not a Linux kernel");
    Output::of(scratch.program("cc").args(["-s", "-o", "debug/vmlinux", "debug/main.c"])).exits(0);
    refused().complains("no debug information");
    assert!(!scratch.path("toy.map").exists());
}
