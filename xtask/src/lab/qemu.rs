//! Runs QEMU, and passes on what the command inside prints.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{
    initramfs,
    parts::{Lab, Share},
};
use crate::{arch::Arch, workspace};

/// The files behind the console, and behind ttyS1 to ttyS3.
const PORTS: [&str; 4] = ["console", "stdout", "stderr", "status"];

const CONSOLE_TAIL_LINES: usize = 40;

impl Lab {
    /// Boots, runs `command` in the current folder, and returns its exit status.
    pub fn run(
        &self,
        command: &[impl AsRef<OsStr>],
        writable: &[PathBuf],
        stdout: &mut dyn Write,
    ) -> Result<u8> {
        let mut folders = vec![workspace::root().to_owned()];
        folders.extend_from_slice(writable);
        let share = |(index, folder): (usize, PathBuf)| {
            let real = folder.canonicalize();
            let folder = real.with_context(|| format!("cannot share {}", folder.display()))?;
            Ok(Share { tag: format!("share{index}"), folder })
        };
        let shares = folders.into_iter().enumerate().map(share).collect::<Result<Vec<_>>>()?;
        run(self, &shares, command, stdout)
    }
}

fn run(
    lab: &Lab,
    shares: &[Share],
    words: &[impl AsRef<OsStr>],
    stdout: &mut dyn Write,
) -> Result<u8> {
    ensure!(!is_interrupted(), "interrupted");
    let job = tempfile::Builder::new().prefix("observatory-lab-").tempdir()?;
    let file = |name: &str| job.path().join(name);
    initramfs::write(&file("initramfs"), lab, shares, words)?;
    for port in PORTS {
        File::create(file(port))?;
    }

    let log = File::create(file("qemu.log"))?;
    let mut qemu = arguments(lab, shares);
    qemu.current_dir(&job).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    let vm = Vm(qemu.spawn().context("cannot start QEMU")?);
    let ended = vm.relay(job.path(), lab.boot.timeout, stdout).and_then(|()| {
        let status = fs::read_to_string(file("status"))?.trim().parse().ok();
        status.context("the lab stopped before the command ended")
    });
    ended.map_err(|error| {
        anyhow::anyhow!("{error:#}\n{}{}", tail(&file("qemu.log")), tail(&file("console")))
    })
}

fn arguments(lab: &Lab, shares: &[Share]) -> Command {
    let mut qemu = lab.emulator.command();
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"]);
    qemu.args(["-accel", "tcg"]).args(machine(lab.boot.arch));
    qemu.arg("-smp").arg(lab.boot.cpus.to_string());
    qemu.arg("-m").arg(lab.boot.memory.to_string());
    qemu.arg("-kernel").arg(lab.kernel.image()).args(["-initrd", "initramfs"]);
    qemu.arg("-append").arg(lab.boot.kernel_command_line());
    let virtfs = |tag: &str, folder: &Path| {
        let folder = folder.to_string_lossy().replace(',', ",,");
        format!("local,path={folder},mount_tag={tag},security_model=none,multidevs=remap")
    };
    qemu.arg("-virtfs").arg(virtfs("host", Path::new("/")) + ",readonly=on");
    for share in shares {
        qemu.arg("-virtfs").arg(virtfs(&share.tag, &share.folder));
    }
    qemu
}

/// A machine that can run guests of its own, with its serial ports.
fn machine(arch: Arch) -> Vec<String> {
    let [console, stdout, stderr, status] = PORTS;
    let words = match arch {
        Arch::X86_64 => format!(
            "-M q35 -cpu EPYC,+svm,+npt \
             -serial file:{console} -serial file:{stdout} -serial file:{stderr} -serial file:{status}"
        ),
        // This processor also runs 32-bit programs. The board has only a console, so a card adds the rest.
        Arch::Aarch64 => format!(
            "-M virt,virtualization=on,gic-version=3 -cpu neoverse-n1 -serial file:{console} \
             -chardev null,id=a -chardev file,id=b,path={stdout} -chardev file,id=c,path={stderr} \
             -chardev file,id=d,path={status} \
             -device pci-serial-4x,chardev1=a,chardev2=b,chardev3=c,chardev4=d"
        ),
    };
    words.split(' ').map(String::from).collect()
}

/// From the first call on, a signal no longer ends us at once, so that each VM is cleaned up.
pub fn is_interrupted() -> bool {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let flag = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag)).expect("these can be caught");
        }
        flag
    });
    FLAG.load(Ordering::Relaxed)
}

/// Ends QEMU when dropped.
struct Vm(Child);

impl Vm {
    fn relay(mut self, job: &Path, seconds: u64, stdout: &mut dyn Write) -> Result<()> {
        let mut output = File::open(job.join("stdout"))?;
        let mut errors = File::open(job.join("stderr"))?;
        let start = Instant::now();
        loop {
            let ended = self.0.try_wait()?.is_some();
            io::copy(&mut output, stdout)?;
            stdout.flush()?;
            io::copy(&mut errors, &mut io::stderr())?;
            ensure!(!is_interrupted(), "interrupted");
            if ended {
                return Ok(());
            }
            if start.elapsed().as_secs() >= seconds {
                bail!("the command is still running after {seconds} s; --timeout allows more");
            }
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // Both fail only if QEMU has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn tail(path: &Path) -> String {
    let contents = fs::read(path).unwrap_or_default();
    let text = String::from_utf8_lossy(&contents);
    let lines: Vec<&str> = text.lines().filter(|line| !line.contains("TCG doesn't")).collect();
    let last = &lines[lines.len().saturating_sub(CONSOLE_TAIL_LINES)..];
    last.iter().map(|line| format!("  | {line}\n")).collect()
}
