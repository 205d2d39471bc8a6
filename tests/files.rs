//! Files as commands read and write them: streams, damage, full disks and rival writers.

mod expansion;
mod sandboxes;

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Stdio,
};

use nix::{
    sys::{
        signal::{Signal, kill},
        stat::Mode,
    },
    unistd::{Pid, mkfifo},
};
use observatory_core::{files::Reader, footprint::Footprint, model::GapKind};

use crate::support::{
    Output, Scratch, Subject, Trial,
    expect::{assert_calls, assert_gaps},
    fixtures::with_fixtures,
    mounts, observatory, wait_until,
    work::Recorder,
};

pub const SUBJECTS: &[Subject] = &[];

pub fn tests() -> Vec<Trial> {
    let own = trials![
        a_flipped_bit_never_passes_for_a_complete_recording,
        checksums_survive_an_editor_and_can_be_removed,
        a_full_disk_leaves_the_old_file_as_it_was,
        a_file_size_limit_is_a_write_error,
        a_command_gets_the_default_signal_actions,
        a_file_that_is_being_recorded_is_refused_to_other_writers,
        a_pipe_with_no_reader_does_not_outlast_sigterm,
        a_dash_is_a_standard_stream,
        a_recording_goes_to_standard_output_unmixed,
        a_large_compressed_recording_opens_from_a_pipe,
        a_file_name_cannot_reach_the_terminal,
    ];
    own.into_iter().chain(expansion::tests()).chain(sandboxes::tests()).collect()
}

/// Runs `observatory ARGS…` at the end of a pipe.
fn piped(scratch: &Scratch, input: &[u8], args: &[&str]) -> Output {
    let mut command = scratch.command(args);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that refuses its input need not read all of it.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap().into()
}

fn a_flipped_bit_never_passes_for_a_complete_recording() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    for name in ["small.obs", "small.obs.zst"] {
        sandboxes::write(&scratch, name, sandboxes::records(false));
        let (whole, bytes) = (scratch.open(name), fs::read(scratch.path(name)).unwrap());
        assert!(whole.is_complete());
        for _ in 0..600 {
            let (mut bytes, byte) = (bytes.clone(), random.usize(..bytes.len()));
            bytes[byte] ^= 1 << random.u8(..8);
            let reader = Reader::new(std::io::Cursor::new(bytes), 0, name.into());
            if let Ok(read) = reader.and_then(Footprint::read) {
                assert!(!read.is_complete() || read.runs().eq([&whole]), "{name}, byte {byte}");
            }
        }
    }
}

fn checksums_survive_an_editor_and_can_be_removed() {
    let scratch = Scratch::new();
    sandboxes::write(&scratch, "a.obs", sandboxes::records(true));
    let text = fs::read_to_string(scratch.path("a.obs")).unwrap();
    scratch.write("saved.obs", format!("\u{feff}{}", text.replace('\n', " \r\n\r\n")));
    assert_eq!(scratch.open("saved.obs"), scratch.open("a.obs"));

    let gapless = text.split_inclusive('\n').filter(|line| !line.starts_with("{\"gap\""));
    for edited in [gapless.collect(), text.replace("\"web\"", "\"www\"")] {
        scratch.write("edited.obs", edited);
        scratch.run(&["show", "edited.obs"]).exits(2).complains("checksum").complains("crc32");
    }
    let mut sed = scratch.program("sed");
    Output::of(sed.args(["-i", r#"s/,"crc32":"[0-9a-f]*"//"#, "edited.obs"])).exits(0);
    scratch.run(&["show", "edited.obs", "--sandbox=www"]).exits(0);
}

fn a_full_disk_leaves_the_old_file_as_it_was() {
    let scratch = with_fixtures();
    let disk = scratch.path("disk");
    fs::create_dir(&disk).unwrap();
    mounts::with_tmpfs(&disk, "size=4k", || {
        let old = scratch.write("disk/old", "# kept\n");
        for command in [
            "export format-1.obs --to oci-seccomp -o disk/old",
            "merge format-1.obs -o disk/old",
            "check format-1.obs --update --baseline disk/old",
        ] {
            let output = scratch.run(&Vec::from_iter(command.split(' ')));
            output.exits(2).complains("No space left").complains("unchanged");
            assert_eq!(fs::read_to_string(&old).unwrap(), "# kept\n");
            assert_eq!(fs::read_dir(&disk).unwrap().count(), 1);
        }
    });
}

fn a_file_size_limit_is_a_write_error() {
    let scratch = with_fixtures();
    for (command, status) in [
        ("export format-1.obs --to perfetto -o out", 2),
        ("merge format-1.obs -o out", 2),
        ("check format-1.obs --update --baseline out", 2),
        ("show format-1.obs > report", 2),
        ("agent write agent", 2),
        ("run idle --runtime runc -o runs", 2),
        ("record --surfaces=syscall -o out.obs -- true", 125),
    ] {
        let script = format!("ulimit -f 1; exec \"$0\" {command}");
        let output = Output::of(scratch.program("sh").args(["-c", &script, observatory()]));
        output.exits(status).complains("File too large");
        assert!(!scratch.path("out").exists(), "{command}");
    }
}

fn a_command_gets_the_default_signal_actions() {
    let scratch = Scratch::new();
    let report = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"];
    let alone = Output::of(scratch.program(report[0]).args(&report[1..])).exits(0);
    assert_eq!(scratch.record(&["--surfaces=syscall"], &report).0.exits(0).stdout, alone.stdout);
}

fn a_file_that_is_being_recorded_is_refused_to_other_writers() {
    let scratch = with_fixtures();
    let mut first = Recorder::start(&scratch, "out.obs");
    first.order("getppid 7");
    let second = scratch.run(&["record", "--surfaces=syscall", "-o", "out.obs", "--", "true"]);
    second.exits(125).complains("another observatory is writing out.obs");
    scratch
        .run(&["merge", "format-1.obs", "-o", "out.obs"])
        .exits(2)
        .complains("another observatory");
    first.finish().exits(0);
    let run = scratch.open("out.obs");
    assert_calls(&run, "getppid", &[("ok", 7)]);
    assert_gaps(&run, &[] as &[GapKind]);
}

fn a_pipe_with_no_reader_does_not_outlast_sigterm() {
    let scratch = Scratch::new();
    mkfifo(&scratch.path("pipe"), Mode::S_IRWXU).unwrap();
    let mut record = scratch.command(&["record", "--surfaces=syscall", "-o", "pipe", "--", "true"]);
    let mut child = record.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the recorder opens the pipe", || {
        let mut threads = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().flatten();
        threads.any(|task| fs::read(task.path().join("comm")).is_ok_and(|name| name == b"writer\n"))
    });
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
    wait_until("the recorder ends", || child.try_wait().unwrap().is_some());
    Output::from(child.wait_with_output().unwrap()).exits(125).complains("something reads it");
}

fn a_dash_is_a_standard_stream() {
    let scratch = Scratch::new();
    sandboxes::write(&scratch, "a.obs", sandboxes::records(false));
    let bytes = fs::read(scratch.path("a.obs")).unwrap();
    for command in [
        "show FILE",
        "show FILE --sandbox web",
        "diff FILE a.obs",
        "check FILE --baseline a.obs",
        "check a.obs --baseline FILE",
        "check FILE --update --baseline -",
        "merge FILE -o -",
        "export FILE --to perfetto -o -",
    ] {
        let with = |file| {
            Vec::from_iter(command.split(' ').map(|word| if word == "FILE" { file } else { word }))
        };
        let expected = scratch.run(&with("a.obs")).exits(0);
        assert!(!expected.answer().is_empty(), "{command}");
        let output = piped(&scratch, &bytes, &with("-")).exits(0);
        assert_eq!(output.answer(), expected.answer(), "{command}");
    }
    piped(&scratch, &bytes, &["diff", "-", "-"]).exits(2).complains("only once");
    scratch
        .run(&["trace", "-o", "-", "--", "true"])
        .exits(125)
        .complains("standard output is taken");
    assert!(!scratch.path("-").exists());
}

fn a_recording_goes_to_standard_output_unmixed() {
    let scratch = Scratch::new();
    let mut record =
        scratch.command(&["record", "--surfaces=syscall", "-o", "-", "--", "echo", "said"]);
    Output::of(record.stdout(File::create(scratch.path("out.obs")).unwrap()))
        .exits(0)
        .complains("said\n");
    assert_gaps(&scratch.open("out.obs"), &[]);
}

fn a_large_compressed_recording_opens_from_a_pipe() {
    let mut packed = zstd::encode_all(&include_bytes!("fixtures/format-1.obs")[..], 1).unwrap();
    // 70 MB in all, which is past what any file may expand to. A kind from the future is quick to skip.
    let mut random = fastrand::Rng::with_seed(1);
    let noise = String::from_iter((0..10_000).map(|_| random.alphanumeric()));
    let line = format!("{{\"future\":{{\"text\":\"{noise}{}\"}}}}\n", " ".repeat(990_000));
    packed.extend(zstd::encode_all(line.as_bytes(), 1).unwrap().repeat(70));
    piped(&Scratch::new(), &packed, &["show", "-", "--summary"])
        .exits(0)
        .prints("no event was lost");
}

fn a_file_name_cannot_reach_the_terminal() {
    let (scratch, name) = (with_fixtures(), "absent/\x1b[2J");
    for command in [
        "show FILE",
        "show format-1.obs FILE",
        "top FILE",
        "merge format-1.obs -o FILE",
        "check format-1.obs --baseline FILE",
        "export format-1.obs --to perfetto -o FILE",
        "advisories runc --osv FILE",
    ] {
        let args = command.split(' ').map(|word| if word == "FILE" { name } else { word });
        let output = scratch.run(&Vec::from_iter(args)).exits(2).complains("absent/");
        assert!(!output.stderr.contains('\x1b'), "{command}: {:?}", output.stderr);
    }
    let error = Footprint::open(Path::new(name)).unwrap_err();
    assert_eq!(error.to_string(), r"cannot read absent/\x1b[2J");
}
