//! Turns the top of a task's own stack into the names of its functions.
//!
//! The task's files are hostile input. Nothing of them is run or mapped, and all that is read of them
//! is bounded.

mod binary;
mod go;
mod mapping;

use std::{collections::HashMap, sync::Arc};

use framehop::{Error, Unwinder};
use observatory_core::model::Text;

use self::{binary::Binary, mapping::FileId};
use crate::arch::{StackUnwinder, UnwindCache, unwind_registers};

pub(crate) use self::mapping::Mapping;

const MAX_FRAMES: usize = 64;
/// Past either of these, all that was read is forgotten, and read again as it is needed.
const MAX_PROCESSES: usize = 256;
const MAX_KEPT_BYTES: u64 = 512 << 20;
/// A read this far above the stack pointer is for a real frame, and not a stray pointer.
const LARGEST_STACK_BYTES: u64 = 8 << 20;

const NOT_KEPT: &str = "(deeper frames were not kept)";
const CUT_SHORT: &str =
    "(cut short: this code has no frame pointers, and no unwind tables that we could read)";

/// A task as it was at an event.
pub(crate) struct Snapshot<'a> {
    pub pid: u32,
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub link_register: u64,
    /// The bytes of its stack from this address on.
    pub stack_start: u64,
    pub stack: &'a [u8],
    /// The mappings that the kernel sent along. They hold even if the task has gone.
    pub mappings: &'a [Mapping],
}

struct Loaded {
    mapping: Mapping,
    /// With what must be added to an address in the file to get one in memory.
    binary: Option<(Arc<Binary>, u64)>,
}

#[derive(Default)]
struct Process {
    /// All of its executable mappings that we know of.
    mappings: Vec<Mapping>,
    /// The mappings that a frame has been in.
    loaded: Vec<Loaded>,
    unwinder: StackUnwinder<Arc<[u8]>>,
}

impl Process {
    fn is_entry(&self, address: u64) -> bool {
        let loaded = self.loaded.iter().find(|it| it.mapping.addresses.contains(&address));
        let binary = loaded.and_then(|it| it.binary.as_ref());
        binary.is_some_and(|(binary, bias)| binary.is_entry(address.wrapping_sub(*bias)))
    }
}

#[derive(Default)]
pub(crate) struct Symboliser {
    processes: HashMap<u32, Process>,
    binaries: HashMap<FileId, Option<Arc<Binary>>>,
    kept_bytes: u64,
    cache: UnwindCache,
}

impl Symboliser {
    /// Innermost first. If that is not all of the stack, the last entry says why.
    pub(crate) fn frames(&mut self, task: &Snapshot) -> Vec<Text> {
        if self.processes.len() > MAX_PROCESSES || self.kept_bytes > MAX_KEPT_BYTES {
            *self = Self::default();
        }
        // A mapping that is new to us means a new process, an exec, or a library that was loaded.
        let is_known = |known: &Process| {
            task.mappings.iter().all(|it| known.mappings.iter().any(|known| known.is_same(it)))
        };
        let mut process = self.processes.remove(&task.pid).filter(is_known).unwrap_or_else(|| {
            let mut mappings = mapping::of_process(task.pid);
            if !task.mappings.iter().all(|it| mappings.iter().any(|known| known.is_same(it))) {
                mappings = task.mappings.to_vec();
            }
            Process { mappings, ..Process::default() }
        });
        let frames = self.unwind(&mut process, task);
        self.processes.insert(task.pid, process);
        frames
    }

    fn unwind(&mut self, process: &mut Process, task: &Snapshot) -> Vec<Text> {
        let mut read = |address: u64| {
            let offset =
                usize::try_from(address.checked_sub(task.stack_start).ok_or(())?).map_err(drop)?;
            Ok(u64::from_le_bytes(
                *task.stack.get(offset..).and_then(<[u8]>::first_chunk).ok_or(())?,
            ))
        };
        let mut registers = unwind_registers(
            task.instruction_pointer,
            task.stack_pointer,
            task.frame_pointer,
            task.link_register,
        );
        let mut address =
            framehop::FrameAddress::from_instruction_pointer(task.instruction_pointer);
        let mut frames = Vec::new();
        let end = loop {
            let Some(frame) = self.name(process, task.pid, address.address_for_lookup()) else {
                frames.push(format!("{:#x}", address.address()).into());
                break Some(CUT_SHORT);
            };
            frames.push(frame);
            if process.is_entry(address.address_for_lookup()) {
                break None;
            }
            match process.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read)
            {
                _ if frames.len() == MAX_FRAMES => break Some(NOT_KEPT),
                Ok(caller) => match caller.and_then(framehop::FrameAddress::from_return_address) {
                    Some(caller) => address = caller,
                    None => break None,
                },
                Err(Error::CouldNotReadStack(at))
                    if at.wrapping_sub(task.stack_pointer) < LARGEST_STACK_BYTES =>
                {
                    break Some(NOT_KEPT);
                }
                Err(_) => break Some(CUT_SHORT),
            }
        };
        frames.extend(end.map(Text::from));
        frames
    }

    /// As in `main+0x1a [app]`. `None` if no file is mapped there.
    fn name(&mut self, process: &mut Process, pid: u32, address: u64) -> Option<Text> {
        let holds = |mapping: &Mapping| mapping.addresses.contains(&address);
        if !process.loaded.iter().any(|it| holds(&it.mapping)) {
            let mapping = process.mappings.iter().find(|it| holds(it))?.clone();
            let binary =
                self.binary(pid, &mapping).and_then(|it| Some((it.clone(), it.bias(&mapping)?)));
            if let Some((binary, bias)) = &binary {
                process.unwinder.add_module(binary.module(&mapping, *bias));
            }
            process.loaded.push(Loaded { mapping, binary });
        }
        let Loaded { mapping, binary } = process.loaded.iter().find(|it| holds(&it.mapping))?;
        let function =
            binary.as_ref().and_then(|(binary, bias)| binary.function(address.wrapping_sub(*bias)));
        let file = mapping.file_name();
        Some(match function {
            Some((name, offset)) => format!("{name}+{offset:#x} [{file}]").into(),
            None => {
                let offset = (address - mapping.addresses.start).wrapping_add(mapping.offset);
                format!("{file}+{offset:#x}").into()
            }
        })
    }

    fn binary(&mut self, pid: u32, mapping: &Mapping) -> Option<Arc<Binary>> {
        let (id, file) = mapping.open(pid)?;
        let read =
            || Binary::read(file).inspect(|binary| self.kept_bytes += binary.bytes).map(Arc::new);
        self.binaries.entry(id).or_insert_with(read).clone()
    }
}
