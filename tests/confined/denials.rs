//! Denials that are planted one layer at a time, so that the right answer is known.

use std::{
    collections::BTreeSet,
    ffi::CString,
    fs::{self, File},
    net::TcpListener,
    os::unix::{
        fs::{PermissionsExt, chown, symlink},
        process::CommandExt,
    },
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    unistd::{setgid, setuid},
};
use observatory_core::model::GapKind;
use serde_json::Value;

use super::{enter_landlock, launcher, observe, shell};
use crate::{
    host::finding::needs_landlock,
    support::arch::{by_arch, number},
    support::{NOBODY, Scratch, Trial, in_lab, needs_bwrap, raw, subject, subject_command},
};

pub fn tests() -> Vec<Trial> {
    trials![
            #[full(Lab, Newest)]
            #[full(Arm)]
            five_of_each_layer_get_their_object_and_layer if needs_landlock,
            with_too_little_to_go_on_the_possible_layers_are_named if needs_landlock,
            a_sandbox_that_does_not_start_says_why if needs_bwrap,
    a_network_with_no_route_is_a_layer,
            repeats_are_counted_and_a_million_paths_cost_only_a_gap,
        ]
}

const NONE: Option<&str> = None;
const PROFILE: &str = "observatory-e2e";
/// Each layer has a folder of its name with these, and is denied one call on each.
const FILES: [&str; 5] = ["written", "new", "folder", "removed", "link"];

fn change_files(layer: &str) {
    let [written, new, folder, removed, link] = FILES.map(|it| format!("{layer}/{it}"));
    let results = [
        File::options().write(true).open(written).map(drop),
        File::create(new).map(drop),
        fs::create_dir(folder),
        fs::remove_file(removed),
        symlink("x", link),
    ];
    assert!(results.iter().all(Result::is_err), "{layer}: {results:?}");
}

/// The call that the C library makes.
const MKDIR: &str = by_arch("mkdir", "mkdirat");

fn become_nobody() {
    setgid(NOBODY.into()).and(setuid(NOBODY.into())).unwrap();
}

pub fn denied(args: &[String]) {
    let layer = args[0].as_str();
    match layer {
        "seccomp" => raw::confine(
            &["openat", MKDIR, by_arch("unlink", "unlinkat"), by_arch("symlink", "symlinkat")]
                .map(|it| (number(it), raw::errno(libc::EACCES))),
        ),
        "landlock" => enter_landlock(&["r:/"]),
        "file_mode" => become_nobody(),
        "read_only_mount" => {
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
            mount(Some(layer), layer, NONE, MsFlags::MS_BIND, NONE).unwrap();
            mount(
                NONE,
                layer,
                NONE,
                MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY,
                NONE,
            )
            .unwrap();
        }
        "apparmor" if args.len() == 1 => {
            fs::write("/proc/self/attr/exec", format!("exec {PROFILE}")).unwrap();
            panic!("{}", subject_command("denied", &[layer, "confined"]).exec());
        }
        "capability" => return lack_capabilities(),
        "harmless" => {
            raw::confine(&[(libc::SYS_clone3, raw::errno(libc::ENOSYS))]);
            become_nobody();
            (0..10_000)
                .for_each(|number| assert!(File::open(format!("missing-{number}")).is_err()));
            assert!(nix::unistd::access("/etc/passwd", nix::unistd::AccessFlags::W_OK).is_err());
            return std::thread::spawn(|| ()).join().unwrap();
        }
        _ => {}
    }
    change_files(layer);
}

fn lack_capabilities() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    become_nobody();
    let node = CString::new("capability/new").unwrap();
    assert!(chown("capability/written", Some(NOBODY), None).is_err());
    assert!(
        raw::call(
            libc::SYS_mknodat,
            &[
                libc::AT_FDCWD.into(),
                raw::address(node.as_ptr()),
                (libc::S_IFCHR | 0o600).into(),
                0x103
            ]
        ) < 0
    );
    assert!(nix::unistd::chroot("capability").is_err());
    assert!(fs::set_permissions("capability/removed", PermissionsExt::from_mode(0o600)).is_err());
    assert!(TcpListener::bind("0.0.0.0:80").is_err());
}

/// Is denied so many different paths, after one path so many times.
pub fn deny_many(args: &[String]) {
    let [different, same] = [0, 1].map(|at| args[at].parse::<u32>().unwrap());
    raw::confine(&[(number(MKDIR), raw::errno(libc::EPERM))]);
    let paths = (0..same)
        .map(|_| "/\x1b[2Jsame".to_owned())
        .chain((0..different).map(|it| format!("/{it}")));
    paths.for_each(|it| assert!(fs::create_dir(it).is_err()));
}

fn denials(scratch: &Scratch) -> Vec<Value> {
    scratch.run(&["show", "out.obs", "--denied", "--format=json"]).exits(0).json()["denials"]
        .as_array()
        .unwrap()
        .clone()
}

fn prepare(scratch: &Scratch, layer: &str) {
    fs::set_permissions(scratch.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    ["written", "removed"].iter().for_each(|it| drop(scratch.write(&format!("{layer}/{it}"), "")));
    fs::set_permissions(
        scratch.path(layer),
        PermissionsExt::from_mode(if layer == "capability" { 0o777 } else { 0o755 }),
    )
    .unwrap();
}

fn five_of_each_layer_get_their_object_and_layer() {
    let scratch = Scratch::new();
    let mut layers = vec!["seccomp", "capability", "landlock", "read_only_mount", "file_mode"];
    if in_lab() {
        layers.push("apparmor");
        scratch.write("profile", format!("profile {PROFILE} {{ capability, signal, /** mrix, }}"));
        shell(&scratch, "mountpoint -q /sys/kernel/security || mount -t securityfs none /sys/kernel/security; apparmor_parser -Kqr profile").exits(0);
    }
    let (mut script, mut expected) = (String::new(), BTreeSet::new());
    for &layer in &layers {
        prepare(&scratch, layer);
        script += &(subject("denied", &[layer]).join(" ") + " && ");
        let path = |name: &str| {
            scratch
                .path(format!("{layer}/{name}"))
                .display()
                .to_string()
                .trim_end_matches('/')
                .to_owned()
        };
        let objects = match layer {
            "capability" => {
                [path("written"), path("new"), path(""), path("removed"), "0.0.0.0:80".into()]
            }
            _ => FILES.map(path),
        };
        expected.extend(objects.map(|it| (it, layer.to_owned())));
    }
    scratch.write("script", script + &subject("denied", &["harmless"]).join(" "));
    let pairs = |all: &[Value]| {
        Vec::from_iter(all.iter().map(|it| {
            (
                it["object"].as_str().unwrap_or_default().to_owned(),
                it["layer"].as_str().unwrap().to_owned(),
            )
        }))
    };

    let traced = observe(
        &scratch,
        "trace --denied --format json --surfaces capability,lsm -o out.obs -- sh script",
    )
    .exits(0);
    let traced = Vec::from_iter(traced.stdout.lines().map(|it| serde_json::from_str(it).unwrap()));
    for all in [traced, denials(&scratch)] {
        assert_eq!(
            (BTreeSet::from_iter(pairs(&all)), all.len()),
            (expected.clone(), expected.len())
        );
        assert!(all.iter().all(|it| it["fix"].is_string()));
    }
    let text =
        scratch.run(&["show", "out.obs", "--denied"]).prints("grant CAP_NET_BIND_SERVICE").stdout;
    assert!(text.lines().count() <= expected.len() + 5, "{text}");
}

fn with_too_little_to_go_on_the_possible_layers_are_named() {
    let scratch = Scratch::new();
    prepare(&scratch, "file_mode");
    let command = format!("{} setpriv --reuid={NOBODY} touch file_mode/new", launcher("w:/"));
    for (surface, layer) in [("capability", "file_mode"), ("syscall", "unknown")] {
        observe(&scratch, &format!("record --surfaces {surface} -o out.obs -- {command}")).exits(1);
        let first = denials(&scratch).into_iter().find(|it| it["call"] == "openat").unwrap();
        assert_eq!(first["layer"], layer);
        let possible = BTreeSet::from_iter(
            first["possible"].as_array().unwrap().iter().filter_map(Value::as_str),
        );
        assert_eq!(
            possible.contains("landlock")
                && possible.contains("file_mode")
                && first["fix"].is_null(),
            layer == "unknown"
        );
    }
    scratch.record(&["--lean"], &["true"]);
    scratch.run(&["show", "out.obs", "--denied"]).prints("Record again");
}

fn a_sandbox_that_does_not_start_says_why() {
    let scratch = Scratch::new();
    let bwrap = "bwrap --unshare-user --ro-bind / / --dev /dev";
    observe(&scratch, &format!("record -o out.obs -- {bwrap} true")).exits(0);
    assert_eq!(denials(&scratch), [] as [Value; 0]);
    observe(&scratch, &format!("record -o out.obs -- {bwrap} --dir /usr/made-up true")).exits(1);
    let last = denials(&scratch).pop().unwrap();
    assert_eq!([&last["role"], &last["layer"]], ["runtime", "read_only_mount"]);
    assert!(last["object"].as_str().unwrap().ends_with("/usr/made-up"));
}

fn repeats_are_counted_and_a_million_paths_cost_only_a_gap() {
    let scratch = Scratch::new();
    let many = |different: u32, same: u32| {
        format!(
            "{} {}",
            launcher("acct"),
            subject("deny-many", &[&different.to_string(), &same.to_string()]).join(" ")
        )
    };
    let (flood, repeats) = if in_lab() { (20_000, 2000) } else { (1_000_000, 300_000) };
    let script = format!("{} & sleep 0.2; {}; wait", many(flood, 0), many(3, repeats));
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["sh", "-c", &script]);
    output.exits(0);
    let gaps = BTreeSet::from_iter(run.gaps().map(|it| (it.kind, it.sandbox.unwrap().0)));
    assert_eq!(gaps, [(GapKind::LostDenials, 1)].into());
    assert!(fs::metadata(scratch.path("out.obs")).unwrap().len() < 4 << 20);
    let listed = |id: u32| {
        run.denials
            .iter()
            .filter(move |(it, _)| it.sandbox.0 == id && it.call == "mkdir")
            .map(|(_, count)| count)
            .sum::<u64>()
    };
    assert_eq!(listed(1) + run.gaps().filter_map(|it| it.count).sum::<u64>(), u64::from(flood));
    assert_eq!(listed(2), u64::from(repeats) + 3);
    let text =
        scratch.run(&["show", "out.obs", "--denied", "--sandbox=2"]).prints("\\x1b[2Jsame").stdout;
    assert!(!text.contains('\x1b'));
}

fn a_network_with_no_route_is_a_layer() {
    let scratch = Scratch::new();
    observe(&scratch, "record -o out.obs -- unshare -npmf busybox nc 127.0.0.2 443").exits(1);
    let [only] = &denials(&scratch)[..] else { panic!() };
    assert_eq!([&only["object"], &only["layer"]], ["127.0.0.2:443", "network"]);
}
