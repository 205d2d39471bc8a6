//! Decides whether a reading tells the guest something of the host.

use std::path::{Component, Path, PathBuf};

use observatory_common::leaks::{Likeness, MAX_VALUES, PROBES, Probe, Reading};
use observatory_core::model::{Leak, LeakVerdict};

use crate::host::mounts;

/// What the comparison must know of the sandbox and the user's wishes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context {
    /// The guest boots its own Linux, which may be the very image that the host runs.
    pub own_kernel: bool,
    /// Keep what the guest read, though it may be the host's value.
    pub keep_values: bool,
}

/// Judges every probe. Call it while the guest still runs: its mounts and cgroups are looked up.
pub(crate) fn judge(readings: &[Reading], context: Context) -> Vec<Leak> {
    let judge_one = |probe: &Probe| {
        let reading = readings.iter().find(|reading| reading.name == probe.name);
        let guest = reading.map(|reading| &reading.values[..reading.values.len().min(MAX_VALUES)]);
        let (verdict, why) = match guest {
            Some(guest) => compare(probe, guest, &host_side(probe), context.own_kernel),
            None => (LeakVerdict::Unknown, Some("the guest did not answer")),
        };
        let kept = guest.filter(|values| context.keep_values && !values.is_empty());
        let value = kept.map(|values| values.join("; ").into());
        Leak { name: probe.name.into(), verdict, why: why.map(Into::into), value }
    };
    PROBES.iter().map(judge_one).collect()
}

/// The host's reading; for paths, the folders below which the guest's are looked up.
fn host_side(probe: &Probe) -> Vec<String> {
    let mount_points = |wanted: fn(&str) -> bool| {
        let mounts = mounts::of("self").into_iter().flatten();
        let chosen = mounts.filter(|mount| wanted(&mount.kind));
        chosen.map(|mount| mount.point.display().to_string()).collect()
    };
    match probe.likeness {
        // A look into these would mount something, or wait for a server.
        Likeness::HostPath => mount_points(|kind| {
            !["autofs", "nfs", "cifs", "fuse"].iter().any(|slow| kind.starts_with(slow))
        }),
        Likeness::HostCgroup => mount_points(|kind| kind.starts_with("cgroup")),
        _ => probe.read(),
    }
}

fn compare(
    probe: &Probe,
    guest: &[String],
    host: &[String],
    own_kernel: bool,
) -> (LeakVerdict, Option<&'static str>) {
    if host.is_empty() {
        (LeakVerdict::Unknown, Some("the host has no such value, or may not read it"))
    } else if guest.is_empty() {
        (LeakVerdict::Absent, None)
    } else if !alike(probe.likeness, guest, host) {
        (LeakVerdict::Synthetic, None)
    } else if own_kernel && probe.may_coincide {
        (
            LeakVerdict::Unknown,
            Some("equal, but the guest's own kernel may read the same by itself"),
        )
    } else {
        (LeakVerdict::Leaked, None)
    }
}

fn alike(likeness: Likeness, guest: &[String], host: &[String]) -> bool {
    match likeness {
        Likeness::Equal => guest == host,
        Likeness::Overlap => guest.iter().any(|value| host.contains(value)),
        Likeness::Near { absolute, relative } => {
            let near = |(guest, host): (&String, &String)| match (guest.parse(), host.parse()) {
                (Ok::<f64, _>(guest), Ok::<f64, _>(host)) => {
                    (guest - host).abs() <= absolute.max(relative * host)
                }
                _ => false,
            };
            guest.len() == host.len() && guest.iter().zip(host).all(near)
        }
        Likeness::HostPath | Likeness::HostCgroup => {
            let exists = |path: PathBuf| {
                host.iter().any(|mount| Path::new(mount).join(&path).symlink_metadata().is_ok())
            };
            guest.iter().filter_map(|path| below_root(path)).any(exists)
        }
    }
}

/// `/a/b` as `a/b`. The root itself, or a path that climbs, says nothing about the host.
fn below_root(path: &str) -> Option<PathBuf> {
    let below = Path::new(path).strip_prefix("/").ok()?;
    let descends = below.components().all(|part| matches!(part, Component::Normal(_)));
    (descends && !below.as_os_str().is_empty()).then(|| below.to_owned())
}

#[cfg(test)]
mod tests {
    use LeakVerdict::{Absent, Leaked, Synthetic, Unknown};

    use super::*;

    fn verdict(name: &str, guest: &[&str], host: &[&str], own_kernel: bool) -> LeakVerdict {
        let owned = |values: &[&str]| values.iter().map(|&value| value.into()).collect::<Vec<_>>();
        let probe = PROBES.iter().find(|probe| probe.name == name).unwrap();
        compare(probe, &owned(guest), &owned(host), own_kernel).0
    }

    #[test]
    fn each_verdict_has_its_case() {
        assert_eq!(verdict("kernel-release", &["6.1"], &["6.1"], false), Leaked);
        assert_eq!(verdict("kernel-release", &["4.4"], &["6.1"], false), Synthetic);
        assert_eq!(verdict("kernel-release", &[], &["6.1"], false), Absent);
        assert_eq!(verdict("board-serial", &[], &[], false), Unknown);
    }

    #[test]
    fn a_guest_kernel_may_share_the_hosts_release_but_not_its_boot_id() {
        assert_eq!(verdict("kernel-release", &["6.1"], &["6.1"], true), Unknown);
        assert_eq!(verdict("boot-id", &["b00"], &["b00"], true), Leaked);
    }

    #[test]
    fn one_serial_among_others_is_a_leak() {
        assert_eq!(verdict("disk-serials", &["own", "S2"], &["S1", "S2"], true), Leaked);
    }

    #[test]
    fn a_made_up_load_is_not_an_idle_hosts() {
        let idle = ["0.00", "0.01", "120"];
        assert_eq!(verdict("load", &["0.00", "0.00", "0"], &idle, false), Synthetic);
        assert_eq!(verdict("load", &["0.02", "0.01", "123"], &idle, false), Leaked);
    }

    #[test]
    fn a_path_leaks_only_if_the_host_has_it() {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("lib/box")).unwrap();
        let host = [mount.path().to_str().unwrap()];
        assert_eq!(verdict("mount-paths", &["/lib/box"], &host, false), Leaked);
        assert_eq!(verdict("mount-paths", &["/lib/other", "/lib/.."], &host, false), Synthetic);
        assert_eq!(verdict("cgroup-path", &["/"], &host, false), Synthetic);
    }

    #[test]
    fn the_value_is_kept_only_on_request() {
        let readings = observatory_common::leaks::read_all();
        let release = judge(&readings, Context::default()).remove(0);
        assert_eq!((release.verdict, release.value), (Leaked, None));
        let keep = Context { keep_values: true, ..Context::default() };
        assert_eq!(judge(&readings, keep).remove(0).value.unwrap(), &*readings[0].values[0]);
    }

    #[test]
    fn a_silent_guest_is_not_a_tight_one() {
        assert!(judge(&[], Context::default()).iter().all(|leak| leak.verdict == Unknown));
    }
}
