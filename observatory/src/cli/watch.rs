//! `observatory watch`: the options of the [`service`].

use std::{io, net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use observatory_capture::targets::Target;
use observatory_core::model::Mode;
use observatory_support::files::input::parse_duration;

use super::observe::{self, TargetArgs, TimeLimit, WatchArgs};
use crate::service::{self, NOTIFY_SOCKET, Retention, Settings};

/// The exit status when events, baselines or recordings were lost.
const INCOMPLETE: u8 = 3;

const EXAMPLES: &str = "\
Examples:
  Watch every sandbox, keep recordings and what was learnt, and serve metrics:
    observatory watch --all -o /var/lib/observatory --listen 127.0.0.1:9477

  Report all that one container does beyond a reviewed baseline:
    observatory watch --container web --baseline web.baseline";

#[derive(clap::Args)]
// The last of a repeated option wins, so that a user's options can follow those of a unit file.
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Args {
    /// A folder for the recordings, and for the baselines that are learnt
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Serve /metrics and /healthz on this address, as in 127.0.0.1:9477
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// A reviewed baseline for every sandbox, or a folder with one for each kind; SIGHUP reloads it
    #[arg(long, value_name = "FILE|DIR")]
    baseline: Option<PathBuf>,
    /// How long to learn each kind of sandbox that has no baseline, from when it is first seen
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_duration)]
    learn: Duration,
    /// Start a new recording after this long
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_rotation)]
    rotate: Duration,
    /// Delete recordings that are older than this
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
    keep: Duration,
    /// Delete the oldest recordings to keep them all within this size
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    max_size: u64,
    /// Cost other programs next to nothing, by reporting risky acts from security checks and counting no syscall
    #[arg(long, conflicts_with_all = ["lean", "latency"])]
    without_syscalls: bool,
    #[command(flatten)]
    limit: TimeLimit,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut target = args.target.required()?;
    observe::ensure_named_file(args.output.as_deref(), "the events")?;
    if let Target::Command(command) = &mut target {
        // What the command prints would land among the events, and could pass for one.
        command.stdout(io::stderr());
        // The socket is ours, and a runtime would pass it on to its guest.
        command.env_remove(NOTIFY_SOCKET);
    }
    let settings = Settings {
        folder: args.output,
        listen: args.listen,
        baseline: args.baseline,
        learn: args.learn,
        retention: Retention { rotate: args.rotate, keep: args.keep, max_bytes: args.max_size },
        duration: args.limit.duration,
    };
    let mut options = args.watch.options();
    if args.without_syscalls {
        options.mode = Mode::WithoutSyscalls;
    }
    match service::run(target, options, &settings) {
        Ok(ending) if ending.has_losses => Ok(INCOMPLETE.into()),
        result => observe::exit_status(result.map(|ending| ending.trailer)),
    }
}

/// Never a host name, since looking that up would be an outgoing connection.
fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().to_lowercase().replace("localhost:", "127.0.0.1:");
    text.parse().map_err(|_| "give an IP address and a port, as in 127.0.0.1:9477".to_owned())
}

fn parse_rotation(text: &str) -> Result<Duration, String> {
    let time = Some(parse_duration(text)?).filter(|time| time.as_secs() >= 1);
    time.ok_or_else(|| "it must be at least 1s".to_owned())
}

/// Reads `500M`, `1.5GiB` or `65536`. The units are powers of 1,024.
fn parse_size(text: &str) -> Result<u64, String> {
    const LEAST: f64 = 65_536.0;
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = (0..).zip(["", "k", "m", "g", "t"]).find(|&(_, known)| known == unit);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    match bytes.map(|(number, (power, _))| number * 1024_f64.powi(power)) {
        #[expect(
            clippy::cast_possible_truncation,
            reason = "the cast saturates, and a fraction of a byte does not matter"
        )]
        Some(bytes) if bytes >= LEAST => Ok(bytes as u64),
        Some(_) => Err("it must be at least 64K".to_owned()),
        None => Err("write it as 500M or 2G".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_read_in_any_case() {
        let sizes = ["1G", "1 gib", "1024MB", "1073741824"].map(parse_size);
        assert_eq!(sizes, [const { Ok(1 << 30) }; 4]);
        assert!(["", "G", "-1G", "5", "1X", "NaN"].iter().all(|text| parse_size(text).is_err()));
        assert_eq!(parse_duration("7D"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(parse_duration("1h 30m"), Ok(Duration::from_secs(5400)));
    }
}
