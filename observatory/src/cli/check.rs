//! `observatory check`.

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<std::process::ExitCode> {
    super::print("")?;
    anyhow::bail!("`check` is not built yet")
}
