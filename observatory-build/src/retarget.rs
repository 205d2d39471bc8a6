//! Turns LLVM IR made for the host into IR for the BPF target.

const BPF_LAYOUT: &str = "e-m:e-p:64:64-i64:64-i128:128-n32:64-S128";
const HOST_ATTRIBUTES: [&str; 5] =
    ["\"target-cpu\"", "\"target-features\"", "\"probe-stack\"", "\"frame-pointer\"", "uwtable"];
/// The orderings that a plain load or store has, on any processor. `monotonic` is Rust's `Relaxed`.
const PLAIN_ORDERINGS: [&str; 2] = [" unordered,", " monotonic,"];
const STRONGER_ORDERINGS: [&str; 4] = [" acquire,", " release,", " acq_rel,", " seq_cst,"];
/// An undefined function, which is called where the code asks for an ordering that BPF cannot give.
///
/// The IR is not optimised, so it has every arm of the `match` on the ordering in each atomic method.
/// Only a call that survives optimisation is a fault, and the linker refuses that.
pub const NEEDS_ORDERING: &str = "needs_an_ordering_that_bpf_lacks";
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
    module.ir.push_str(&format!("declare void @{NEEDS_ORDERING}()\n"));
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
            .join(" ")
            // LLVM refuses an empty group, and nothing unwinds in BPF.
            .replace("{ }", "{ nounwind }"),
        [LOG_MAP, _] => {
            line.replace(" internal ", " ").replace(", align ", ", section \"maps\", align ")
        }
        _ if line.contains(" = load atomic ") || line.starts_with("  store atomic ") => {
            as_volatile(line)
        }
        _ if line.starts_with("  fence ") => format!("  call void @{NEEDS_ORDERING}()"),
        // LLVM compiles a relaxed fetch-and-add to an instruction that neither fetches nor orders.
        _ if line.contains(" = atomicrmw ") => with_ordering(line, " seq_cst,"),
        _ => line.to_owned(),
    }
}

fn with_ordering(line: &str, wanted: &str) -> String {
    let orderings = PLAIN_ORDERINGS.iter().chain(&STRONGER_ORDERINGS);
    orderings.fold(line.to_owned(), |line, ordering| line.replace(ordering, wanted))
}

/// BPF before v4 has no atomic load or store. An aligned volatile one is the same as a relaxed one.
fn as_volatile(line: &str) -> String {
    let plain = match line.contains(" atomic volatile ") {
        true => line.replacen(" atomic ", " ", 1),
        false => line.replacen(" atomic ", " volatile ", 1),
    };
    let plain = with_ordering(&plain, ",");
    if PLAIN_ORDERINGS.iter().any(|ordering| line.contains(ordering)) {
        return plain;
    }
    format!("  call void @{NEEDS_ORDERING}()\n{plain}")
}

fn exported_symbol(line: &str) -> Option<&str> {
    let defines = line.starts_with("define ") || line.starts_with('@');
    if !defines || line.contains(" internal ") || line.contains(" private ") {
        return None;
    }
    let name = line.split_once('@')?.1.split(['(', ' ']).next()?;
    (!name.starts_with("llvm.")).then_some(name)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::link::to_object;

    /// Making a linker sets options that all of LLVM shares.
    static LLVM: Mutex<()> = Mutex::new(());

    /// Retargets and links a program with these instructions. Returns its IR.
    fn build(instructions: &str) -> anyhow::Result<String> {
        let module = to_bpf(&format!(
            "target datalayout = \"e-m:e-i64:64-n8:16:32:64-S128\"\n\
             target triple = \"x86_64-unknown-linux-gnu\"\n\
             define i32 @program(ptr %p) #0 section \"kprobe\" {{\n  {}\n  ret i32 0\n}}\n\
             attributes #0 = {{ nounwind uwtable \"target-cpu\"=\"x86-64\" }}\n",
            instructions.replace("; ", "\n  ")
        ));
        assert_eq!(module.exports, ["program"]);
        let _alone = LLVM.lock();
        to_object(&module).map(|_| module.ir)
    }

    #[test]
    fn relaxed_accesses_become_volatile_and_every_update_is_ordered() {
        let ir = build(
            "%a = load atomic i64, ptr %p monotonic, align 8; \
             store atomic i64 %a, ptr %p monotonic, align 8; \
             %b = atomicrmw add ptr %p, i64 1 monotonic, align 8; \
             %c = atomicrmw xchg ptr %p, i64 1 release, align 8",
        );
        let ir = ir.unwrap();
        for expected in [
            "target triple = \"bpfel\"",
            "%a = load volatile i64, ptr %p, align 8",
            "store volatile i64 %a, ptr %p, align 8",
            "%b = atomicrmw add ptr %p, i64 1 seq_cst, align 8",
            "%c = atomicrmw xchg ptr %p, i64 1 seq_cst, align 8",
            "attributes #0 = { nounwind }",
        ] {
            assert!(ir.contains(expected), "no {expected} in {ir}");
        }
    }

    #[test]
    fn an_ordering_that_bpf_lacks_is_refused_unless_it_is_dead_code() {
        for ordered in [
            "%a = load atomic i64, ptr %p acquire, align 8",
            "%a = load atomic i32, ptr %p seq_cst, align 4",
            "store atomic i64 1, ptr %p release, align 8",
            "store atomic i64 1, ptr %p seq_cst, align 8",
            "fence acquire",
        ] {
            let error = build(ordered).unwrap_err().to_string();
            assert!(error.contains("use `Relaxed`"), "{ordered}: {error}");
            build(&format!("br label %end; dead:; {ordered}; br label %end; end:")).unwrap();
        }
    }
}
