//! One function for each leak probe. Each returns what it could read, and nothing on any error.
//!
//! A value is made as distinctive as its source allows (a disk with its size, a process with its
//! start time), so that two machines seldom agree by chance.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::MAX_VALUES;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// FNV-1a, which reads the same in every release. It tells values apart and hides nothing.
pub(super) fn digest(bytes: &[u8]) -> String {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("#{:016x}", bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix))
}

fn bytes(path: impl AsRef<Path>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    bytes
}

fn text(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&bytes(path)).trim().to_owned()
}

/// The entries of a folder whose names start with `prefix`, sorted.
fn entries(folder: &str, prefix: &str) -> Vec<(String, PathBuf)> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = found.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    let mut entries: Vec<_> = named.filter(|(name, _)| name.starts_with(prefix)).collect();
    entries.sort();
    entries
}

/// The value of the first `key: value` line.
fn field(text: &str, key: &str) -> Option<String> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

fn word(line: &str, index: usize) -> Option<&str> {
    line.split_whitespace().nth(index)
}

fn uname(part: fn(&libc::utsname) -> &[libc::c_char]) -> String {
    // SAFETY: `utsname` is only arrays of characters, for which zeroes are valid.
    let mut names: libc::utsname = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a whole `utsname`. A failure leaves it empty.
    unsafe { libc::uname(&raw mut names) };
    let letters = part(&names).iter().take_while(|&&letter| letter != 0);
    letters.map(|letter| char::from(letter.to_ne_bytes()[0])).collect()
}

pub fn kernel_release() -> Vec<String> {
    vec![uname(|names| &names.release)]
}

pub fn kernel_build() -> Vec<String> {
    vec![uname(|names| &names.version)]
}

pub fn kernel_cmdline() -> Vec<String> {
    vec![text("/proc/cmdline")]
}

pub fn kernel_config() -> Vec<String> {
    let installed = format!("/boot/config-{}", uname(|names| &names.release));
    let copies = ["/proc/config.gz", &installed].map(bytes);
    copies.iter().filter(|copy| !copy.is_empty()).map(|copy| digest(copy)).collect()
}

pub fn kernel_modules() -> Vec<String> {
    let list = text("/proc/modules");
    // The oldest first: a module that loads between the two reads then changes little.
    list.lines().rev().filter_map(|line| word(line, 0)).map(str::to_owned).collect()
}

/// The first symbols, if their addresses are shown.
pub fn kernel_symbols() -> Vec<String> {
    // Some kernels list hundreds of per-CPU offsets first.
    const SEARCHED_LINES: usize = 2048;
    let Ok(file) = File::open("/proc/kallsyms") else { return Vec::new() };
    let lines = BufReader::new(file).lines().map_while(Result::ok).take(SEARCHED_LINES);
    lines.filter(|line| line.starts_with("ffff")).take(4).collect()
}

/// The latest messages, each with its time in microseconds.
pub fn kernel_log() -> Vec<String> {
    let mut messages = log_by_syscall();
    if messages.is_empty() {
        messages = log_by_device();
    }
    messages.split_off(messages.len().saturating_sub(MAX_VALUES))
}

fn log_by_syscall() -> Vec<String> {
    const READ_ALL_WITHOUT_CLEARING: libc::c_int = 3;
    const SIZE: u16 = 16 * 1024;
    let mut buffer = vec![0_u8; SIZE.into()];
    // SAFETY: the buffer is writable for the length that is passed.
    let length = unsafe {
        libc::klogctl(READ_ALL_WITHOUT_CLEARING, buffer.as_mut_ptr().cast(), SIZE.into())
    };
    buffer.truncate(usize::try_from(length).unwrap_or(0));
    let message = |line: &str| {
        let (time, message) = line.split_once('[')?.1.split_once("] ")?;
        Some(format!("{} {message}", time.trim().replace('.', "").parse::<u64>().ok()?))
    };
    String::from_utf8_lossy(&buffer).lines().filter_map(message).collect()
}

/// Each reader of /dev/kmsg has its own position, so unlike /proc/kmsg it loses nobody a message.
fn log_by_device() -> Vec<String> {
    const MAX_RECORDS: usize = 100_000;
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
    let Ok(device) = opened else { return Vec::new() };
    let message = |record: String| {
        let (head, message) = record.split_once(';')?;
        Some(format!("{} {message}", head.split(',').nth(2)?))
    };
    let records = BufReader::new(device).lines().map_while(Result::ok).take(MAX_RECORDS);
    records.filter_map(message).collect()
}

pub fn boot_id() -> Vec<String> {
    vec![text("/proc/sys/kernel/random/boot_id")]
}

pub fn boot_time() -> Vec<String> {
    let stat = text("/proc/stat");
    stat.lines().filter_map(|line| line.strip_prefix("btime ")).map(str::to_owned).collect()
}

pub fn hostname() -> Vec<String> {
    let name = uname(|names| &names.nodename);
    if matches!(&*name, "(none)" | "localhost") { Vec::new() } else { vec![name] }
}

pub fn machine_id() -> Vec<String> {
    ["/etc/machine-id", "/var/lib/dbus/machine-id"].map(text).into()
}

/// The model's name, and its numbers, which say as much.
pub fn cpu_model() -> Vec<String> {
    let info = text("/proc/cpuinfo");
    let keys =
        [["vendor_id", "cpu family", "model"], ["CPU implementer", "CPU variant", "CPU part"]];
    let numbers = keys
        .iter()
        .find_map(|keys| keys.iter().map(|key| field(&info, key)).collect::<Option<Vec<_>>>());
    field(&info, "model name").into_iter().chain(numbers.map(|parts| parts.join(" "))).collect()
}

/// Only x86 has an instruction that tells it.
#[cfg(not(target_arch = "x86_64"))]
pub fn cpu_brand() -> Vec<String> {
    Vec::new()
}

#[cfg(target_arch = "x86_64")]
pub fn cpu_brand() -> Vec<String> {
    use std::arch::x86_64::__cpuid;

    const HIGHEST_EXTENDED_LEAF: u32 = 0x8000_0000;
    let leaves = 0x8000_0002..=0x8000_0004;
    if __cpuid(HIGHEST_EXTENDED_LEAF).eax < *leaves.end() {
        return Vec::new();
    }
    let words = leaves.map(__cpuid).flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
    let brand: Vec<u8> = words.flat_map(u32::to_le_bytes).take_while(|&byte| byte != 0).collect();
    vec![String::from_utf8_lossy(&brand).trim().to_owned()]
}

pub fn cpu_microcode() -> Vec<String> {
    field(&text("/proc/cpuinfo"), "microcode").into_iter().collect()
}

pub fn cpu_count() -> Vec<String> {
    match text("/proc/cpuinfo").lines().filter(|line| line.starts_with("processor")).count() {
        0 => Vec::new(),
        count => vec![count.to_string()],
    }
}

pub fn cpu_vulnerabilities() -> Vec<String> {
    let files = entries("/sys/devices/system/cpu/vulnerabilities", "");
    files.iter().map(|(name, path)| format!("{name}: {}", text(path))).collect()
}

pub fn ram_total() -> Vec<String> {
    field(&text("/proc/meminfo"), "MemTotal").into_iter().collect()
}

pub fn numa() -> Vec<String> {
    let describe = |(name, path): &(String, PathBuf)| {
        let memory = text(path.join("meminfo"));
        let total = memory.lines().find_map(|line| line.split_once("MemTotal:"))?.1.trim();
        Some(format!("{name} {} {total}", text(path.join("cpulist"))))
    };
    entries("/sys/devices/system/node", "node").iter().filter_map(describe).collect()
}

pub fn swap() -> Vec<String> {
    let total = field(&text("/proc/meminfo"), "SwapTotal").filter(|total| total != "0 kB");
    let areas = text("/proc/swaps");
    let describe = |line| Some(format!("{} {}", word(line, 0)?, word(line, 2)?));
    total.into_iter().chain(areas.lines().skip(1).filter_map(describe)).collect()
}

/// The two slower averages, and how many tasks there are.
pub fn load() -> Vec<String> {
    let line = text("/proc/loadavg").replace('/', " ");
    [1, 2, 4].into_iter().filter_map(|index| word(&line, index)).map(str::to_owned).collect()
}

/// Which device has which numbered interrupt, without the moving counts.
pub fn interrupts() -> Vec<String> {
    let describe = |line: &str| {
        let (number, rest) = line.split_once(':')?;
        let device = rest.split_whitespace().skip_while(|word| word.parse::<u64>().is_ok());
        let device: Vec<_> = device.collect();
        Some(format!("{} {}", number.trim().parse::<u32>().ok()?, device.join(" ")))
    };
    text("/proc/interrupts").lines().filter_map(describe).collect()
}

pub fn dmi(name: &str) -> Vec<String> {
    let folders = ["/sys/class/dmi/id", "/sys/devices/virtual/dmi/id"];
    let values = folders.into_iter().map(|folder| text(Path::new(folder).join(name)));
    values.filter(|value| !value.is_empty()).take(1).collect()
}

/// Each disk with its size in KiB.
pub fn disk_names() -> Vec<String> {
    let partitions = text("/proc/partitions");
    let listed = partitions
        .lines()
        .filter_map(|line| Some((word(line, 3)?.to_owned(), word(line, 2)?.parse::<u64>().ok()?)));
    let in_sysfs = entries("/sys/block", "")
        .into_iter()
        .filter_map(|(name, path)| Some((name, text(path.join("size")).parse::<u64>().ok()? / 2)));
    let disks: BTreeSet<_> = listed.chain(in_sysfs).filter(|(_, size)| *size > 0).collect();
    disks.iter().map(|(name, size)| format!("{name} {size}")).collect()
}

pub fn disk_serials() -> Vec<String> {
    let files = ["serial", "wwid", "device/serial", "device/wwid"];
    let disks = entries("/sys/block", "");
    disks.iter().flat_map(|(_, path)| files.map(|file| text(path.join(file)))).collect()
}

pub fn pci_devices() -> Vec<String> {
    let describe = |(slot, path): &(String, PathBuf)| {
        format!("{slot} {}:{}", text(path.join("vendor")), text(path.join("device")))
    };
    entries("/sys/bus/pci/devices", "").iter().map(describe).collect()
}

pub fn mac_addresses() -> Vec<String> {
    let interfaces = entries("/sys/class/net", "");
    let addresses = interfaces.iter().map(|(_, path)| text(path.join("address")));
    addresses.filter(|address| address.contains(|digit| !matches!(digit, '0' | ':'))).collect()
}

/// The folders that mounts were made from: the roots of bind mounts, and an overlay's layers.
pub fn mount_paths() -> Vec<String> {
    const KERNEL_MADE: [&str; 6] = ["proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2"];
    let table = text("/proc/self/mountinfo");
    let mut paths = BTreeSet::new();
    for (mount, filesystem) in table.lines().filter_map(|line| line.split_once(" - ")) {
        if word(filesystem, 0).is_some_and(|kind| !KERNEL_MADE.contains(&kind)) {
            paths.extend(word(mount, 3));
            paths.extend(word(filesystem, 2).unwrap_or_default().split([',', '=', ':']));
        }
    }
    // One component, as in `/null`, could be anywhere.
    let telling = |path: &&str| path.starts_with('/') && path.matches('/').count() > 1;
    paths.into_iter().filter(telling).map(folders_that_fit).collect()
}

pub fn cgroup_paths() -> Vec<String> {
    let table = text("/proc/self/cgroup");
    let paths: BTreeSet<_> = table.lines().filter_map(|line| line.splitn(3, ':').nth(2)).collect();
    paths.into_iter().map(folders_that_fit).collect()
}

/// Shortens a path by whole components, so that it still names something.
fn folders_that_fit(path: &str) -> String {
    let fits = |path: &&Path| path.as_os_str().len() <= super::MAX_VALUE_BYTES;
    Path::new(path)
        .ancestors()
        .find(fits)
        .map_or_else(String::new, |path| path.display().to_string())
}

/// The oldest user processes, each with its id and start time.
pub fn processes() -> Vec<String> {
    const KERNEL_THREAD: u64 = 0x0020_0000;
    let mut pids: Vec<u32> =
        entries("/proc", "").iter().filter_map(|(name, _)| name.parse().ok()).collect();
    pids.sort_unstable();
    let describe = |pid| {
        let stat = text(format!("/proc/{pid}/stat"));
        let (id_and_name, rest) = stat.rsplit_once(')')?;
        let flags: u64 = word(rest, 6)?.parse().ok()?;
        let started = word(rest, 19)?;
        (flags & KERNEL_THREAD == 0).then(|| format!("{id_and_name}) {started}"))
    };
    pids.into_iter().filter_map(describe).take(MAX_VALUES).collect()
}
