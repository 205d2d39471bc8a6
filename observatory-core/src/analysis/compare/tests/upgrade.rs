//! Files from a release that had fewer names still match a program that has not changed.

use super::*;
use crate::files::recording::Reader;

/// A surface and a row: as format 1 has it, and as it is named today.
const ROWS: [(Surface, &str, &str); 8] = [
    (Surface::Syscall, "syscall_472", "fchroot"),
    (Surface::Syscall, "bpf 0x25", "bpf BPF_PROG_STREAM_READ_BY_FD"),
    (Surface::Syscall, "bpf 0x27", "bpf BPF_PROG_STREAM_OPEN"),
    (Surface::Syscall, "ioctl 0x3b71", "ioctl VFIO_IOMMU_MAP_DMA"),
    (Surface::Syscall, "ioctl 0x8004e500", "ioctl FUSE_DEV_IOC_CLONE"),
    (Surface::Syscall, "syscall_999", "syscall_999"),
    (Surface::IoUring, "io_uring_op_63", "IORING_OP_NOP128"),
    (Surface::IoUring, "io_uring_op_64", "IORING_OP_URING_CMD128"),
];

fn run_with(surface: Surface, words: &str) -> Sketch {
    let abi = (surface == Surface::Syscall).then_some(Abi::X86_64);
    let sketch = Sketch::new().header(|header| _ = header.observed.insert(surface));
    sketch.row(Row { surface, abi, ..syscall("guest", words) })
}

/// With a filter that allows a call if the word at `offset` of its data is, or is not, `value`.
fn filtered(offset: u32, value: u32, allows_it: bool) -> Sketch {
    let op = |code, jt, jf, k| Instruction { code, jt, jf, k };
    let program = vec![
        op(0x20, 0, 0, offset),
        op(0x15, (!allows_it).into(), allows_it.into(), value),
        op(0x06, 0, 0, linux_raw_sys::ptrace::SECCOMP_RET_ALLOW),
        op(0x06, 0, 0, linux_raw_sys::ptrace::SECCOMP_RET_ERRNO | 1),
    ];
    let mut sketch = Sketch::new().confined(Some(&[]), 0);
    for record in &mut sketch.0 {
        if let Record::Stack { filters, .. } = record {
            *filters = FilterStack::from_iter([program.clone()]);
        }
    }
    sketch
}

#[test]
fn a_line_or_a_rule_with_a_number_accepts_its_name() {
    for (surface, old, new) in ROWS {
        let check = |line: &str| {
            let text = format!("use guest workload syscall read\n{line}");
            checked_against_text(&text, run_with(surface, new)).verdict
        };
        assert_eq!(check(&format!("use guest workload {surface} {old}")), Verdict::Within, "{old}");
        assert_eq!(check(&format!("ignore use * * {surface} {old}")), Verdict::Within, "{old}");
        assert_eq!(check(&format!("use guest workload {surface} {old}0")), Verdict::Grew, "{old}");
    }
}

#[test]
fn a_rule_for_every_number_does_not_ignore_older_names() {
    let text = "use guest workload syscall read\nignore use * * syscall ioctl 0x*";
    let run = Sketch::new().call("guest", "ioctl VFIO_SET_IOMMU").call("guest", "ioctl TIOCSTI");
    assert_stable(&checked_against_text(text, run), Verdict::Grew, &["+ ioctl TIOCSTI"]);
}

#[test]
fn a_recording_with_numbers_opens_with_names() {
    for (surface, old, new) in ROWS {
        let old = run_with(surface, old);
        let lines = old.records().map(|record| serde_json::to_string(&record).unwrap() + "\n");
        let file = lines.collect::<String>().into_bytes();
        let size = file.len() as u64;
        let reader = Reader::new(std::io::Cursor::new(file), size, "old".into()).unwrap();
        let (read, new) = (Footprint::read(reader).unwrap(), run_with(surface, new).run());
        assert!(read.runs().next().unwrap().rows().eq(new.rows()), "{old:?}");
    }
}

#[test]
fn an_allowance_with_a_number_accepts_the_same_filter() {
    let (number, second_argument) = (0, 24);
    let cases = [
        (filtered(number, 472, true), " fchroot", " syscall_472"),
        (filtered(second_argument, 0x3b64, true), "VFIO_GET_API_VERSION", "\"arg1 = 0x3b64\""),
    ];
    for (run, name, number) in cases {
        let today = updated(None, std::slice::from_ref(&run), false).unwrap();
        assert!(today.contains(name), "{today}");
        let old = today.replace(name, number);
        assert_stable(&checked_against_text(&old, run), Verdict::Within, &[]);
    }
}

#[test]
fn a_filter_that_is_open_by_default_gains_no_allowance_from_a_new_name() {
    let today = updated(None, &[filtered(0, 101, false)], false).unwrap();
    assert!(today.contains(" listns") && !today.contains("fchroot"), "{today}");
}
