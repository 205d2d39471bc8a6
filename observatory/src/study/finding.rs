//! What an operator should know about a sandbox, in plain words, and what to do about it.

use observatory_capture::run::{hardening::Layer, scenario::Runtime};
use observatory_catalog::wording;
use observatory_core::model::Text;
use observatory_support::phrase::{join, plural};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    SandboxResults,
    axis::Axis,
    figure::{Figure, leaked},
    hardening::LayerVerdict,
    remedy,
};

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct Finding {
    /// All the sandboxes of which the same is true.
    pub sandboxes: Vec<Text>,
    pub axis: Axis,
    pub what: String,
    pub remedy: String,
}

pub(crate) fn findings(entries: &[SandboxResults]) -> Vec<Finding> {
    let mut all: Vec<Finding> = Vec::new();
    for entry in entries {
        let mut note = |axis, what: String, remedy: &str| match all
            .iter_mut()
            .find(|known| known.what == what && known.remedy == remedy)
        {
            Some(known) => known.sandboxes.push(entry.name.clone()),
            None => {
                let (sandboxes, remedy) = (vec![entry.name.clone()], remedy.to_owned());
                all.push(Finding { sandboxes, axis, what, remedy });
            }
        };
        of_the_surface(entry, &mut note);
        of_leaks(entry, &mut note);
        of_layers(entry, &mut note);
        of_the_catalog(entry, &mut note);
    }
    all.sort_by_key(|finding| finding.axis);
    all
}

/// The names behind a figure, if there are any.
fn named(figure: Figure, entry: &SandboxResults) -> Option<String> {
    figure.of(entry).map(|value| join(value.of, ", ")).filter(|names| !names.is_empty())
}

fn is_privileged(entry: &SandboxResults) -> bool {
    entry.product.as_ref().is_some_and(|product| product.settings.privileged)
}

fn of_the_surface(entry: &SandboxResults, note: &mut impl FnMut(Axis, String, &str)) {
    if let Some(roles) = named(Figure::UnfilteredRoles, entry) {
        let remedy = match entry.runtime {
            _ if is_privileged(entry) => {
                "Do not run it privileged: that drops the seccomp profile."
            }
            Runtime::Firecracker => "Use a musl release build, or pass --seccomp-filter.",
            _ => "Start it under a filter; `observatory export` makes one from a recording.",
        };
        note(
            Axis::Surface,
            format!("Threads of these roles have no seccomp filter: {roles}."),
            remedy,
        );
    }
    if let Some(names) = named(Figure::DirectPrimitives, entry) {
        let what = format!("The guest's own calls reach these parts of the host kernel: {names}.");
        let remedy = "Refuse those that the workload does not need with a tighter seccomp profile \
                      (“observatory export” makes one from a recording) and fewer capabilities \
                      (Docker: --cap-drop ALL), or use an engine that gives the guest its own kernel.";
        note(Axis::Surface, what, remedy);
    }
    if Figure::NestedKvm.number(entry) == Some(1) {
        let what = "The guest has a working /dev/kvm, so it reaches the host's nested KVM code.";
        let remedy = "Turn nesting off in the VMM (cloud-hypervisor 50 on: --cpus nested=off), or \
                      load the host's kvm_intel or kvm_amd with nested=0.";
        note(Axis::Surface, what.to_owned(), remedy);
    }
}

fn of_leaks(entry: &SandboxResults, note: &mut impl FnMut(Axis, String, &str)) {
    if let Some(names) = named(Figure::KernelLeaks, entry) {
        let what =
            format!("The guest can tell which kernel to attack: it reads the host's {names}.");
        let remedy = "A container cannot hide its kernel's release. Keep that kernel patched, or \
                      use an engine that gives the guest its own.";
        note(Axis::Leakage, what, remedy);
    }
    if let Some(names) = named(Figure::IdentityLeaks, entry) {
        let what = format!("The guest can tell this machine from others by its {names}.");
        let mut steps = Vec::from_iter(leaked(entry).into_iter().flatten().map(remedy::hide));
        steps.dedup();
        note(Axis::Leakage, what, &join(steps, " "));
    }
}

fn of_layers(entry: &SandboxResults, note: &mut impl FnMut(Axis, String, &str)) {
    if let Some(names) = named(Figure::StackingLayers, entry) {
        let what = format!("Not fully on by default, and the workload passes with each: {names}.");
        let added = entry.layers.iter().flatten().filter(|it| it.verdict == LayerVerdict::Stacks);
        note(
            Axis::Hardening,
            what,
            &join(added.map(|it| remedy::add_layer(it.layer, entry.runtime)), " "),
        );
    }
    for result in entry.layers.iter().flatten().filter(|it| it.verdict == LayerVerdict::Breaks) {
        let what = format!("It fails with {}: {}.", result.layer, join(&result.why, ""));
        let remedy = match result.layer {
            Layer::UserNamespace if entry.workload.is_some() => {
                "The trial does not remap the owners of the workload's files, as an engine does. If \
                 it failed on a file's permissions, try this layer in your engine."
            }
            _ => "Allow what was refused, or rely on the other layers.",
        };
        note(Axis::Hardening, what, remedy);
    }
}

fn of_the_catalog(entry: &SandboxResults, note: &mut impl FnMut(Axis, String, &str)) {
    let assessment = &entry.assessment;
    if assessment.unmeasured {
        let what = format!(
            "{} has no advisory and no public fuzzer. It is unmeasured, not safe.",
            assessment.engine
        );
        note(Axis::History, what, "Confine its process as if the guest were already in it.");
    } else if assessment.fuzzing.continuous.is_none() {
        let what = format!("Nobody is known to fuzz {} continuously in public.", assessment.engine);
        note(Axis::Fuzzing, what, "Read its short list of advisories with that in mind.");
    }
    if let Some((downstream, ids)) =
        assessment.downstream.as_ref().zip(named(Figure::OpenAdvisories, entry))
    {
        let (subject, open, age) =
            (wording::subject(assessment), wording::open(assessment), wording::age(assessment));
        let unfixed = assessment.open().filter(|standing| standing.fix.is_none()).count();
        let remedy = [
            downstream
                .latest
                .as_ref()
                .map(|latest| format!("Update; the latest release is {latest}.")),
            (unfixed > 0).then(|| format!("No fix is out for {}.", plural(unfixed, "fault"))),
            downstream.modified_build.then(|| "Ask this build's maker about backports.".to_owned()),
        ];
        let what = format!("{subject} is open to {open}: {ids} ({age}).");
        note(Axis::Cadence, what, &join(remedy.into_iter().flatten(), " "));
    }
}
