//! The leaks that the study treats apart from the rest, by the names that recordings give them.

use observatory_support::vocabulary;

vocabulary! {
    /// A leak that tells the guest which kernel it would have to attack.
    pub(crate) KernelLeak {
        Release = "kernel-release",
        Build = "kernel-build",
        CommandLine = "kernel-cmdline",
        Config = "kernel-config",
        Modules = "kernel-modules",
        Symbols = "kernel-symbols",
        Log = "kernel-log",
    }
}

vocabulary! {
    /// A leak that tells one machine from every other of its kind.
    pub(crate) IdentityLeak {
        BootId = "boot-id",
        Hostname = "hostname",
        MachineId = "machine-id",
        BoardSerial = "board-serial",
        ProductUuid = "product-uuid",
        DiskSerials = "disk-serials",
        MacAddresses = "mac-addresses",
        HostProcesses = "host-processes",
    }
}
