//! The sweep as the oracle of the gates: the kernel's function tracer says what it reached, and nothing
//! here reads the table of interfaces.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::{self, File},
    io::read_to_string,
};

use observatory_core::{
    footprint::Run,
    model::{Gap, Phase, Surface},
};
use serde_json::{Value, json};

use super::cves::{column, cves, feed};
use crate::support::{
    Output, Scratch, Trial,
    arch::{COMPAT, NATIVE, by_arch, profile_abis},
    expect::total,
    needs_lab, needs_program,
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[slow]
        #[full(Arm)]
        closing_as_advised_keeps_a_privileged_sweep_from_all_that_it_entered_before if needs_lab,
        #[slow]
        under_the_default_profile_nothing_closed_or_gated_is_entered_and_more_than_by_stress_ng
            if || needs_lab().and(needs_program("stress-ng")),
    ]
}

/// For each interface, functions of Debian's 6.1 or 6.12 that run only for a caller who is past its gates.
const WITNESSES: [(&str, &str); 29] = [
    ("io_uring", "io_uring_setup io_submit_sqes"),
    (
        "userfaultfd",
        "__do_sys_userfaultfd __x64_sys_userfaultfd __ia32_sys_userfaultfd userfaultfd_ioctl",
    ),
    (
        "quotactl",
        "__x64_sys_quotactl __ia32_sys_quotactl __x64_sys_quotactl_fd __ia32_sys_quotactl_fd",
    ),
    ("bpf", "array_map_alloc"),
    ("perf_event", "perf_event_alloc"),
    ("keyring", "key_type_lookup lookup_user_key"),
    ("userns", "create_user_ns"),
    // Not `alloc_fs_context`: the kernel mounts mqueue for itself in each new IPC namespace.
    (
        "mount",
        "path_mount fscontext_release open_detached_copy __do_sys_mount_setattr path_umount __do_sys_pivot_root __do_sys_move_mount __do_sys_fsmount",
    ),
    ("nf_tables", "nfnetlink_bind nfnetlink_rcv"),
    ("af_packet", "packet_release"),
    ("ptrace", "ptrace_attach ptrace_check_attach"),
    ("open_by_handle", "exportfs_decode_fh exportfs_decode_fh_raw"),
    // On 6.12 a call with no module gets no deeper than its syscall, which seccomp guards in these tests.
    ("module", "kernel_read_file_from_fd security_kernel_load_data __x64_sys_finit_module"),
    ("af_alg", "alg_create"),
    ("af_vsock", "vsock_create"),
    ("splice", "do_splice do_tee do_sendfile vfs_copy_file_range __do_sys_vmsplice"),
    (
        "sysv_msg",
        "ksys_msgget __x64_sys_msgget __ia32_sys_msgget do_msgsnd do_msgrcv ksys_msgctl compat_ksys_msgctl",
    ),
    ("modify_ldt", "read_ldt"),
    ("socketcall", "__ia32_compat_sys_socketcall __do_compat_sys_socketcall"),
    ("ipsec", "xfrm_user_policy pfkey_release"),
    // The kernel opens one for itself in each new network namespace, but a worker closes that one.
    ("sctp", "sctp_close"),
    ("mptcp", "mptcp_init_sock"),
    ("af_xdp", "xsk_release"),
    ("af_bluetooth", "bt_sock_create"),
    ("af_can", "can_create"),
    ("af_rds", "rds_create"),
    ("af_rxrpc", "rxrpc_create"),
    ("af_smc", "smc_create smc_ulp_init"),
    ("af_tipc", "tipc_sk_create"),
];
/// The sweep gets no further than the first one's socket, and Debian does not load the other two on demand.
const NOT_ENTERED: [&str; 3] = ["nf_tables", "af_rds", "af_tipc"];
const STRESSORS: &str = "access aio brk chdir chmod chown clock dentry dir dup epoll eventfd fallocate fcntl flock fork \
    futex get getdent inotify itimer kill link lseek madvise memfd mlock mmap mq mremap msg nanosleep open pipe poll \
    rename sem sendfile shm sigq sock splice timer udp";

/// Runs a scenario in runc, with the function tracer.
fn traced(scratch: &Scratch, name: &str, args: &[&str]) -> Run {
    // On Arm, each 32-bit call takes a program of its own.
    let timeout = by_arch("--timeout=20m", "--timeout=40m");
    let run = ["run", "--runtime=runc", "--kfuncs", "--surfaces=syscall", timeout, "-o", name];
    scratch.run(&[&run, args].concat()).exits(0);
    let run = scratch.open(&format!("{name}/runc.obs"));
    // io_uring's workers are followed late or never, and a module's start-up code has gone before it is named.
    let is_slight =
        |gap: &Gap| gap.surface == Some(Surface::Kfunc) && gap.count.is_some_and(|it| it < 100);
    assert!(run.gaps().all(is_slight), "{:?}", Vec::from_iter(run.gaps()));
    run
}

fn functions(run: &Run) -> BTreeSet<&str> {
    let rows = run.rows().map(|(row, _)| row).filter(|row| row.surface == Surface::Kfunc);
    rows.filter(|row| row.role.is_guest() && row.phase == Phase::Workload)
        .map(|row| row.name.as_str())
        .collect()
}

/// The interfaces that the run entered, each with the functions that show it.
fn entered(run: &Run) -> BTreeMap<&'static str, Vec<&'static str>> {
    let all =
        BTreeSet::from_iter(functions(run).into_iter().map(|it| it.replace("__arm64_", "__x64_")));
    let seen = WITNESSES
        .map(|(name, its)| (name, Vec::from_iter(its.split(' ').filter(|it| all.contains(*it)))));
    seen.into_iter().filter(|(_, its)| !its.is_empty()).collect()
}

/// What `exposure` calls closed, from a run that tried nothing: a call that worked would override a gate.
fn closed(scratch: &Scratch, flags: &[&str]) -> BTreeSet<String> {
    scratch
        .run(
            &[&["run", "idle", "--runtime=runc", "--surfaces=syscall", "-o", "idle"], flags]
                .concat(),
        )
        .exits(0);
    let answer = scratch.run(&["exposure", "--from", "idle/runc.obs", "--format", "json"]).json();
    let closed = answer["exposure"].as_array().unwrap().iter().filter(|it| it["state"] == "closed");
    closed.map(|it| it["interface"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_none_entered(closed: &BTreeSet<String>, run: &Run) {
    let wrong = Vec::from_iter(entered(run).into_iter().filter(|(name, _)| closed.contains(*name)));
    assert!(wrong.is_empty(), "these are called closed, and were entered: {wrong:?}");
}

fn closing_as_advised_keeps_a_privileged_sweep_from_all_that_it_entered_before() {
    let scratch = Scratch::new();
    let abis = [NATIVE, COMPAT];
    let names =
        BTreeSet::from_iter(abis.iter().flat_map(|abi| abi.syscalls().map(|(_, name)| name)));
    let open = json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "architectures": profile_abis(),
        "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}],
    });
    scratch.write("open.json", open.to_string());
    let exists = |name: &&str| !["modify_ldt", "socketcall"].contains(name) || by_arch(true, false);
    let all = Vec::from_iter(WITNESSES.iter().map(|it| it.0).filter(exists));
    scratch
        .run(&["export", "--base", "open.json", "--close", &all.join(","), "-o", "closed.json"])
        .exits(0);
    let flags = |profile| {
        let added = "--cap-add=SYS_ADMIN,NET_ADMIN,SYS_MODULE,SYS_PTRACE,DAC_READ_SEARCH";
        [profile, added, "--allow-privileged-command", "--allow-module-load"]
    };

    let open = traced(&scratch, "open", &[&["sweep"], &flags("--profile=open.json")[..]].concat());
    assert!(total(&open, "execve") < 50, "a try ran itself again and again");
    let before = entered(&open);
    let missed = Vec::from_iter(all.iter().copied().filter(|name| !before.contains_key(name)));
    assert_eq!(missed, NOT_ENTERED, "{before:?}");

    let closed = closed(&scratch, &flags("--profile=closed.json"));
    assert_none_entered(
        &closed,
        &traced(&scratch, "closed", &[&["sweep"], &flags("--profile=closed.json")[..]].concat()),
    );
    assert!(all.iter().all(|name| closed.contains(*name)), "{closed:?}");
}

/// The files of a kernel map, by the functions that only they define.
fn files_by_function(map: &str) -> BTreeMap<String, String> {
    let text = read_to_string(zstd::Decoder::new(File::open(map).unwrap()).unwrap()).unwrap();
    let (summary, functions) = text.split_once('\n').unwrap();
    let summary: BTreeMap<String, Value> = serde_json::from_str(summary).unwrap();
    let files = Vec::from_iter(BTreeSet::from_iter(summary["files"].as_object().unwrap().keys()));
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for words in functions.lines().map(|line| Vec::from_iter(line.split(' '))) {
        all.entry(words[0]).or_default().push(files[words[2].parse::<usize>().unwrap()]);
    }
    all.into_iter()
        .filter(|(_, files)| files.len() == 1)
        .map(|(name, files)| (name.into(), files[0].clone()))
        .collect()
}

fn under_the_default_profile_nothing_closed_or_gated_is_entered_and_more_than_by_stress_ng() {
    let scratch = Scratch::new();
    let [sweep, again] = ["first", "second"].map(|name| traced(&scratch, name, &["sweep"]));
    let each = STRESSORS
        .split(' ')
        .map(|name| format!("stress-ng -q --temp-path /tmp --{name} 1 --{name}-ops 1 -t 5"));
    let job = format!("{}; true", Vec::from_iter(each).join("; "));
    Output::of(scratch.program("stress-ng").arg("--version")).exits(0);
    let stress = traced(&scratch, "stress", &["--rootfs", "/", "--", "sh", "-c", &job]);

    let (ours, others, theirs) = (functions(&sweep), functions(&again), functions(&stress));
    let (shared, either) = (ours.intersection(&others).count(), ours.union(&others).count());
    let time = sweep.time_of_steps().unwrap().0 / 1000;
    println!(
        "the sweep: {} functions in {time} s, {shared} of {either} in both runs; stress-ng: {}",
        ours.len(),
        theirs.len()
    );
    assert!(
        theirs.len() > 2000 && ours.len() * 10 >= theirs.len() * 12 && shared * 100 >= either * 95
    );

    let closed = closed(&scratch, &[]);
    assert!(closed.len() > 15 && entered(&sweep).len() >= 4, "{closed:?}");
    assert_none_entered(&closed, &sweep);
    assert_none_entered(&closed, &stress);

    // One made-up CVE for each file that was entered. The recording that is judged has no trace.
    let map = env::var("OBSERVATORY_KERNEL_MAP").expect("`cargo xtask test --full` makes the map");
    let (files, checks) =
        (files_by_function(&map), fs::read_to_string("tests/fixtures/gate-checks.txt").unwrap());
    let checks = BTreeSet::from_iter(
        checks.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace),
    );
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for &function in ours.union(&theirs).filter(|it| !checks.contains(**it)) {
        files
            .get(function)
            .inspect(|file| by_file.entry(file.as_str()).or_default().push(function));
    }
    feed(&scratch, &Vec::from_iter(by_file.keys().copied()));
    let tiers = column(
        &cves(&scratch, "idle/runc.obs", &["--map", &map, "--format", "json"]).exits(0),
        "tier",
    );
    assert!(tiers.len() > 300 && tiers.len() == by_file.len());
    let wrong = Vec::from_iter(
        by_file
            .iter()
            .zip(&tiers)
            .filter(|(_, tier)| ["gated", "not-built"].contains(&tier.as_str())),
    );
    assert!(wrong.is_empty(), "these files are called out of reach, and were entered: {wrong:?}");
}
