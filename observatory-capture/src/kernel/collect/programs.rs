//! Loads the embedded kernel programs and attaches them. Nothing is pinned: all goes with `self`.

use std::{
    io::{self, Read},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    panic, thread,
};

use anyhow::{Context, Result, anyhow};
use aya::{
    Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapData},
    programs::{BtfTracePoint, FExit, Iter, Program, ProgramError, TracePoint},
};
use observatory_common::kernel::{Config, Field, Slot};
use observatory_core::model::Mode;

use super::{
    Scope,
    attach::FOUND_BATCH,
    btf::{Btf, UNREADABLE},
    host,
    limits::Limits,
    sys::{self, Pod},
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/programs.o"));

/// A program that stays attached for as long as `link` is open.
pub struct Attached {
    pub program: OwnedFd,
    pub link: OwnedFd,
}

const LISTING: &str = "list the tasks";

/// A program that runs once for each task.
pub struct TaskIterator(OwnedFd);

impl TaskIterator {
    /// Returns what it wrote.
    pub fn run(&self) -> Result<Vec<u8>> {
        let mut file =
            sys::open_iterator(self.0.as_fd()).map_err(|error| host::refused(LISTING, &error))?;
        let mut output = Vec::new();
        // A read gives up for a moment after a million tasks that wrote nothing.
        while let Err(error) = file.read_to_end(&mut output) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(host::refused(LISTING, &error));
            }
        }
        Ok(output)
    }
}

/// What [`Programs::load`] needs, apart from the kernel's BTF.
pub struct Loader(EbpfLoader<'static>);

impl Loader {
    /// Checks the host, and also returns its BTF.
    pub fn new() -> Result<(Self, Vec<u8>)> {
        // aya's loader always parses a copy of its own, which we have no use for.
        let (loader, btf) = at_once(
            || {
                let mut loader = EbpfLoader::new();
                loader.btf(None).allow_unsupported_maps();
                Self(loader)
            },
            host::check,
        );
        Ok((loader, btf?))
    }
}

fn at_once<A, B: Send>(here: impl FnOnce() -> A, beside: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(beside);
        (here(), other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}

pub struct Programs {
    ebpf: Ebpf,
    btf: aya::Btf,
    pub cpus: u32,
}

impl Programs {
    /// Creates the maps. No program runs until it is attached.
    pub fn load(
        loader: Loader,
        btf: &Btf,
        mode: Mode,
        scope: &Scope,
        rules: usize,
    ) -> Result<Self> {
        let offsets = offsets(btf)?;
        let verbose = log::log_enabled!(log::Level::Debug);
        let config = Pod(Config {
            pid_namespace: host::namespace("pid")
                .context("cannot read /proc/thread-self/ns; mount /proc")?,
            rules: rules.try_into()?,
            lean: (mode == Mode::Lean).into(),
            latency: (mode == Mode::Latency).into(),
            verbose: verbose.into(),
            recorder: std::process::id(),
            traceable: scope.traceable.into(),
            attaches: scope.attaches.into(),
            ..Config::default()
        });
        let cpus =
            aya::util::nr_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))?;
        let (cpus, limits) = (u32::try_from(cpus)?, Limits::from_environment()?);
        let mut loader: EbpfLoader = loader.0;
        loader
            .override_global("OFFSETS", offsets.as_slice(), true)
            .override_global("CONFIG", &config, true)
            .map_max_entries("SLOTS", cpus * 2 * Slot::PER_TABLE)
            .map_max_entries("SPILL_0", limits.spill)
            .map_max_entries("SPILL_1", limits.spill)
            .map_max_entries("COARSE_0", limits.coarse)
            .map_max_entries("COARSE_1", limits.coarse)
            .map_max_entries("REPORTS", limits.ring)
            .map_max_entries("PROGRAMS", limits.programs)
            .map_max_entries("STRINGS", limits.strings)
            .map_max_entries("TRACES", if scope.traceable { limits.trace } else { 1 })
            .map_max_entries("FOUND", if scope.attaches { FOUND_BATCH } else { 1 });
        let parse = || anyhow::Ok(aya::Btf::parse(&btf.attach_points()?, Endianness::default())?);
        let (btf, ebpf) = at_once(parse, || loader.load(OBJECT));
        let ebpf = ebpf.map_err(|error| host::refused("create the BPF maps", &error))?;
        Ok(Self { ebpf, btf: btf.context(UNREADABLE)?, cpus })
    }

    /// Has the kernel verify these programs at once, each for its tracepoint, as that is most of
    /// our start. One that fails is tried again, and explained, when it is attached.
    pub fn verify_ahead(&mut self, wanted: &[(&str, &str)]) {
        thread::scope(|scope| {
            for (name, program) in self.ebpf.programs_mut() {
                if let Program::BtfTracePoint(program) = program
                    && let Some((_, tracepoint)) = wanted.iter().find(|(it, _)| *it == name)
                {
                    let _ = thread::Builder::new()
                        .spawn_scoped(scope, || drop(program.load(tracepoint, &self.btf)));
                }
            }
        });
    }

    /// Attaches a program to the tracepoint of the same name.
    pub fn attach(&mut self, tracepoint: &str) -> Result<()> {
        self.attach_to(tracepoint, tracepoint)
    }

    pub fn attach_to(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        let program: &mut BtfTracePoint = program(&mut self.ebpf, name)?;
        let refused = |error| host::refused(&format!("attach to {tracepoint}"), &error);
        if program.fd().is_err() {
            patiently(|| program.load(tracepoint, &self.btf)).map_err(refused)?;
        }
        program.attach().map_err(refused)?;
        log::debug!(
            "{name}: {:?} instructions verified",
            program.info()?.verified_instruction_count()
        );
        Ok(())
    }

    /// Loads a copy of an fexit program for a kernel function, and attaches it.
    pub fn link_fexit(&mut self, name: &str, function: &str, cookie: u64) -> Result<Attached> {
        let program: &mut FExit = program(&mut self.ebpf, name)?;
        let what = format!("attach to {function}");
        patiently(|| program.load(function, &self.btf))
            .map_err(|error| host::refused(&what, &error))?;
        self.link(name, &what, |program| sys::link_fexit(program, cookie))
    }

    /// Attaches a program to the classic tracepoint with this id.
    pub fn link_tracepoint(&mut self, name: &str, id: u64) -> Result<Attached> {
        let program: &mut TracePoint = program(&mut self.ebpf, name)?;
        let what = format!("attach to {name}");
        patiently(|| program.load()).map_err(|error| host::refused(&what, &error))?;
        self.link(name, &what, |program| sys::link_tracepoint(program, id))
    }

    /// Takes a loaded program away from aya, which can then load it again, and links it.
    fn link(
        &mut self,
        name: &str,
        what: &str,
        link: impl FnOnce(BorrowedFd) -> io::Result<OwnedFd>,
    ) -> Result<Attached> {
        let loaded = self.ebpf.program_mut(name).context("the program is gone")?;
        let program = loaded.fd()?.as_fd().try_clone_to_owned()?;
        match loaded {
            Program::FExit(loaded) => loaded.unload()?,
            Program::TracePoint(loaded) => loaded.unload()?,
            _ => {}
        }
        let link = link(program.as_fd()).map_err(|error| host::refused(what, &error))?;
        Ok(Attached { program, link })
    }

    pub fn task_iterator(&mut self, name: &str) -> Result<TaskIterator> {
        let program: &mut Iter = program(&mut self.ebpf, name)?;
        patiently(|| program.load("task", &self.btf))
            .map_err(|error| host::refused(LISTING, &error))?;
        sys::link_iterator(program.fd()?.as_fd())
            .map(TaskIterator)
            .map_err(|error| host::refused(LISTING, &error))
    }

    /// Frees the attach points. No program can be loaded after this.
    pub fn end_loading(&mut self) {
        self.btf = aya::Btf::new();
        sys::return_freed_memory();
    }

    /// Each loaded program, with how often the kernel has skipped it.
    pub fn misses(&self) -> impl Iterator<Item = (&str, u64)> {
        let misses = |program: &Program| sys::recursion_misses(program.fd().ok()?.as_fd()).ok();
        self.ebpf.programs().filter_map(move |(name, program)| Some((name, misses(program)?)))
    }

    /// The kernel programs' debug lines, if they were asked for.
    pub fn logger(&mut self) -> Option<aya_log::EbpfLogger<&'static dyn log::Log>> {
        log::log_enabled!(log::Level::Debug)
            .then(|| aya_log::EbpfLogger::init(&mut self.ebpf).ok())?
    }

    /// A handle of our own on a map. The programs keep theirs, so they can still be loaded.
    pub fn map<M>(&self, name: &str) -> Result<M>
    where
        M: TryFrom<Map, Error: std::error::Error + Send + Sync + 'static>,
    {
        let data = MapData::from_fd(self.descriptor(name)?)?;
        Ok(M::try_from(Map::from_map_data(data)?)?)
    }

    pub fn descriptor(&self, name: &str) -> Result<OwnedFd> {
        Ok(self.map_data(name)?.fd().as_fd().try_clone_to_owned()?)
    }

    pub fn mapping<T>(&self, name: &str, length: u32) -> Result<sys::Mapping<T>> {
        sys::Mapping::new(self.map_data(name)?.fd().as_fd(), length as usize)
            .map_err(|error| host::refused("map the kernel's counts", &error))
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
fn patiently(mut load: impl FnMut() -> Result<(), ProgramError>) -> Result<(), ProgramError> {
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

fn offsets(btf: &Btf) -> Result<Vec<u32>> {
    let lacks = |path| {
        format!(
            "this kernel has no `{path}`: it lacks seccomp or namespaces, or observatory needs an upgrade"
        )
    };
    let offset = |path: &&'static str| match path.strip_prefix('?') {
        Some(optional) => Ok(btf.offset(optional).unwrap_or(0)),
        None => btf.offset(path).with_context(|| lacks(*path)),
    };
    Field::PATHS.iter().map(offset).collect()
}
