//! What to do about a finding, in enough words to do it from the report alone.

use observatory_capture::run::{hardening::Layer, scenario::Runtime};

use super::leak::IdentityLeak;

/// How an operator adds a layer to this runtime.
pub(crate) fn add_layer(layer: Layer, runtime: Runtime) -> &'static str {
    match (layer, runtime.is_microvm()) {
        (Layer::AppArmor, _) if runtime != Runtime::Runc => {
            "Start the runtime under an AppArmor profile (systemd: AppArmorProfile=)."
        }
        (Layer::SeLinux, _) if runtime != Runtime::Runc => {
            "Start the runtime in a confined SELinux domain (systemd: SELinuxContext=)."
        }
        (Layer::Seccomp, false) => {
            "Give it a seccomp profile (Docker: --security-opt seccomp=FILE)."
        }
        (Layer::Seccomp, true) => {
            "Start the monitor under a seccomp filter (systemd: SystemCallFilter=)."
        }
        (Layer::AppArmor, _) => {
            "Give it an AppArmor profile (Docker: --security-opt apparmor=NAME)."
        }
        (Layer::SeLinux, _) => "Run it as container_t (dockerd: --selinux-enabled).",
        (Layer::UserNamespace, false) => {
            "Map its root to an unprivileged user (dockerd: --userns-remap; Kubernetes: hostUsers: false)."
        }
        (Layer::UserNamespace, true) => {
            "Start the monitor in a user namespace (unshare --map-root-user)."
        }
        (Layer::Capabilities, false) => "Drop its capabilities (Docker: --cap-drop ALL).",
        (Layer::Capabilities, true) => {
            "Start the monitor with no capabilities (systemd: CapabilityBoundingSet=)."
        }
        (Layer::NoNewPrivs, false) => {
            "Set no_new_privs (Docker: --security-opt no-new-privileges; Kubernetes: \
             allowPrivilegeEscalation: false)."
        }
        (Layer::NoNewPrivs, true) => {
            "Set no_new_privs on the monitor (systemd: NoNewPrivileges=yes)."
        }
        (Layer::PidsMax, false) => "Limit its processes (Docker: --pids-limit 512).",
        (Layer::PidsMax, true) => "Limit the monitor's threads (systemd: TasksMax=512).",
    }
}

/// How to hide one of the leaks that identify a machine.
pub(crate) fn hide(leak: IdentityLeak) -> &'static str {
    use IdentityLeak::*;
    match leak {
        BootId => "Mount a file with a random id over /proc/sys/kernel/random/boot_id.",
        Hostname => "Give it a UTS namespace and a host name of its own.",
        MachineId => "Keep the host's /etc/machine-id and /var/lib/dbus/machine-id out of it.",
        BoardSerial | ProductUuid => "Add /sys/devices/virtual/dmi to its masked paths.",
        DiskSerials => "Add the disks' folders, to which /sys/block links, to its masked paths.",
        MacAddresses => "Give it a network namespace of its own.",
        HostProcesses => "Give it a pid namespace of its own.",
    }
}
