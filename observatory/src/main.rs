//! The `observatory` command.

fn main() -> std::process::ExitCode {
    observatory::cli::main()
}
