//! Ties the processes of a running runsc sandbox together. They have no common parent, and only the
//! sentry always has the sandbox's id on its command line.

use std::{collections::BTreeMap, path::PathBuf};

use observatory_core::model::Text;

use super::{engines, naming};
use crate::host::{
    cgroup,
    process::{self, Process, file_name},
};

const SENTRY: &[u8] = b"runsc-sandbox";
/// A helper that holds descriptors for the sentry, and has no arguments to know it by.
const FD_PARKING: &[u8] = b"runsc-fd-";

struct Sentry {
    id: Text,
    bundle: Option<PathBuf>,
    cgroup: Option<PathBuf>,
    pid: u32,
    started: u64,
}

pub(crate) struct Sentries(Vec<Sentry>);

impl Sentries {
    pub(crate) fn among(processes: &BTreeMap<u32, Process>) -> Self {
        let read = |process: &Process| {
            let arguments = process::arguments(process.pid);
            (file_name(arguments.first()?) == SENTRY).then_some(())?;
            Some(Sentry {
                id: Text::from_bytes(arguments.last()?),
                bundle: naming::bundle_option(&arguments),
                cgroup: cgroup::v2_path(process.pid),
                pid: process.pid,
                started: process.started,
            })
        };
        Self(processes.values().filter_map(read).collect())
    }

    /// The id of the sandbox that a process serves, and the bundle of that sandbox.
    pub(crate) fn served_by(
        &self,
        process: &Process,
        arguments: &[Vec<u8>],
    ) -> Option<(Text, Option<PathBuf>)> {
        let with_id = |id: Text| self.0.iter().find(|sentry| sentry.id == id);
        let bundle = naming::bundle_option(arguments);
        // One bundle can be run twice. A sandbox's processes start within moments of each other.
        let nearest = |is_candidate: &dyn Fn(&Sentry) -> bool| {
            self.0.iter().filter(|sentry| is_candidate(sentry)).min_by_key(|sentry| {
                (sentry.started.abs_diff(process.started), sentry.pid.abs_diff(process.pid))
            })
        };
        let sentry = (arguments.last().and_then(|last| with_id(Text::from_bytes(last))))
            .or_else(|| with_id(engines::pod_of(bundle.as_ref()?)?))
            .or_else(|| nearest(&|sentry| bundle.is_some() && sentry.bundle == bundle))
            .or_else(|| {
                let cgroup = cgroup::v2_path(process.pid);
                nearest(&|sentry| process.name.starts_with(FD_PARKING) && sentry.cgroup == cgroup)
            })?;
        Some((sentry.id.clone(), sentry.bundle.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gofer_of_a_pod_an_old_gofer_and_the_parking_helper_find_their_sentry() {
        let (pid, member) = (std::process::id(), tempfile::tempdir().unwrap());
        let spec = r#"{"annotations": {"io.kubernetes.cri.sandbox-id": "first"}}"#;
        std::fs::write(member.path().join("config.json"), spec).unwrap();
        let sentry = |id: &str, started| Sentry {
            id: id.into(),
            bundle: Some("/b".into()),
            cgroup: cgroup::v2_path(pid),
            pid: 1,
            started,
        };
        let sentries = Sentries(vec![sentry("first", 100), sentry("second", 900)]);
        let served = |name: &str, line: &str| {
            let process =
                Process { has_run_program: true, pid, parent: 1, name: name.into(), started: 890 };
            let arguments = Vec::from_iter(line.split(' ').map(Vec::from));
            sentries.served_by(&process, &arguments).map(|(id, _)| id.to_string())
        };
        let of_pod = format!("runsc-gofer gofer --bundle {} other", member.path().display());
        assert_eq!(served("exe", &of_pod).unwrap(), "first");
        assert_eq!(served("exe", "runsc-gofer gofer --bundle /b --io-fds=5").unwrap(), "second");
        assert_eq!(served("runsc-fd-parkin", "runsc-fd-parking").unwrap(), "second");
        assert_eq!(served("runsc", "runsc list"), None);
    }
}
