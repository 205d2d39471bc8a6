//! A private tracefs instance. Every setting that we change is its own, and goes with it.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::PathBuf,
    process::{self, Command},
    sync::{Arc, Weak},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::gettid;

use crate::host::{
    kernel::sysctl,
    ledger::{Ledger, Made},
    process::namespace,
    tracefs::Tracefs,
};

const PID_LIST: &str = "set_ftrace_pid";
/// The inode of the initial pid namespace, which is a constant in the kernel.
const FIRST_PID_NAMESPACE: u32 = 0xefff_fffc;
/// An entry takes 28 bytes.
const KIB_PER_CPU: usize = 64 << 10;
const KIB_IN_ALL: usize = 256 << 10;
/// Sets each CPU's buffer instead: for a very busy target, or to force a loss.
const KIB_VARIABLE: &str = "OBSERVATORY_KFUNC_KIB";
const MAX_KIB: usize = 1 << 20;

/// The kernel removes no instance that has a file open, so the order of the fields matters.
pub(crate) struct Instance {
    folder: PathBuf,
    pids: Arc<File>,
    /// The thread that [`start`](Self::start) traced as a trial.
    trial_tid: u32,
    _ledger: Ledger,
    _tracefs: Tracefs,
}

impl Instance {
    /// Makes an instance that does not trace yet.
    pub(crate) fn create() -> Result<Self> {
        ensure!(
            namespace("thread-self", "pid") == Some(FIRST_PID_NAMESPACE),
            "the function tracer knows tasks by ids that this pid namespace hides; run on the host"
        );
        let tracefs = Tracefs::mount().map_err(|error| match error.raw_os_error() {
            Some(libc::ENODEV) => {
                anyhow!("this kernel has no tracefs; it needs CONFIG_FUNCTION_TRACER")
            }
            _ => tracefs_error("mount tracefs", &error),
        })?;
        let root = tracefs.root();
        let tracers = fs::read_to_string(root.join("available_tracers"))
            .map_err(|error| tracefs_error("read tracefs", &error))?;
        ensure!(
            tracers.split_whitespace().any(|tracer| tracer == "function"),
            "this kernel has no function tracer; it needs CONFIG_FUNCTION_TRACER"
        );
        // With the switch off, the tracer starts without complaint and sees nothing.
        ensure!(
            sysctl("kernel.ftrace_enabled") != Some(Some(0)),
            "function tracing is switched off by the sysctl kernel.ftrace_enabled"
        );
        let ledger = Ledger::open()?;
        let folder = root.join("instances").join(ledger.name());
        ledger.add(Made::TracingInstance(ledger.name().to_owned()))?;
        fs::create_dir(&folder)
            .map_err(|error| tracefs_error("make a tracing instance", &error))?;
        let pids = File::options().append(true).open(folder.join(PID_LIST));
        let pids = Arc::new(
            pids.map_err(|error| tracefs_error("give the function tracer its tasks", &error))?,
        );
        Ok(Self { folder, pids, trial_tid: 0, _ledger: ledger, _tracefs: tracefs })
    }

    /// Starts the tracer. At first it follows only a short-lived thread that calls `getppid`, as a test.
    pub(crate) fn start(&mut self) -> Result<()> {
        let kib = buffer_kib(self.cpus()?.len())?;
        self.set("trace_clock", "mono")?;
        self.set("buffer_size_kb", &kib.to_string())?;
        self.set("options/function-trace", "1")?;
        self.set("options/function-fork", "1")?;
        // A list that was never given an id would mean every task on the host.
        let trial = || {
            let tid = gettid().as_raw().cast_unsigned();
            self.set("tracing_on", "0")?;
            self.follow(&[tid])?;
            self.set("current_tracer", "function")?;
            self.set("tracing_on", "1")?;
            let _ = nix::unistd::getppid();
            anyhow::Ok(tid)
        };
        let ended = thread::scope(|scope| scope.spawn(trial).join());
        self.trial_tid = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(())
    }

    pub(crate) fn trial_tid(&self) -> u32 {
        self.trial_tid
    }

    pub(crate) fn enroller(&self) -> Enroller {
        Enroller(Arc::downgrade(&self.pids))
    }

    /// Traces these tasks too, and all that they make from now on.
    ///
    /// The kernel copies the list to change it, so a task that is born meanwhile may be left out.
    pub(crate) fn follow(&self, tids: &[u32]) -> Result<()> {
        let list: String = tids.iter().map(|tid| format!("{tid}\n")).collect();
        (&*self.pids)
            .write_all(list.as_bytes())
            .map_err(|error| tracefs_error("give the function tracer its tasks", &error))
    }

    pub(crate) fn followed(&self) -> Result<HashSet<u32>> {
        let list = fs::read_to_string(self.folder.join(PID_LIST))?;
        Ok(list.lines().filter_map(|tid| tid.parse().ok()).collect())
    }

    /// Each CPU's trace. Close them before the instance is dropped.
    pub(crate) fn pipes(&self) -> Result<Vec<File>> {
        let open = |cpu: &PathBuf| {
            let path = cpu.join("trace_pipe_raw");
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
        };
        let pipes = self.cpus()?.iter().map(open).filter(|pipe| !is_offline(pipe)).collect();
        io::Result::map_err(pipes, |error| tracefs_error("read the trace", &error))
    }

    /// How many entries have found no room so far.
    pub(crate) fn lost(&self) -> Result<u64> {
        let mut lost = 0;
        for cpu in self.cpus()? {
            let stats = fs::read_to_string(cpu.join("stats"));
            if !is_offline(&stats) {
                lost += lost_in(&stats?);
            }
        }
        Ok(lost)
    }

    fn cpus(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.folder.join("per_cpu")).context("cannot list the CPUs")?;
        Ok(entries.flatten().map(|entry| entry.path()).collect())
    }

    fn set(&self, file: &str, value: &str) -> Result<()> {
        fs::write(self.folder.join(file), value)
            .map_err(|error| tracefs_error(&format!("set the tracer's {file} to {value}"), &error))
    }
}

fn buffer_kib(cpus: usize) -> Result<usize> {
    let Ok(text) = env::var(KIB_VARIABLE) else {
        return Ok(KIB_PER_CPU.min(KIB_IN_ALL / cpus.max(1)));
    };
    let kib = text.trim().parse().ok().filter(|kib| (1..=MAX_KIB).contains(kib));
    kib.with_context(|| format!("{KIB_VARIABLE} must be a number from 1 to {MAX_KIB}"))
}

fn is_offline<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
}

fn lost_in(stats: &str) -> u64 {
    let fields = stats.lines().filter_map(|line| line.split_once(": "));
    fields
        .filter(|(name, _)| ["overrun", "commit overrun", "dropped events"].contains(name))
        .filter_map(|(_, count)| count.parse::<u64>().ok())
        .sum()
}

fn tracefs_error(what: &str, error: &io::Error) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::PermissionDenied => "; it needs root, and a kernel that allows it",
        io::ErrorKind::OutOfMemory => "; free some memory",
        _ => "",
    };
    anyhow!("cannot {what}: {error}{hint}")
}

/// Lets a command into the trace before it has run at all. It does not keep the instance open.
#[derive(Clone)]
pub(crate) struct Enroller(Weak<File>);

impl Enroller {
    /// Call it last before the spawn. If the command cannot get in, it runs anyway; that is a gap.
    pub(crate) fn admit(&self, command: &mut Command) {
        let (pids, recorder) = (self.0.clone(), process::id());
        let enter = move || {
            // In a pid namespace of its own, its id would be that of some other task on the host.
            if let Some(pids) = pids.upgrade()
                && std::os::unix::process::parent_id() == recorder
            {
                let mut line = io::Cursor::new([b' '; 12]);
                let _ = write!(line, "{}", process::id());
                let _ = (&*pids).write(line.get_ref());
            }
            Ok(())
        };
        // SAFETY: `enter` neither allocates nor locks, so it is safe between fork and exec.
        unsafe { command.pre_exec(enter) };
    }
}
