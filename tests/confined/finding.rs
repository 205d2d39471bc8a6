//! A sandbox is what the kernel confines, whatever started it.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use observatory_core::{
    footprint::Run,
    model::{GapKind, Sandbox, SandboxId},
};
use serde_json::{Value, json};

use super::{assert_agrees, assert_probes_agree, launcher, observe, shell};
use crate::{
    host::finding::needs_landlock,
    support::{
        Scratch, Trial,
        attached::Attached,
        bundle::{edit_spec, runc_bundle},
        needs_bwrap, needs_lab, needs_program, needs_runc, needs_systemd, raw, subject,
        subject_command, wait_until,
    },
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[full(Lab, Newest)]
        each_kind_of_confinement_opens_one_and_nothing_else_does if needs_landlock,
        a_landlock_launcher_is_judged_by_its_rules if needs_landlock,
        bwrap_inside_runc_is_nested_and_counts_for_both if || needs_runc().and(needs_bwrap()),
        a_runtime_inside_a_plain_sandbox_keeps_its_roles_and_is_that_ones_guest if needs_bwrap,
        ten_thousand_nested_sandboxes_cost_only_a_gap_of_the_outermost,
        one_that_is_running_is_found_and_nsenter_joins_it,
        the_whole_host_has_services_machines_and_launchers_by_name if || needs_systemd().and(needs_program("systemd-nspawn")).and(needs_program("lxc-start")),
        #[full(Lab, Newest)]
        a_monitor_that_no_rule_knows_is_found_at_its_start_and_later if needs_lab,
    ]
}

/// Loads one more filter and runs itself again, so many times.
pub fn nest(args: &[String]) {
    raw::call(libc::SYS_getppid, &[]);
    let Some(left) = args[0].parse::<u32>().unwrap().checked_sub(1) else { return };
    raw::confine(&[]);
    panic!("{}", subject_command("nest", &[&left.to_string()]).exec());
}

/// As a browser's renderer or sshd's child does, with no exec.
pub fn confine_itself(_: &[String]) {
    raw::wait(raw::child(|| {
        assert_eq!(
            raw::call(libc::SYS_unshare, &[(libc::CLONE_NEWPID | libc::CLONE_NEWNS).into()]),
            0
        );
        super::enter_landlock(&["r:/"]);
        raw::confine(&[]);
        raw::wait(raw::child(|| raw::getppid(1)));
    }));
}

/// One thread makes a VM, and another that is older runs it until a file named `stop` appears.
pub fn monitor(_: &[String]) {
    const CREATE_VM: i64 = 0xae01;
    const CREATE_VCPU: i64 = 0xae41;
    const RUN: i64 = 0xae80;
    let (sender, machine) = std::sync::mpsc::channel();
    thread::spawn(|| thread::sleep(Duration::MAX));
    let vcpu = thread::spawn(move || {
        let cpu = raw::call(libc::SYS_ioctl, &[machine.recv().unwrap(), CREATE_VCPU]);
        // It has no memory to run in, so KVM is told to come back at once.
        // SAFETY: the second byte of a vCPU's page is `immediate_exit`.
        unsafe { raw::map(cpu.try_into().unwrap(), 4096, 0).add(1).write(1) };
        wait_until("it is stopped", || {
            raw::call(libc::SYS_ioctl, &[cpu, RUN]);
            fs::write("running", "").is_ok() && fs::exists("stop").unwrap()
        });
    });
    let device = File::options().read(true).write(true).open("/dev/kvm").unwrap();
    sender.send(raw::call(libc::SYS_ioctl, &[device.as_raw_fd().into(), CREATE_VM])).unwrap();
    vcpu.join().unwrap();
}

fn record(scratch: &Scratch, script: &str) -> Run {
    let (output, run) = scratch.record(&["--surfaces=syscall"], &["sh", "-c", script]);
    output.exits(0);
    run
}

fn names(run: &Run) -> Vec<(&str, &str)> {
    run.sandboxes
        .values()
        .map(|it| (&*it.runtime, it.name.as_deref().unwrap_or_default()))
        .collect()
}

fn calls(run: &Run, sandbox: SandboxId, name: &str) -> u64 {
    run.rows()
        .filter(|(row, _)| row.sandbox == sandbox && row.name == name)
        .map(|(_, count)| count)
        .sum()
}

fn each_kind_of_confinement_opens_one_and_nothing_else_does() {
    let (filter, landlock, itself) =
        (launcher("acct"), launcher("r:/"), subject("confine-itself", &[]).join(" "));
    let plain = if crate::support::in_lab() { 20 } else { 1000 };
    let script = format!(
        "env {filter} id; env {landlock} date; unshare --pid --mount --fork uname
         {itself}; unshare --mount true; unshare --pid --fork true; seq {plain} | xargs -n 1 true"
    );
    let run = record(&Scratch::new(), &script);
    assert_eq!(names(&run), [("process", "id"), ("process", "date"), ("process", "uname")]);
    assert!(run.is_complete() && run.sandboxes.values().all(|it| it.parent.is_none()));
    assert!(run.rows().all(|(row, _)| row.role.is_guest() == (row.sandbox != SandboxId::OUTSIDE)));
}

fn a_landlock_launcher_is_judged_by_its_rules() {
    let scratch = Scratch::new();
    let (home, work) =
        (scratch.path("home").display().to_string(), scratch.path("work").display().to_string());
    scratch.write("home/.aws/credentials", "made up");
    scratch.write("work/file", "");
    for (more, can_read) in [(String::new(), false), (format!("r:{home}"), true)] {
        let start = format!(
            "env HOME={home} {}",
            launcher(&format!("r:/usr r:/etc w:{work} {more} io_uring_setup"))
        );
        assert_eq!(
            shell(&scratch, &format!("{start} cat {home}/.aws/credentials")).status == 0,
            can_read
        );
        let answer =
            observe(&scratch, &format!("exposure io_uring --format json -- {start} sleep 0.5"))
                .exits(0)
                .json();
        let access = &answer["access"][0];
        let mut folders = json!({"/usr": "read", "/etc": "read", &work: "write"});
        folders.as_object_mut().unwrap().extend(can_read.then(|| (home.clone(), "read".into())));
        // A host may have further mounts below those.
        let listed = access["folders"].as_object().unwrap();
        assert!(
            folders.as_object().unwrap().iter().all(|(path, level)| listed[path] == *level)
                && !listed.contains_key("/"),
            "{access:#}"
        );
        assert_eq!(
            (&access["credentials"][format!("{home}/.aws")], &access["network"]),
            (&can_read.into(), &"host".into())
        );
    }
    let rules =
        format!("r:/usr r:/etc r:/proc w:{} io_uring_setup bpf", scratch.path("").display());
    assert_probes_agree(&scratch, "setpriv --bounding-set=-all", &launcher(&rules));
}

fn bwrap_inside_runc_is_nested_and_counts_for_both() {
    let scratch = Scratch::new();
    let runc = runc_bundle(&scratch, "nest", &["0"]);
    scratch.run(&["agent", "write", "rootfs/agent"]).exits(0);
    let set = |command: &str| {
        let script = format!(
            "exec /usr/bin/bwrap --unshare-user --unshare-pid --ro-bind / / --dev /dev --tmpfs /tmp -- /e2e subject launch io_uring_setup -- {command}"
        );
        edit_spec(&scratch, "config.json", "config.json", |spec| {
            spec["process"]["args"] = json!(["/usr/bin/sh", "-c", script]);
            spec["process"]["user"] = json!({"uid": 1000, "gid": 1000});
        });
    };
    fs::create_dir(scratch.path("rootfs/tmp")).unwrap();
    set("/usr/bin/sh -c '/usr/bin/sleep 1; /usr/bin/uname'");
    let run = record(&scratch, &runc);
    let parents =
        Vec::from_iter(run.sandboxes.values().map(|it| (&*it.runtime, it.parent.map(|it| it.0))));
    assert_eq!(parents, [("runc", None), ("process", Some(1)), ("process", Some(2))]);
    assert!(run.is_complete() && calls(&run, SandboxId(3), "uname") > 0);
    assert!(run.sandboxes[&SandboxId(1)].ended >= run.sandboxes[&SandboxId(3)].ended);

    scratch.run(&["show", "out.obs", "--sandbox=1", "--role=guest"]).prints("uname");
    scratch.run(&["exposure", "io_uring", "--from", "out.obs", "--sandbox=3"]).exits(0);
    scratch.run(&["exposure", "io_uring", "--from", "out.obs"]).exits(1).prints("only in");
    let answer = scratch.run(&["exposure", "--from", "out.obs", "--format=json"]).json();
    scratch.run(&["check", "out.obs", "--role=guest", "--baseline=b", "--update"]).exits(0);
    set("/usr/bin/sh -c '/usr/bin/sleep 1; /usr/bin/uname; /usr/bin/sync /usr'");
    record(&scratch, &runc);
    scratch.run(&["check", "out.obs", "--role=guest", "--baseline=b"]).exits(1).prints("+ fsync");
    set("/agent");
    assert_agrees(&scratch, &answer, &shell(&scratch, &runc).exits(0).stdout);
}

fn a_runtime_inside_a_plain_sandbox_keeps_its_roles_and_is_that_ones_guest() {
    let scratch = Scratch::new();
    let run = record(
        &scratch,
        &format!("{} sh -c 'bwrap --unshare-user --bind / / true'", launcher("acct")),
    );
    assert_eq!(names(&run), [("process", "sh"), ("bubblewrap", "true")]);
    assert!(run.rows().any(|(row, _)| &*row.role == "runtime" && row.name == "mount"));
    let answer = scratch.run(&["exposure", "mount", "--from", "out.obs", "--format=json"]).json();
    assert_eq!(
        [&answer["exposure"][0]["state"], &answer["exposure"][1]["state"]],
        ["touched", "open"]
    );
    scratch.run(&["check", "out.obs", "--role=guest", "--baseline=b", "--update"]).exits(0);
    assert!(
        fs::read_to_string(scratch.path("b")).unwrap().contains("use guest workload syscall mount")
    );
}

fn ten_thousand_nested_sandboxes_cost_only_a_gap_of_the_outermost() {
    // Each new filter has the whole stack read again, so one deep chain would take minutes.
    let (deep, times) = if crate::support::in_lab() { (100, 1) } else { (250, 40) };
    let nest = format!("{};", subject("nest", &[&deep.to_string()]).join(" ")).repeat(times);
    let start = launcher("acct");
    let run = record(&Scratch::new(), &format!("{start} sh -c '{nest}'; {start} date"));
    let (first, last) = (SandboxId(1), run.sandboxes.values().last().unwrap());
    assert!(
        last.name.as_deref() == Some("date") && last.parent.is_none() && run.sandboxes.len() < 2000
    );
    assert!(run.gaps().any(|it| it.kind == GapKind::LostNesting));
    assert!(
        run.gaps().all(|it| it.sandbox.is_some_and(|id| run.lineage(id).last() == Some(first))),
        "{:?}",
        Vec::from_iter(run.gaps())
    );
    let inside = run.sandboxes.keys().filter(|&&id| run.lineage(id).last() == Some(first));
    assert!(inside.map(|&id| calls(&run, id, "getppid")).sum::<u64>() >= (deep + 1) * times as u64);
}

/// Starts a script that ends in `cat`, and waits until that runs.
fn start(scratch: &Scratch, script: &str) -> Child {
    let script =
        format!("exec {script} sh -c 'echo >{0}; exec cat'", scratch.path("ready").display());
    let child = scratch.program("sh").args(["-c", &script]).stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it runs", || fs::remove_file(scratch.path("ready")).is_ok());
    child
}

fn one_that_is_running_is_found_and_nsenter_joins_it() {
    let scratch = Scratch::new();
    let mut outer =
        start(&scratch, &format!("unshare --pid --mount --fork {}", launcher("io_uring_setup")));
    let pid = outer.id().to_string();
    observe(&scratch, &format!("exposure io_uring --pid {pid} --duration 0")).exits(0);

    let attached = Attached::attach(&scratch, "out.obs", &["--pid", &pid]);
    let init = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    shell(&scratch, &format!("nsenter -t {init} --pid --mount sync /usr; sync -f /usr/bin/env"))
        .exits(0);
    let run = attached.stop(&scratch);
    drop(outer.stdin.take());
    outer.wait().unwrap();
    assert_eq!(names(&run), [("process", "cat")]);
    assert_eq!(calls(&run, SandboxId(1), "fsync"), 1);
    assert!(run.rows().all(|(row, _)| row.name != "syncfs"));
    scratch.run(&["exposure", "io_uring", "--from", "out.obs"]).exits(1).prints("only in sync");
}

fn the_whole_host_has_services_machines_and_launchers_by_name() {
    let scratch = Scratch::new();
    scratch.run(&["agent", "write", "agent"]).exits(0);
    fs::copy(scratch.path("agent"), "/run/agent").unwrap();
    let hardened = "-p SystemCallFilter=@system-service -p SystemCallErrorNumber=EPERM -p PrivateDevices=yes -p RestrictNamespaces=yes -p CapabilityBoundingSet= -p ProtectKernelTunables=yes";
    shell(&scratch, "mkdir -p /var/tmp/box; cd /var/tmp/box; mkdir -p usr/bin etc dev proc sys run tmp; touch /var/tmp/box/etc/os-release; cp $(which busybox) /var/tmp/box/usr/bin/sleep").exits(0);
    scratch.write("lxc.conf", "lxc.rootfs.path = dir:/var/tmp/box\nlxc.init.cmd = /usr/bin/sleep 600\nlxc.net.0.type = empty\nlxc.apparmor.profile = unconfined\nlxc.pty.max = 0\nlxc.console.path = none\n");
    let start_all = |when: &str| {
        shell(&scratch, &format!(
            "systemd-run -q --service-type=exec -u {when}-web {hardened} sleep 600
             systemd-run -q --service-type=notify -u {when}-holder -p Delegate=yes systemd-nspawn -q --register=no --keep-unit --read-only --private-network -D /var/tmp/box -M {when}-box sleep 600
             mkdir -p /var/tmp/lxc/{when}-lxc; lxc-start -P /var/tmp/lxc -n {when}-lxc -f $PWD/lxc.conf -o /dev/stderr </dev/null >lxc.log 2>&1 || {{ cat lxc.log; false; }}"
        )).exits(0);
    };
    start_all("early");
    let attached = Attached::attach(&scratch, "out.obs", &["--all"]);
    start_all("late");
    shell(
        &scratch,
        &format!("{} date; {}; sleep 5", launcher("r:/"), subject("confine-itself", &[]).join(" ")),
    )
    .exits(0);
    let run = attached.stop(&scratch);
    let of = |it: &Sandbox| {
        format!("{} {}", it.launcher.as_deref().unwrap_or("-"), it.name.as_deref().unwrap_or("-"))
    };
    let mut found = BTreeSet::from_iter(run.sandboxes.values().map(of));
    found.retain(|it| !it.starts_with("systemd systemd-"));
    let expected = [
        "- date",
        "lxc early-lxc",
        "lxc late-lxc",
        "systemd early-web.service",
        "systemd late-web.service",
        "systemd-nspawn early-box",
        "systemd-nspawn late-box",
    ];
    assert_eq!(Vec::from_iter(found), expected);

    let probe = format!(
        "systemd-run -q --service-type=oneshot -p StandardOutput=file:/run/survey {hardened} /run/agent"
    );
    let survey = shell(&scratch, &format!("{probe} && cat /run/survey")).exits(0).stdout;
    for unit in ["early-web.service", "late-web.service"] {
        let answer = scratch
            .run(&["exposure", "--from", "out.obs", "--sandbox", unit, "--format=json"])
            .json();
        assert_agrees(&scratch, &answer, &survey);
    }
}

fn a_monitor_that_no_rule_knows_is_found_at_its_start_and_later() {
    let scratch = Scratch::new();
    let start = || {
        let _ = fs::remove_file(scratch.path("stop"));
        let child = subject_command("monitor", &[]).current_dir(scratch.path("")).spawn().unwrap();
        wait_until("it runs", || fs::remove_file(scratch.path("running")).is_ok());
        child
    };
    let early = start();
    let attached = Attached::attach(&scratch, "out.obs", &["--all"]);
    let late = start();
    thread::sleep(Duration::from_secs(5));
    scratch.write("stop", "");
    [early, late].into_iter().for_each(|mut it| assert!(it.wait().unwrap().success()));
    let run = attached.stop(&scratch);
    assert_eq!(Vec::from_iter(names(&run).into_iter().map(|it| it.0)), ["kvm"; 2]);
    for &id in run.sandboxes.keys() {
        assert!(run.gaps().any(|gap| gap.kind == GapKind::LateAttach && gap.sandbox == Some(id)));
        let threads = |role: &str| {
            run.confinement_of(id)
                .iter()
                .filter(|it| &*it.role == role)
                .map(|it| it.threads)
                .sum::<u64>()
        };
        assert_eq!([threads("vmm"), threads("vcpu")], [2, 1], "{id}");
    }
    let answer: Value =
        scratch.run(&["exposure", "io_uring", "--from", "out.obs", "--format=json"]).json();
    let states = Vec::from_iter(
        answer["exposure"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (it["state"].as_str().unwrap(), it["after_takeover"] == true)),
    );
    assert_eq!(states, [("open", true); 2]);
}
