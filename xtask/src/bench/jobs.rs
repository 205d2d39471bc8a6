//! What `run` takes before and beside the work: the sweep, and the unpacking of an image.

use std::{fs, process::Stdio, time::Instant};

use anyhow::{Result, ensure};

use super::{Bench, output};
use crate::process::Run;

const FILES: u64 = 100_000;
const FILES_PER_FOLDER: u64 = 100;
/// Makes the folder `$0` an image of the layers in it.
const DESCRIBE: &str = r#"cd "$0"; ids=$(sha256sum *.tar | sed -E 's/^(\w+).*/"sha256:\1"/' | paste -sd,)
    echo '{"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": ['$ids']}}' >config.json
    echo '[{"Config": "config.json", "Layers": ['$(ls *.tar | sed 's/.*/"&"/' | paste -sd,)']}]' >manifest.json"#;

/// The best time of a command that must end with this status.
fn best(bench: &Bench, words: &[&str], status: i32) -> Result<f64> {
    let mut best = f64::INFINITY;
    for _ in 0..bench.rounds {
        let (mut command, start) = (bench.command(words[0], &words[1..]), Instant::now());
        let ended = command.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
        best = best.min(start.elapsed().as_secs_f64());
        ensure!(ended.code() == Some(status), "{words:?} ended with {ended}");
    }
    Ok(best)
}

pub fn measure_sweep(bench: &Bench) -> Result<()> {
    let observatory = bench.observatory.to_string_lossy();
    output::table("The sweep, in runc and runsc", &["scenario", "s"]);
    let mut seconds = 0.0;
    for scenario in ["light", "sweep"] {
        seconds = best(bench, &[&observatory, "run", scenario, "--runtime=runc,runsc"], 0)?;
        output::row(scenario, &[format!("{seconds:.1}")]);
    }
    output::targets();
    output::at_most("the sweep", seconds, 20.0, " s");
    Ok(())
}

pub fn measure_unpacking(bench: &Bench) -> Result<()> {
    let observatory = bench.observatory.to_string_lossy();
    // The image has no command, so `run` gives up as soon as it has unpacked it.
    let unpack =
        |image: &str| best(bench, &[&observatory, "run", "--runtime=runc", "--image", image], 2);
    let mut times = Vec::new();
    for files in [FILES / 10, FILES] {
        let [plain, hidden] = ["plain", "hidden"].map(|kind| format!("./{kind}-{files}"));
        pack(bench, files, "", &[&format!("{plain}/1.tar"), &format!("{hidden}/1.tar")])?;
        pack(bench, files, ".wh.", &[&format!("{hidden}/2.tar")])?;
        for image in [&plain, &hidden] {
            bench.command("sh", &["-ec", DESCRIBE, image]).run()?;
        }
        // Each unpacks into a tmpfs of its own, which goes when it ends.
        let tar = format!("mount -t tmpfs none {hidden}; tar -xf {plain}/1.tar -C {hidden}");
        times.push([
            best(bench, &["unshare", "--mount", "sh", "-ec", &tar], 0)?,
            unpack(&plain)?,
            unpack(&hidden)?,
        ]);
    }
    output::table(
        "Unpacking an image",
        &["files", "`tar -x`, ms", "`run --image`, ms", "with a whiteout for each, ms"],
    );
    for (files, row) in [FILES / 10, FILES].into_iter().zip(&times) {
        output::row(&output::number(files), &row.map(|seconds| format!("{:.0}", seconds * 1e3)));
    }
    output::targets();
    output::at_most("ours ÷ tar's", times[1][1] / times[1][0], 1.5, "×");
    output::at_most("ten times the files", times[1][1] / times[0][1], 12.0, "×");
    output::at_most("ten times the whiteouts", times[1][2] / times[0][2], 12.0, "×");
    Ok(())
}

fn pack(bench: &Bench, files: u64, prefix: &str, archives: &[&str]) -> Result<()> {
    for number in 0..files {
        let folder = bench.path(&format!("tree/{}", number / FILES_PER_FOLDER));
        fs::create_dir_all(&folder)?;
        fs::write(
            folder.join(format!("{prefix}{number}")),
            &[b'x'; 1000][..if prefix.is_empty() { 1000 } else { 0 }],
        )?;
    }
    for archive in archives {
        fs::create_dir_all(bench.path(archive).with_file_name(""))?;
        bench.command("tar", &["-cf", archive, "tree"]).run()?;
    }
    Ok(fs::remove_dir_all(bench.path("tree"))?)
}
