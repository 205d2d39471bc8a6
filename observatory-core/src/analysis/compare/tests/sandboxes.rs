//! Runs with several sandboxes, in every analysis that must keep them apart.

use super::{check::assert_gate, *};
use crate::analysis::{
    export::{self, Draft},
    exposure::{Exposure, State},
};

const BPF: u32 = 321;

impl Sketch {
    /// A run with no sandbox and no row.
    fn plain() -> Self {
        let mut sketch = Self::new();
        sketch.0.truncate(1);
        sketch
    }

    fn named(self, id: u32, runtime: &str, name: &str) -> Self {
        let sandbox = Sandbox::inferred(SandboxId(id), runtime.into(), None);
        self.with(Record::Sandbox(Sandbox { name: Some(name.into()), ..sandbox }))
    }

    fn call_in(self, id: u32, role: &str, call: &str) -> Self {
        self.row(Row { sandbox: SandboxId(id), ..syscall(role, call) })
    }

    fn gap_in(self, id: u32, kind: GapKind) -> Self {
        self.with(Record::Gap(Gap { sandbox: Some(SandboxId(id)), ..Gap::new(kind, "a flood") }))
    }
}

fn web_and_db() -> Sketch {
    let run = Sketch::plain().named(1, "runc", "web").named(2, "runc", "db");
    run.call_in(1, "guest", "read").call_in(2, "guest", "write")
}

fn reach_of_bpf(run: &Sketch) -> Vec<(u32, State)> {
    let bpf = |all: &[Exposure]| all.iter().find(|it| it.interface == "bpf").unwrap().state;
    run.run().exposure().iter().map(|it| (it.sandbox.id.0, bpf(&it.interfaces))).collect()
}

fn profile(run: &Sketch) -> Result<String, export::ProfileError> {
    Ok(Draft::for_container(&run.run().into(), &export::Options::default())?.json().to_string())
}

#[test]
fn what_one_sandbox_may_do_does_not_excuse_another() {
    let now = footprint(&[web_and_db().call_in(1, "guest", "write")]);
    let baseline = footprint(&[web_and_db()]).into();
    let result = now.check(&baseline, &Scope::default());
    assert_stable(&result, Verdict::Grew, &["+ write"]);
    assert!(
        result.document(false).text().contains("in sandbox 1 (web)"),
        "{}",
        result.document(false).text()
    );

    let renamed = Sketch::plain().named(1, "runc", "cache").call_in(1, "guest", "write");
    assert_gate(&[web_and_db()], renamed, Verdict::Within, &[]);
}

#[test]
fn nor_does_its_filter() {
    let with = |web: &[u32]| {
        footprint(&[web_and_db().confined_in(1, Some(web), 0).confined_in(2, Some(&[0, BPF]), 0)])
    };
    let baseline = with(&[0]).into();
    assert_stable(&with(&[0]).check(&baseline, &Scope::default()), Verdict::Within, &[]);
    assert_stable(&with(&[0, BPF]).check(&baseline, &Scope::default()), Verdict::Grew, &["+ bpf"]);
}

#[test]
fn a_gap_casts_doubt_only_on_its_own_sandbox() {
    let lossy = || web_and_db().gap_in(2, GapKind::LostDetail);
    let baseline = [web_and_db()];
    assert_gate(&baseline, lossy().call_in(1, "guest", "ioctl"), Verdict::Grew, &["+ ioctl"]);
    assert_gate(&baseline, lossy().call_in(2, "guest", "ioctl"), Verdict::Inconclusive, &[]);

    let run = lossy().call_in(1, "guest", "ioctl TCGETS");
    assert!(matches!(profile(&run), Err(export::ProfileError::Incomplete(_))));
}

#[test]
fn each_sandbox_has_its_own_exposure() {
    let run = web_and_db().confined_in(1, Some(&[0]), 0).confined_in(2, Some(&[BPF]), 0);
    assert_eq!(
        reach_of_bpf(&run),
        [(1, State::Closed), (2, State::Unknown)],
        "no sysctl is on record"
    );
    let lossy = |id| reach_of_bpf(&run.clone().gap_in(id, GapKind::LostEvents))[0].1;
    assert_eq!([1, 2].map(lossy), [State::Unknown, State::Closed]);

    let run = run.named(3, "firecracker", "vm").call_in(3, "vmm", "bpf");
    let shown =
        serde_json::to_string_pretty(&Footprint::from(run.run()).json(&Default::default(), &[]))
            .unwrap();
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    let widest = shown["exposure"].as_array().unwrap().iter().find(|it| it["name"] == "bpf");
    assert_eq!(
        widest.unwrap(),
        &serde_json::json!({"name": "bpf", "risky": true, "reach": "touched", "roles": ["vmm"]})
    );
}

#[test]
fn a_sandbox_whose_filters_were_all_lost_is_unknown() {
    let run = web_and_db().confined_in(1, Some(&[0]), 0).gap_in(2, GapKind::LostEvents);
    assert_eq!(reach_of_bpf(&run), [(1, State::Closed), (2, State::Unknown)]);
}

#[test]
fn a_role_is_what_its_traits_say_and_not_what_it_is_called() {
    let allows = |run: &Sketch| ["bpf", "mount"].map(|it| profile(run).unwrap().contains(it));
    let plain = Sketch::plain().call("guest", "bpf").call("ls", "mount");
    assert_eq!(allows(&plain), [true, true]);

    let untrusted = RoleTraits { untrusted: true, ..RoleTraits::default() };
    let roles = Some([("payload".into(), untrusted)].into());
    let toy = Sandbox { roles, ..Sandbox::inferred(SandboxId(1), "toy".into(), None) };
    let toy = Sketch::plain().with(Record::Sandbox(toy));
    assert_eq!(
        allows(&toy.call_in(1, "payload", "bpf").call_in(1, "guest", "mount")),
        [true, false]
    );

    // runc's list excuses this call for its own `runtime`, but not for a program of that name.
    let impostor = web_and_db().call("runtime", "sched_yield");
    assert_gate(&[web_and_db()], impostor, Verdict::Grew, &["+ sched_yield"]);
}
