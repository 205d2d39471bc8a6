//! Turns LLVM IR made for the host into IR for the BPF target.

const BPF_LAYOUT: &str = "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128";
const HOST_ATTRIBUTES: [&str; 5] =
    ["\"target-cpu\"", "\"target-features\"", "\"probe-stack\"", "\"frame-pointer\"", "uwtable"];
const ORDERINGS: [&str; 5] = ["unordered", "monotonic", "acquire", "release", "seq_cst"];
const LOG_MAP: &str = "@AYA_LOGS";

/// A module for the BPF target.
pub struct Module {
    pub ir: String,
    /// Programs, maps and globals: what the linker must keep.
    pub exports: Vec<String>,
}

pub fn to_bpf(host_ir: &str) -> Module {
    let mut module = Module { ir: String::new(), exports: Vec::new() };
    for line in unmangle_log_map(host_ir).lines() {
        let line = retarget_line(line);
        module.exports.extend(exported_symbol(&line).map(str::to_owned));
        module.ir.push_str(&line);
        module.ir.push('\n');
    }
    module
}

/// aya-log names its ring buffer, and marks it as a map, only when compiled for BPF.
fn unmangle_log_map(ir: &str) -> String {
    let mangled = ir
        .lines()
        .filter_map(|line| line.split_once(" = "))
        .map(|(symbol, _)| symbol)
        .find(|symbol| symbol.starts_with("@_") && symbol.contains("8AYA_LOGS"));
    match mangled {
        Some(symbol) => ir.replace(symbol, LOG_MAP),
        None => ir.to_owned(),
    }
}

fn retarget_line(line: &str) -> String {
    match line.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["target", "datalayout"] => format!("target datalayout = \"{BPF_LAYOUT}\""),
        ["target", "triple"] => "target triple = \"bpfel\"".to_owned(),
        ["attributes", _] => line
            .split(' ')
            .filter(|word| !HOST_ATTRIBUTES.iter().any(|host| word.starts_with(host)))
            .collect::<Vec<_>>()
            .join(" "),
        [LOG_MAP, _] => {
            line.replace(" internal ", " ").replace(", align ", ", section \"maps\", align ")
        }
        _ if line.contains(" = load atomic ") || line.starts_with("  store atomic ") => {
            as_volatile(line)
        }
        // LLVM compiles a relaxed fetch-and-add to an instruction that does not fetch.
        _ if line.contains(" = atomicrmw ") => line.replace(" monotonic,", " seq_cst,"),
        _ => line.to_owned(),
    }
}

/// BPF before v4 has no atomic load or store. On x86 an aligned volatile one is the same thing.
fn as_volatile(line: &str) -> String {
    let line = line.replacen(" atomic ", " volatile ", 1);
    ORDERINGS.iter().fold(line, |line, ordering| line.replace(&format!(" {ordering},"), ","))
}

fn exported_symbol(line: &str) -> Option<&str> {
    let defines = line.starts_with("define ") || line.starts_with('@');
    if !defines || line.contains(" internal ") || line.contains(" private ") {
        return None;
    }
    let name = line.split_once('@')?.1.split(['(', ' ']).next()?;
    (!name.starts_with("llvm.")).then_some(name)
}
