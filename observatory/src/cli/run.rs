//! `observatory run`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    super::print("")?;
    anyhow::bail!("`run` is not built yet")
}
