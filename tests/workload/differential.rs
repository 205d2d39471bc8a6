//! The same images under real Docker and under `run`. Each seed is a random tree of files in three layers.
//! A container takes many seconds to start in the lab, so an image holds the trees of twenty seeds.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, lchown, symlink},
    path::Path,
};

use fastrand::Rng;
use serde_json::json;

use super::image::{busybox_root, oci_layout, saved_archive, shell};
use crate::{
    support::arch::ARCH,
    support::{Scratch, Trial, needs_lab, needs_program},
    targets::docker::Docker,
};

pub fn tests() -> Vec<Trial> {
    trials![
        #[slow]
        images_behave_as_under_docker
            if || needs_lab().and(needs_program("podman")).and(needs_program("umoci")).and(needs_program("bsdtar")),
    ]
}

const SEEDS: u64 = 200;
const SEEDS_IN_AN_IMAGE: u64 = 20;
const LAYERS: [&str; 4] = ["0.tar", "1.tar", "2.tar", "3.tar"];
const PACKERS: [&str; 3] =
    ["tar --xattrs --format=posix -cf", "bsdtar --format=pax -cf", "tar --format=gnu -cf"];
/// Each makes the image that `run` gets from the OCI layout `oci` or from Docker's `app`, and prints its name.
const FORMS: [&str; 7] = [
    "echo oci",
    "echo app",
    "docker save app | zstd -q >saved.tar.zst; echo saved.tar.zst",
    "umoci init --layout u; umoci new --image u:x; for it in ?.tar; do umoci raw add-layer --image u:x $it; done
     umoci config --image u:x $(cat umoci-flags); echo u:x",
    "$PODMAN load -qi docker.tar >&2; $PODMAN save -q --format oci-archive -o podman.tar job:1; echo podman.tar",
    "$PODMAN load -qi docker.tar >&2; $PODMAN save -q --format oci-dir -o podman job:1; echo ./podman",
    "echo docker.tar",
];
const USERS: [&str; 7] = ["", "app", "1000", "app:audio", "root", "4242", "4242:77"];
/// The size and the links of a folder depend on the file system.
const LOOK: &str = r#"
    find /s -type d -exec stat -c '%n %F %a %u %g %Y' {} + 2>/dev/null | sort
    find /s ! -type d -exec stat -c '%N %F %a %u %g %Y %s %h' {} + 2>/dev/null | sort
    find /s -type f -exec md5sum {} + 2>/dev/null | sort
    id -u; id -g; id -G | tr ' ' '\n' | sort -u; pwd; env | grep -v ^HOSTNAME= | sort
    grep ^Cap /proc/self/status | grep -v CapInh; /capable/grep ^CapEff /proc/self/status
    test "$HOSTNAME" = "$(hostname)" && echo named; nc localhost 1 2>&1; echo $$; echo end"#;

/// Names are few, so that a later layer often meets an earlier one's.
fn fill(folder: &Path, random: &mut Rng, depth: u32, is_above: bool) {
    fs::create_dir_all(folder).unwrap();
    let mut last_file = None;
    for name in ["a", "b", "c d", "é", &"long".repeat(30)] {
        let path = folder.join(name);
        match random.u8(..10) {
            0..3 if depth < 2 => fill(&path, random, depth + 1, is_above),
            0..5 => {
                fs::write(&path, vec![random.u8(..3); random.usize(..3000)]).unwrap();
                last_file = Some(path.clone());
            }
            5 => symlink(random.choice(["a", "../b", "/etc/passwd", "nowhere"]).unwrap(), &path)
                .unwrap(),
            6 if last_file.is_some() => fs::hard_link(last_file.as_ref().unwrap(), &path).unwrap(),
            6 => nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap(),
            7 if is_above => {
                fs::write(folder.join(format!(".wh.{name}")), "").unwrap();
                continue;
            }
            _ => continue,
        }
        lchown(&path, random.choice([0, 1000, 70_000]), random.choice([0, 29, 100])).unwrap();
        if !path.is_symlink() {
            fs::set_permissions(
                &path,
                PermissionsExt::from_mode(
                    random.choice([0o755, 0o644, 0o700, 0o4755, 0o2750, 0o1777]).unwrap(),
                ),
            )
            .unwrap();
        }
    }
    if is_above && random.u8(..8) == 0 {
        fs::write(folder.join(".wh..wh..opq"), "").unwrap();
    }
}

fn images_behave_as_under_docker() {
    let engine = Scratch::new();
    let _docker = Docker::start(&engine);
    for (number, first) in (0..SEEDS).step_by(SEEDS_IN_AN_IMAGE.try_into().unwrap()).enumerate() {
        let scratch = Scratch::new();
        busybox_root(&scratch);
        shell(
            &scratch,
            "for it in find sort md5sum tr env hostname nc; do ln -s busybox root/usr/bin/$it; done; mkdir root/capable; cp root/usr/bin/busybox root/capable/grep",
        );
        let net_raw = [0x0200_0001_u32, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
        rustix::fs::setxattr(
            scratch.path("root/capable/grep"),
            "security.capability",
            &net_raw,
            rustix::fs::XattrFlags::empty(),
        )
        .unwrap();
        shell(&scratch, &format!("{} 0.tar -C root .", PACKERS[number % 2]));
        for seed in first..first + SEEDS_IN_AN_IMAGE {
            let mut random = Rng::with_seed(seed);
            (1..4).for_each(|layer| {
                fill(&scratch.path(format!("{layer}/s/{seed}")), &mut random, 0, layer > 1)
            });
        }
        for layer in 1..4 {
            let pack = PACKERS[(number + layer) % PACKERS.len()];
            shell(
                &scratch,
                &format!(
                    "export LC_ALL=C.UTF-8; find {layer} -exec touch -h -d @{layer}000000 {{}} +; {pack} {layer}.tar -C {layer} s"
                ),
            );
        }
        let (user, folder, variable) = (
            USERS[(number * 3) % USERS.len()],
            ["/", "/new/folder"][number % 2],
            format!("SEED={first}"),
        );
        let config = json!({"User": user, "WorkingDir": folder, "Env": [variable]});
        scratch.write(
            "umoci-flags",
            format!("--config.user={user} --config.workingdir={folder} --config.env={variable}"),
        );
        saved_archive(&scratch, "docker.tar", &LAYERS, ARCH.go_name(), &config);
        oci_layout(&scratch, "oci", &LAYERS, ARCH.go_name(), &config);
        scratch.write("look", LOOK);
        let theirs = shell(
            &scratch,
            r#"docker load -qi docker.tar >&2; docker tag job:1 app; docker run --rm --network=none app sh -c "$(cat look)""#,
        );
        let podman = "PODMAN=\"podman --root $PWD/store --runroot /run/podman-test --storage-driver vfs --cgroup-manager cgroupfs --events-backend none\"";
        let image = shell(&scratch, &format!("{podman}; {}", FORMS[number % FORMS.len()]));
        let ours = scratch
            .run(&[
                "run",
                "--runtime=runc",
                "--lean",
                "--surfaces=syscall",
                "--image",
                image.trim(),
                "--",
                "sh",
                "-c",
                LOOK,
            ])
            .exits(0)
            .stdout;
        shell(&scratch, "docker rmi app job:1; rm -rf /run/podman-test");
        assert!(theirs.lines().count() > 100 && theirs.ends_with("\n1\nend\n"), "{theirs}");
        let ours = ours.split_inclusive("\nend\n").next().unwrap();
        let only = |one: &str, other: &str| {
            Vec::from_iter(
                one.lines()
                    .filter(|line| !other.lines().any(|it| it == *line))
                    .take(10)
                    .map(String::from),
            )
        };
        assert!(
            ours == theirs,
            "seeds from {first}, as {image}only Docker: {:#?}\nonly ours: {:#?}",
            only(&theirs, ours),
            only(ours, &theirs)
        );
    }
}
