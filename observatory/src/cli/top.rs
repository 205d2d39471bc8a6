//! `observatory top`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    super::print("")?;
    anyhow::bail!("`top` is not built yet")
}
