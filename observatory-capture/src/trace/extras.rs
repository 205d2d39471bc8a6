//! What the kernel programs read for an event, and send ahead of it.

use observatory_common::kernel::{
    KernelStackReport, PointeeReport, ReadPlan, TraceHeader, TraceKind, UserStackReport,
    surface::ANONYMOUS_MAGIC,
};
use observatory_core::model::{Text, names::Pointee};

use super::symbols::{Mapping, Snapshot, Symboliser};
use crate::{arch::page_bytes, bpf::memory};

const PIPE_MAGIC: u32 = 0x5049_5045;
const SOCKET_MAGIC: u32 = 0x534f_434b;

#[derive(Default)]
pub(crate) struct Extras {
    /// The time of the event. Extras with another time belong to an event that was lost.
    pub time: u64,
    /// By the position of the argument.
    pub pointees: Vec<(usize, Text)>,
    pub returned_file: Option<Text>,
    mappings: Vec<Mapping>,
    pub kernel_stack: Vec<u64>,
    user_stack: Option<Box<UserStackReport>>,
}

impl Extras {
    pub(crate) fn add(&mut self, header: &TraceHeader, bytes: &[u8]) -> Option<()> {
        if self.time != header.time {
            *self = Self { time: header.time, ..Self::default() };
        }
        match header.kind {
            TraceKind::KERNEL_STACK => {
                self.kernel_stack = memory::read::<KernelStackReport>(bytes)?
                    .frames
                    .get(..header.length as usize)?
                    .to_vec();
            }
            TraceKind::USER_STACK => self.user_stack = memory::read(bytes).map(Box::new),
            _ => {
                let report: PointeeReport = memory::read(bytes)?;
                let text = pointee(&report)?;
                match header.position {
                    ReadPlan::RESULT => self.returned_file = Some(text),
                    PointeeReport::MAPPED => self.mappings.push(Mapping {
                        addresses: report.start..report.end,
                        offset: report.page.checked_mul(page_bytes().into())?,
                        inode: report.inode,
                        path: text,
                    }),
                    position => self.pointees.push((position.into(), text)),
                }
            }
        }
        Some(())
    }

    pub(crate) fn user_frames(&self, pid: u32, symboliser: &mut Symboliser) -> Vec<Text> {
        // A thread that the kernel made, as for io_uring, has never run any code of the process.
        let Some(report) = self.user_stack.as_ref().filter(|it| it.instruction_pointer != 0) else {
            return Vec::new();
        };
        symboliser.frames(&Snapshot {
            pid,
            instruction_pointer: report.instruction_pointer,
            stack_pointer: report.stack_pointer,
            frame_pointer: report.frame_pointer,
            link_register: report.link_register,
            stack_start: report.stack_pointer & !(UserStackReport::PIECE_BYTES as u64 - 1),
            stack: report
                .pieces
                .as_flattened()
                .get(..report.header.length as usize)
                .unwrap_or_default(),
            mappings: &self.mappings,
        })
    }
}

/// `None` if it could not be read.
fn pointee(report: &PointeeReport) -> Option<Text> {
    let (bytes, is_cut) = (report.bytes.get(..report.header.length as usize)?, report.is_cut != 0);
    let pieces = || bytes.split_inclusive(|&byte| byte == 0).map(Text::from_c_bytes);
    let dots = if is_cut { "…" } else { "" };
    Some(match report.header.kind {
        TraceKind::STRING => format!("{}{dots}", pieces().next()?).into(),
        TraceKind::STRINGS if bytes.is_empty() && is_cut => return None,
        TraceKind::STRINGS => Pointee::string_list(&Vec::from_iter(pieces()), is_cut),
        TraceKind::SOCKET_ADDRESS => Pointee::socket_address(bytes)?,
        _ => match report.magic {
            0 => return None,
            PIPE_MAGIC => format!("pipe:[{}]", report.inode).into(),
            SOCKET_MAGIC => format!("socket:[{}]", report.inode).into(),
            ANONYMOUS_MAGIC => format!("anon_inode:{}", pieces().next()?).into(),
            _ => format!(
                "{dots}/{}",
                Vec::from_iter(pieces().rev().map(|it| it.to_string())).join("/")
            )
            .into(),
        },
    })
}
