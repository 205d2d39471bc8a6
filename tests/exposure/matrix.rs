//! Holds `exposure` to the agent's real probes: it must say open for just what a sandbox can get to work.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    io::{BufRead, BufReader},
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
    path::Path,
    process::{Command, Stdio},
};

use observatory_common::protocol::PROBES;
use observatory_core::{
    analysis::{export::Draft, seccomp::Profile},
    model::{PrimitiveVerdict, names},
};
use serde_json::{Value, json};

use super::guest::{SHARED, WAYS};
use crate::support::{
    Scratch, Trial,
    arch::{NATIVE, by_arch},
    in_lab, needs_bwrap, needs_lab,
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Arm)]
        the_default_profile_and_its_changes,
        a_profile_that_allows_user_namespaces_and_its_changes,
        added_capabilities,
        containers_in_a_user_namespace,
        privileged_and_unprivileged_containers,
        devices_and_sockets_that_were_passed_in_and_their_changes,
        bubblewrap if needs_bwrap,
        the_profiles_of_run_and_runsc,
        the_hosts_settings_close_what_they_are_said_to if needs_lab,
    ]
}

/// Each interface's entry in the answer.
type Answer = BTreeMap<String, Value>;

fn by_interface(json: &Value) -> Answer {
    let entries = json["exposure"].as_array().unwrap().iter();
    entries.map(|it| (it["interface"].as_str().unwrap().to_owned(), it.clone())).collect()
}

fn is_open(entry: &Value) -> bool {
    assert!(entry["state"] != "unknown" || can_be_undone(entry), "{entry:#}");
    entry["state"] != "closed"
}

/// The guest does not try to take over the host, so it cannot settle such an answer.
fn can_be_undone(entry: &Value) -> bool {
    entry["why"].as_str().unwrap().contains("could undo")
}

/// A test may load modules only into a kernel that is thrown away afterwards.
fn may_probe_everything() -> bool {
    in_lab() || !Path::new("/proc/modules").exists()
}

/// A folder with the agent and this program, which any user may read.
fn shared_folder() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("shared/e2e", "");
    scratch.run(&["agent", "write", "shared/agent"]).exits(0);
    for folder in ["shared/out", "root/tmp", "root/run"] {
        fs::create_dir_all(scratch.path(folder)).unwrap();
    }
    for folder in ["", "shared/out", "root"] {
        fs::set_permissions(scratch.path(folder), PermissionsExt::from_mode(0o777)).unwrap();
    }
    for folder in ["bin", "lib", "lib64"] {
        symlink(format!("usr/{folder}"), scratch.path("root").join(folder)).unwrap();
    }
    scratch
}

fn guest_command() -> Vec<String> {
    let flags =
        [may_probe_everything().then_some("--allow-module-load"), in_lab().then_some("--kvm")];
    let words =
        ["/shared/e2e", "subject", "every-way"].into_iter().chain(flags.into_iter().flatten());
    words.map(String::from).collect()
}

/// Judges the running sandbox, then lets it probe, and checks that both agree.
fn agree(scratch: &Scratch, mut sandbox: Command, target: impl Fn(u32) -> [String; 2]) -> Answer {
    let mut child = sandbox.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "{sandbox:?}");
    let [flag, value] = target(child.id());
    let judged = scratch.run(&["exposure", &flag, &value, "--duration", "0", "--format", "json"]);
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
    let answer = by_interface(&judged.exits(0).json());

    let (mut works, mut skipped) = (BTreeSet::new(), BTreeSet::new());
    for way in WAYS {
        let file = format!("shared/out/{way}");
        let printed = fs::read_to_string(scratch.path(&file)).unwrap();
        works.extend(
            printed.lines().filter_map(|line| line.strip_prefix("works ")).map(String::from),
        );
        if way == "plain" || printed.lines().count() > PROBES.len() {
            let survey = scratch.run(&["agent", "read", &file, "--format", "json"]).json();
            let probes = survey["primitives"].as_array().unwrap();
            assert_eq!(probes.len(), PROBES.len(), "{way}: {printed}");
            let name = |probe: &Value| probe["name"].as_str().unwrap().to_owned();
            works.extend(probes.iter().filter(|it| it["works"] == true).map(name));
            skipped.extend(probes.iter().filter(|it| it["guest"] == "skipped").map(name));
        }
    }
    // Only the lab has a /dev/kvm that a test may open.
    skipped.extend((!in_lab()).then(|| "kvm".to_owned()));
    // The guest tries `socketpair` on most families only where it may load their modules.
    let is_untried =
        |name: &&String| !may_probe_everything() && answer[*name]["via"] == json!(["socketpair"]);
    skipped.extend(answer.keys().filter(is_untried).cloned());
    let differs = |probe: &&str| match works.contains(*probe) {
        true => !is_open(&answer[*probe]),
        false => {
            is_open(&answer[*probe]) && !can_be_undone(&answer[*probe]) && !skipped.contains(*probe)
        }
    };
    let wrong = Vec::from_iter(
        PROBES.into_iter().filter(differs).map(|it| format!("{it}: {}", answer[it]["why"])),
    );
    assert!(wrong.is_empty(), "these work: {works:?}\nbut: {wrong:#?}");
    answer
}

/// The config.json of a container, but for its files.
#[derive(Clone)]
struct Container(Value);

impl Container {
    /// With the confinement that `run` gives by default.
    fn default() -> Self {
        let mut profile: Value =
            toml::from_str(include_str!("../../scenarios/profiles/default.toml")).unwrap();
        // runc takes no `archMap`, which is an engine's to resolve.
        let own = &profile["seccomp"]["archMap"][by_arch(0, 1)];
        let others = own["subArchitectures"].as_array().unwrap();
        profile["seccomp"]["architectures"] =
            json!(Vec::from_iter([&own["architecture"]].into_iter().chain(others)));
        let namespaces =
            ["pid", "network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
        let container = Self(json!({
            "ociVersion": "1.0.2",
            "root": {"path": "root"},
            "process": {"args": guest_command(), "cwd": "/tmp", "user": {"uid": 0, "gid": 0}},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
                {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {
                "namespaces": namespaces,
                "resources": {"devices": [{"allow": false, "access": "rwm"}]},
                "devices": [],
                "maskedPaths": profile["maskedPaths"],
                "readonlyPaths": profile["readonlyPaths"],
                "seccomp": profile["seccomp"],
            },
        }));
        container.capabilities(|all| {
            *all = serde_json::from_value(profile["capabilities"].clone()).unwrap()
        })
    }

    fn capabilities(mut self, change: impl FnOnce(&mut Vec<String>)) -> Self {
        let sets = &mut self.0["process"]["capabilities"];
        let mut all = serde_json::from_value(sets["bounding"].clone()).unwrap_or_default();
        change(&mut all);
        *sets = json!({"bounding": all, "permitted": all, "effective": all});
        self
    }

    fn adding(self, added: &[&str]) -> Self {
        self.capabilities(|all| all.extend(added.iter().map(|&name| name.to_owned())))
    }

    fn set(mut self, pointer: &str, value: Value) -> Self {
        *self.0.pointer_mut(pointer).unwrap() = value;
        self
    }

    fn push(mut self, pointer: &str, value: Value) -> Self {
        self.0.pointer_mut(pointer).unwrap().as_array_mut().unwrap().push(value);
        self
    }

    fn unfiltered(self) -> Self {
        self.set("/linux/seccomp", Value::Null)
    }

    /// With a filter that allows each call by name, so that rules can be taken out of it.
    fn allowing_all(self) -> Self {
        let names = Vec::from_iter(NATIVE.syscalls().map(|(_, name)| name));
        self.set("/linux/seccomp/syscalls", json!([{"names": names, "action": "SCMP_ACT_ALLOW"}]))
    }

    fn in_user_namespace(mut self) -> Self {
        let map = json!([{"containerID": 0, "hostID": 200_000, "size": 65_536}]);
        (self.0["linux"]["uidMappings"], self.0["linux"]["gidMappings"]) = (map.clone(), map);
        self.push("/linux/namespaces", json!({"type": "user"}))
    }

    fn with_device(self, path: &str, minor: u32, is_allowed: bool) -> Self {
        let rule =
            json!({"allow": is_allowed, "type": "c", "major": 10, "minor": minor, "access": "rwm"});
        let node =
            json!({"path": path, "type": "c", "major": 10, "minor": minor, "fileMode": 0o600});
        let with_node = self.push("/linux/devices", node);
        if is_allowed { with_node.push("/linux/resources/devices", rule) } else { with_node }
    }

    fn binding(self, source: impl AsRef<Path>, target: &str, mode: &str) -> Self {
        let source = source.as_ref();
        self.push("/mounts", json!({"destination": target, "type": "bind", "source": source, "options": ["rbind", mode]}))
    }

    fn check(&self) -> Answer {
        let (scratch, id) = (shared_folder(), format!("exposure-{:016x}", fastrand::u64(..)));
        // It is too large to be searched for device nodes in time.
        let usr =
            json!({"source": "/usr", "destination": "/usr", "options": ["rbind", "ro", "nodev"]});
        let whole =
            (self.clone().push("/mounts", usr).binding(scratch.path("shared"), SHARED, "rw"))
                .binding(env::current_exe().unwrap(), "/shared/e2e", "ro");
        scratch.write("config.json", whole.0.to_string());
        let mut runc = scratch.program("runc");
        runc.args(["run", &id]);
        agree(&scratch, runc, |_| ["--container".into(), id.clone()])
    }

    /// Makes each change that is suggested for the container alone, and checks that it closes the interface.
    fn check_changes(&self, answer: &Answer, interfaces: &[&str]) {
        // Emulated, each container takes many seconds.
        for &interface in interfaces.iter().take(if in_lab() { 1 } else { usize::MAX }) {
            let fixes = answer[interface]["close_with"].as_array().unwrap().iter();
            let changed = Vec::from_iter(fixes.filter_map(|fix| {
                Some((fix, fix["steps"].as_array()?.iter().try_fold(self.clone(), Self::apply)?))
            }));
            assert!(!changed.is_empty(), "{:#}", answer[interface]);
            for (fix, container) in changed {
                assert_eq!(container.check()[interface]["state"], "closed", "{fix:#}");
            }
        }
    }

    /// `None` for a change to the host.
    fn apply(mut self, step: &Value) -> Option<Self> {
        let has = |list: &str, item: &str| step[list].as_array().unwrap().contains(&item.into());
        Some(match step["kind"].as_str()? {
            "seccomp" => {
                let interface = step["interface"].as_str()?.to_owned();
                let seccomp = &mut self.0["linux"]["seccomp"];
                let mut draft =
                    Draft::from(serde_json::from_value::<Profile>(seccomp.take()).unwrap());
                draft.close(&[interface]).unwrap();
                *seccomp = draft.json();
                self
            }
            "capability" => self.capabilities(|all| all.retain(|name| !has("capabilities", name))),
            // runc 1.1 itself allows /dev/net/tun, whatever the configuration says.
            "device" if step["device"] == "tun" => return None,
            "device" => self
                .set("/linux/devices", json!([]))
                .set("/linux/resources/devices", json!([{"allow": false, "access": "rwm"}])),
            "mount" => {
                self.0["mounts"]
                    .as_array_mut()?
                    .retain(|it| !has("files", it["destination"].as_str().unwrap()));
                self.push("/linux/readonlyPaths", json!("/proc/sys"))
            }
            _ => return None,
        })
    }
}

fn the_default_profile_and_its_changes() {
    let container = Container::default();
    let answer = container.check();
    assert_eq!([&answer["kvm"]["state"], &answer["nf_tables"]["state"]], ["closed"; 2]);
    assert_eq!(answer["af_vsock"]["via"][0], by_arch("other_abi", "socketpair"));
    container.check_changes(&answer, &["af_vsock", "af_packet", "ptrace", "sysv_msg"]);
}

fn a_profile_that_allows_user_namespaces_and_its_changes() {
    let container = Container::default().allowing_all();
    let answer = container.check();
    assert_eq!(answer["nf_tables"]["via"][0], "user_namespace");
    container.check_changes(&answer, &["nf_tables", "io_uring", "mount", "keyring"]);
}

fn added_capabilities() {
    let answer = Container::default().adding(&["CAP_NET_ADMIN", "CAP_SYS_ADMIN"]).check();
    assert_eq!([&answer["nf_tables"]["state"], &answer["mount"]["state"]], ["open", "closed"]);
    let container =
        Container::default().allowing_all().adding(&["CAP_SYS_ADMIN", "CAP_DAC_READ_SEARCH"]);
    let answer = container.check();
    assert_eq!(answer["core_pattern"]["via"][0], "mount");
    container.check_changes(&answer, &["core_pattern", "bpf"]);
}

fn containers_in_a_user_namespace() {
    let answer = Container::default().in_user_namespace().check();
    assert_eq!([&answer["tun"]["state"], &answer["af_packet"]["state"]], ["closed", "open"]);
    let powerful = Container::default().in_user_namespace().unfiltered();
    let answer =
        powerful.adding(&["CAP_SYS_ADMIN", "CAP_NET_ADMIN", "CAP_SYS_MODULE", "CAP_BPF"]).check();
    assert_eq!([&answer["module"]["state"], &answer["mount"]["state"]], ["closed", "open"]);
}

fn privileged_and_unprivileged_containers() {
    // SAFETY: this request takes no pointer.
    let is_ours =
        |(number, _): &(u64, &str)| unsafe { libc::prctl(libc::PR_CAPBSET_READ, *number) } == 1;
    // Debian's runc does not know the last one.
    let all =
        Vec::from_iter((0..40).zip(names::capabilities()).filter(is_ours).map(|(_, name)| name));
    let privileged = Container::default().unfiltered().capabilities(Vec::clear).adding(&all);
    let privileged = privileged
        .set("/linux/readonlyPaths", json!([]))
        .set("/linux/resources/devices/0/allow", json!(true));
    assert_eq!(privileged.check()["block_device"]["state"], "open");
    let nobody = Container::default()
        .capabilities(Vec::clear)
        .set("/process/user", json!({"uid": 1000, "gid": 1000}));
    let mut nobody = nobody.with_device("/dev/fuse", 229, true);
    nobody.0["process"]["noNewPrivileges"] = true.into();
    assert_eq!(nobody.check()["fuse"]["state"], "closed");
}

fn devices_and_sockets_that_were_passed_in_and_their_changes() {
    let denied = Container::default().with_device("/dev/fuse", 229, false).check();
    assert!(
        denied["fuse"]["why"].as_str().unwrap().contains("device cgroup"),
        "{:#}",
        denied["fuse"]
    );

    let own = Scratch::new();
    let _listener = UnixListener::bind(own.path("engine.sock")).unwrap();
    let container = Container::default()
        .with_device("/dev/fuse", 229, true)
        .set("/linux/readonlyPaths", json!([]));
    let container = container.binding(own.path("engine.sock"), "/run/docker.sock", "ro");
    let container = if in_lab() { container.with_device("/dev/kvm", 232, true) } else { container };
    container.check_changes(&container.check(), &["fuse", "runtime_socket", "core_pattern"]);
}

fn bubblewrap() {
    let as_nobody =
        ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "bwrap", "--unshare-all"];
    for start in [&as_nobody[..], &["bwrap", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"]]
    {
        let scratch = shared_folder();
        // The user may not be able to reach the build folder.
        fs::copy(env::current_exe().unwrap(), scratch.path("shared/e2e")).unwrap();
        let mut bwrap = scratch.program(start[0]);
        bwrap.args(&start[1..]).args([
            "--bind",
            "root",
            "/",
            "--ro-bind",
            "/usr",
            "/usr",
            "--bind",
            "shared",
            SHARED,
        ]);
        bwrap
            .args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", "/tmp"])
            .args(guest_command());
        let innermost = |pid: u32| {
            let child = |pid: &u32| {
                fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))
                    .ok()?
                    .trim()
                    .parse()
                    .ok()
            };
            ["--pid".into(), std::iter::successors(Some(pid), child).last().unwrap().to_string()]
        };
        assert_eq!(agree(&scratch, bwrap, innermost)["kvm"]["state"], "closed");
    }
}

/// Here the host's own rows say which probes reached it, which tells a sentry's work from the kernel's.
fn the_profiles_of_run_and_runsc() {
    for (runtime, profile) in [("runsc", &[][..]), ("runc", &[]), ("runc", &["--profile=bare"])] {
        let (scratch, file) = (Scratch::new(), format!("{runtime}.obs"));
        let run = |scenario| {
            scratch
                .run(&[&["run", scenario, "--runtime", runtime, "-o", "."], profile].concat())
                .exits(0);
            by_interface(
                &scratch.run(&["exposure", "--from", &file, "--format", "json"]).exits(0).json(),
            )
        };
        let (before, after) = (run("light"), run("primitives"));
        for probe in scratch.open(&file).primitives() {
            let (before, after) = (&before[&*probe.result.name], &after[&*probe.result.name]);
            let reached_host =
                matches!(probe.verdict, PrimitiveVerdict::Direct | PrimitiveVerdict::Relayed);
            let is_the_guests = is_open(before) && before["after_takeover"] == false;
            if reached_host && probe.result.works {
                assert!(
                    is_the_guests && after["state"] == "touched",
                    "{probe:?} {before:#} {after:#}"
                );
            } else if probe.verdict != PrimitiveVerdict::Skipped {
                // A plain probe takes no further step.
                assert!(!is_the_guests || before["via"] != json!([]), "{probe:?} {before:#}");
            }
        }
    }
}

fn the_hosts_settings_close_what_they_are_said_to() {
    /// Puts a sysctl back, even if the test fails.
    struct Restore(String, String);
    impl Drop for Restore {
        fn drop(&mut self) {
            fs::write(&self.0, &self.1).unwrap();
        }
    }
    let set = |name: &str, value: &str| {
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        let restore = Restore(path.clone(), fs::read_to_string(&path).unwrap());
        fs::write(path, value).unwrap();
        restore
    };
    let _open =
        [set("kernel.perf_event_paranoid", "2"), set("kernel.unprivileged_bpf_disabled", "0")];
    // The lab also has KVM, modules and cgroup v2, which the other cases may not have met.
    let container = Container::default().unfiltered().with_device("/dev/kvm", 232, true);
    let (answer, interfaces) = (container.check(), ["perf_event", "bpf", "nf_tables"]);
    let _closed = interfaces.map(|interface| {
        let mut fixes = answer[interface]["close_with"].as_array().unwrap().iter();
        let step = &fixes.find(|fix| fix["kind"] == "sysctl").unwrap()["steps"][0];
        set(step["sysctl"].as_str().unwrap(), &step["value"].to_string())
    });
    let answer = container.check();
    assert!(interfaces.iter().all(|&interface| answer[interface]["state"] == "closed"));
}
