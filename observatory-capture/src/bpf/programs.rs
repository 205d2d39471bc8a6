//! Loads the embedded kernel programs and attaches them. Nothing is pinned: all goes with `self`.

use std::{
    fs::File,
    io::{self, Read},
    iter,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
    thread,
};

use anyhow::{Context, Result, anyhow, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Map, MapData},
    programs::{
        BtfTracePoint, FExit, Iter, KProbe, Program, ProgramError, TracePoint,
        tp_btf::BtfTracePointLink,
    },
};
use observatory_common::kernel::{Config, Field, FieldSource, Slot, surface::StringLimit};
use observatory_core::model::Mode;

use super::{
    btf::{self, AttachPoints, Btf},
    error::refused,
    limits::Limits,
    memory::{self, Pod, SharedValue},
    object,
    preemption::AttachPlan,
    scope::Scope,
    syscall::{self, KprobeSource},
};
use crate::{
    host::{process, seccomp},
    sync::{in_parallel, lock},
};

/// A program that stays attached for as long as this lives.
pub(crate) struct Attached {
    /// To ask how often the kernel skipped it. Kprobes share one program, and have none here.
    pub program: Option<OwnedFd>,
    link: LinkHandle,
}

enum LinkHandle {
    OfAya { _link: BtfTracePointLink },
    Ours(OwnedFd),
}

impl Attached {
    /// The link, if it is of a kind that the kernel is slow to close.
    pub(crate) fn slow_link(&self) -> Option<BorrowedFd<'_>> {
        match &self.link {
            LinkHandle::OfAya { .. } => None,
            LinkHandle::Ours(link) => Some(link.as_fd()),
        }
    }
}

const LISTING: &str = "list the tasks";

/// Reading it runs a program once for each task.
pub(crate) struct TaskList(File);

impl TaskList {
    /// Returns what the program wrote.
    pub(crate) fn read(self) -> Result<Vec<u8>> {
        let Self(mut file) = self;
        let mut output = Vec::new();
        // A read gives up for a moment after a million tasks that wrote nothing.
        while let Err(error) = file.read_to_end(&mut output) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(refused(LISTING, &error));
            }
        }
        Ok(output)
    }
}

/// aya's loader begins by reading and parsing all the kernel's BTF, which we have no use for, and has
/// no way to be told so. So it is made on a thread that can open no file.
fn loader() -> EbpfLoader<'static> {
    let make = || {
        let _ = nix::sys::prctl::set_no_new_privs();
        let _ = seccomp::install(&seccomp::refusing(&["open", "openat"]));
        EbpfLoader::new()
    };
    let ((), mut loader) = in_parallel(|| (), make);
    loader.btf(None).allow_unsupported_maps();
    loader
}

/// aya's form of the attach points takes 6 MB, so it is kept only while programs are being loaded.
struct LazyBtf {
    points: AttachPoints,
    parsed: Option<aya::Btf>,
}

impl LazyBtf {
    fn get(&mut self) -> Result<&aya::Btf> {
        let parsed = self.parsed.take().map_or_else(|| self.points.parse(), Ok)?;
        Ok(self.parsed.insert(parsed))
    }
}

pub(crate) struct Programs {
    ebpf: Ebpf,
    btf: LazyBtf,
    /// The optional fields that this kernel lacks.
    missing_fields: Vec<&'static FieldSource>,
    pub limits: Limits,
}

impl Programs {
    /// Creates the maps. No program runs until it is attached.
    pub(crate) fn load(
        btf: &Btf,
        mode: Mode,
        scope: &Scope,
        rules: usize,
        plan: &AttachPlan,
    ) -> Result<Self> {
        let ((offsets, missing_fields), limits) = (offsets(btf)?, Limits::from_environment()?);
        let verbose = log::log_enabled!(log::Level::Debug);
        let config = Pod(Config {
            pid_namespace: process::namespace("thread-self", "pid")
                .context("cannot read /proc/thread-self/ns; mount /proc")?,
            rules: rules.try_into()?,
            lean: (!mode.sees_outcomes()).into(),
            without_syscalls: (mode == Mode::WithoutSyscalls).into(),
            latency: (mode == Mode::Latency).into(),
            verbose: verbose.into(),
            recorder: std::process::id(),
            traceable: scope.traceable.into(),
            attaches: scope.attaches.into(),
            joins_commands: scope.joins_commands.into(),
            names_callers: scope.names_callers.into(),
            finds_sandboxes: scope.finds_sandboxes.into(),
            padding: [0; 2],
            spill: limits.spill,
            coarse: limits.coarse,
            strings: limits.strings,
            report_bytes: limits.ring,
            trace_bytes: limits.trace,
            tasks: limits.tasks,
            tasks_in_hash_map: plan.tasks_in_hash_map.into(),
        });
        let cpus =
            aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
        let (cpus, strings) = (u32::try_from(cpus)?, StringLimit(limits.strings).entries());
        let slots = cpus * 2 * Slot::PER_TABLE;
        let spill = (limits.spill + limits.coarse).saturating_mul(2);
        // Old entries make room for new ones, and only those of living processes matter.
        let remembered = |entries| if scope.finds_sandboxes { entries } else { 1 };
        let (object, mut loader): (_, EbpfLoader) = (object::fitted_to(&config.0)?, loader());
        loader
            .override_global("OFFSETS", offsets.as_slice(), true)
            .override_global("CONFIG", &config, true)
            .map_max_entries("SLOTS", slots)
            .map_max_entries("SPILL", spill)
            .map_max_entries("SLOT_CLAIMANTS", if scope.names_callers { slots } else { 1 })
            .map_max_entries("SPILL_CLAIMANTS", if scope.names_callers { spill } else { 1 })
            .map_max_entries("REPORTS", limits.ring)
            .map_max_entries("PROGRAMS", limits.programs)
            .map_max_entries("STRINGS", strings)
            .map_max_entries("STRING_IDS", strings)
            .map_max_entries(
                "HASHED_MEMBERS",
                if plan.tasks_in_hash_map { limits.tasks } else { 1 },
            )
            .map_max_entries("NAMESPACES", remembered(if scope.attaches { 16_384 } else { 2048 }))
            .map_max_entries("RESTRICTED", remembered(1024))
            .map_max_entries("MONITORS", remembered(if scope.attaches { 4096 } else { 1024 }))
            .map_max_entries("TRACES", if scope.traceable { limits.trace } else { 1 })
            .map_max_entries("FOUND", if scope.attaches { limits.tasks } else { 1 });
        let parse = || {
            let points = btf.attach_points();
            anyhow::Ok(LazyBtf { parsed: Some(points.parse()?), points })
        };
        let (btf, ebpf) = in_parallel(parse, || loader.load(bytemuck::cast_slice(&object)));
        let ebpf = ebpf.map_err(|error| refused("create the BPF maps", &error))?;
        Ok(Self { ebpf, btf: btf?, missing_fields, limits })
    }

    /// Fails if the program reads a field that this kernel lacks. It would read another in its place.
    pub(crate) fn check_fields(&self, program: &str) -> Result<()> {
        match self.missing_fields.iter().find(|field| field.only_for == Some(program)) {
            Some(field) => bail!("this kernel has no `{}`; upgrade observatory", field.path),
            None => Ok(()),
        }
    }

    /// Frees what only loading needs. A later load makes it again.
    pub(crate) fn free_loading_memory(&mut self) {
        if self.btf.parsed.take().is_some() {
            btf::return_freed_memory();
        }
    }

    /// Has the kernel verify these programs side by side, each for its tracepoint. One that fails is
    /// tried again, and explained, when it is attached.
    pub(crate) fn verify_ahead(&mut self, wanted: &[(String, &str)]) {
        /// These take longest, so the rest are done while they are.
        const FIRST: [&str; 2] = ["sched_process_exec", "sys_exit"];
        let Ok(btf) = self.btf.get() else { return };
        let mut jobs = Vec::from_iter(self.ebpf.programs_mut().filter_map(|(name, program)| {
            Some((program, wanted.iter().find(|(it, _)| it == name)?.1))
        }));
        jobs.sort_by_key(|(_, tracepoint)| FIRST.contains(tracepoint));
        let workers = thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
        let jobs = Mutex::new(jobs);
        let work = || {
            for job in iter::from_fn(|| lock(&jobs).pop()) {
                match job {
                    (Program::BtfTracePoint(program), tracepoint) => {
                        drop(program.load(tracepoint, btf))
                    }
                    (Program::TracePoint(program), _) => drop(program.load()),
                    _ => {}
                }
            }
        };
        thread::scope(|scope| {
            (1..workers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
    }

    pub(crate) fn attach_raw(&mut self, name: &str, tracepoint: &str) -> Result<Attached> {
        self.check_fields(name)?;
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
        let explain = |error| refused(&format!("attach to {tracepoint}"), &error);
        if program.fd().is_err() {
            let btf = self.btf.get()?;
            retry_on_signal(|| program.load(tracepoint, btf)).map_err(explain)?;
        }
        let link = program.attach().and_then(|id| program.take_link(id)).map_err(explain)?;
        log::debug!(
            "{name}: {:?} instructions verified",
            program.info()?.verified_instruction_count()
        );
        Ok(Attached {
            program: Some(copy(program.fd()?)?),
            link: LinkHandle::OfAya { _link: link },
        })
    }

    /// Attaches a program to the classic tracepoint with this id.
    pub(crate) fn attach_classic(&mut self, name: &str, id: u64, cookie: u64) -> Result<Attached> {
        self.check_fields(name)?;
        let (program, what): (&mut TracePoint, _) =
            (program(&mut self.ebpf, name)?, format!("attach {name}"));
        if program.fd().is_err() {
            retry_on_signal(|| program.load()).map_err(|error| refused(&what, &error))?;
        }
        let program = copy(program.fd()?)?;
        let link = syscall::link_tracepoint(program.as_fd(), id, cookie)
            .map_err(|error| refused(&what, &error))?;
        Ok(Attached { program: Some(program), link: LinkHandle::Ours(link) })
    }

    /// Loads a copy of an fexit program for a kernel function, and attaches it.
    pub(crate) fn attach_fexit(
        &mut self,
        name: &str,
        function: &str,
        cookie: u64,
    ) -> Result<Attached> {
        let (loaded, what): (&mut FExit, _) =
            (program(&mut self.ebpf, name)?, format!("attach to {function}"));
        let btf = self.btf.get()?;
        retry_on_signal(|| loaded.load(function, btf)).map_err(|error| refused(&what, &error))?;
        // Taken away from aya, which can then load it again for the next function.
        let program = copy(loaded.fd()?)?;
        loaded.unload()?;
        let link =
            syscall::link_fexit(program.as_fd(), cookie).map_err(|error| refused(&what, &error))?;
        Ok(Attached { program: Some(program), link: LinkHandle::Ours(link) })
    }

    /// Loads a kprobe's program, unless it is loaded already.
    pub(crate) fn kprobe(&mut self, name: &str) -> Result<OwnedFd> {
        let program: &mut KProbe = program(&mut self.ebpf, name)?;
        if program.fd().is_err() {
            retry_on_signal(|| program.load())
                .map_err(|error| refused(&format!("load {name}"), &error))?;
        }
        copy(program.fd()?)
    }

    /// Probes a function's return and then its entry, so that no entry is seen without its return.
    pub(crate) fn attach_kprobes(
        &mut self,
        source: KprobeSource,
        function: &str,
        cookie: u64,
    ) -> Result<[Attached; 2]> {
        let mut attach =
            |name, is_return| self.attach_kprobe(name, source, function, is_return, cookie);
        Ok([attach("hook_return", true)?, attach("hook_entry", false)?])
    }

    pub(crate) fn attach_kprobe(
        &mut self,
        name: &str,
        source: KprobeSource,
        function: &str,
        is_return: bool,
        cookie: u64,
    ) -> Result<Attached> {
        let link = source
            .link(self.kprobe(name)?.as_fd(), function, is_return, cookie)
            .map_err(|error| refused(&format!("attach to {function}"), &error))?;
        Ok(Attached { program: None, link: LinkHandle::Ours(link) })
    }

    pub(crate) fn task_list(&mut self, name: &str) -> Result<TaskList> {
        let program: &mut Iter = program(&mut self.ebpf, name)?;
        let explain = |error| refused(LISTING, &error);
        if program.fd().is_err() {
            let btf = self.btf.get()?;
            retry_on_signal(|| program.load("task", btf)).map_err(explain)?;
        }
        let link = program.attach().and_then(|id| program.take_link(id)).map_err(explain)?;
        link.into_file().map(TaskList).map_err(|error| refused(LISTING, &error))
    }

    /// The kernel programs' debug lines, if they were asked for.
    pub(crate) fn logger(&mut self) -> Option<aya_log::EbpfLogger<&'static dyn log::Log>> {
        log::log_enabled!(log::Level::Debug)
            .then(|| aya_log::EbpfLogger::init(&mut self.ebpf).ok())?
    }

    /// A handle of our own on a map. The programs keep theirs, so they can still be loaded.
    pub(crate) fn map<M>(&self, name: &str) -> Result<M>
    where
        M: TryFrom<Map, Error: std::error::Error + Send + Sync + 'static>,
    {
        let data = MapData::from_fd(copy(self.map_data(name)?.fd())?)?;
        Ok(M::try_from(Map::from_map_data(data)?)?)
    }

    pub(crate) fn mapping<T: SharedValue>(&self, name: &str) -> Result<memory::Mapping<T>> {
        memory::Mapping::new(self.map_data(name)?)
            .map_err(|error| refused("map the kernel's counts", &error))
    }

    fn map_data(&self, name: &str) -> Result<&MapData> {
        match self.ebpf.map(name) {
            Some(
                Map::Array(data) | Map::HashMap(data) | Map::RingBuf(data) | Map::CgroupArray(data),
            ) => Ok(data),
            _ => Err(anyhow!("the kernel programs have no map {name}")),
        }
    }
}

fn copy(descriptor: impl AsFd) -> Result<OwnedFd> {
    let copy = descriptor.as_fd().try_clone_to_owned();
    copy.map_err(|error| refused("keep a BPF program or map open", &error))
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
{
    Ok(ebpf
        .program_mut(name)
        .with_context(|| format!("there is no kernel program {name}"))?
        .try_into()?)
}

/// The verifier gives up when a signal comes, be it Ctrl-C or a stop.
fn retry_on_signal(mut load: impl FnMut() -> Result<(), ProgramError>) -> Result<(), ProgramError> {
    const RETRIES: usize = 20;
    for _ in 0..RETRIES {
        match load() {
            Err(ProgramError::LoadError { io_error, .. })
                if io_error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
    load()
}

/// The offset of each field, and the optional fields that have none.
fn offsets(btf: &Btf) -> Result<(Vec<u32>, Vec<&'static FieldSource>)> {
    let (mut offsets, mut missing) = (Vec::new(), Vec::new());
    for field in Field::SOURCES {
        let offset = btf.offset(field.path);
        match (offset, field.only_for) {
            (Some(_), _) => {}
            (None, Some(_)) => missing.push(field),
            (None, None) => bail!(
                "this kernel has no `{}`: it lacks seccomp or namespaces, or observatory needs an upgrade",
                field.path
            ),
        }
        offsets.push(offset.unwrap_or(0));
    }
    Ok((offsets, missing))
}
