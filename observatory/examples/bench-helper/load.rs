//! Known work, on order. Each order is a line, and each answer one number.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    path::Path,
    process::{self, Command},
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, fork, getppid},
};

/// The call that is counted. It does next to nothing, and no library makes it unasked.
pub fn call() {
    getppid();
}

pub fn load_own_filters(number: u32) -> Result<()> {
    const LOAD_CONSTANT: u16 = 0;
    const RETURN: u16 = 6;
    let instruction = |code, k| seccompiler::sock_filter { code, jt: 0, jf: 0, k };
    let mut program = vec![instruction(LOAD_CONSTANT, number); 3999];
    program.push(instruction(RETURN, libc::SECCOMP_RET_ALLOW));
    Ok((0..4).try_for_each(|_| seccompiler::apply_filter(&program))?)
}

/// The first answer, to no order, is our pid.
pub fn serve(socket: &Path) -> Result<()> {
    let mut answers = UnixStream::connect(socket)?;
    let orders = BufReader::new(answers.try_clone()?);
    writeln!(answers, "{}", process::id())?;
    for order in orders.lines() {
        writeln!(answers, "{}", carry_out(&order?)?)?;
    }
    Ok(())
}

/// Batches give nanoseconds for one operation, `pace` the rate that it reached, the rest seconds.
fn carry_out(order: &str) -> Result<f64> {
    let start = Instant::now();
    match order.split(' ').collect::<Vec<_>>()[..] {
        ["calls", batches, size] => return Ok(best_batch(batches.parse()?, size.parse()?, call)),
        ["opens", batches, size] => {
            let open = || drop(File::open("/dev/shm").expect("the benchmark's folder is there"));
            return Ok(best_batch(batches.parse()?, size.parse()?, open));
        }
        ["pace", rate, seconds] => return Ok(pace(rate.parse()?, seconds.parse()?)),
        ["threads", count] => live_threads(count.parse()?)?,
        ["processes", count] => (0..count.parse::<u32>()?).try_for_each(|_| brief_process())?,
        ["shell", ref words @ ..] => {
            // Our pid as their group is how bpftrace tells our descendants from the rest.
            let mut shell = Command::new("sh");
            let status = shell.arg("-ec").arg(words.join(" ")).gid(process::id()).status()?;
            ensure!(status.success(), "`{order}` failed");
        }
        _ => bail!("there is no order `{order}`"),
    }
    Ok(start.elapsed().as_secs_f64())
}

fn best_batch(batches: u32, size: u32, operation: impl Fn()) -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..size).for_each(|_| operation());
        start.elapsed().as_secs_f64() * 1e9 / f64::from(size)
    };
    (0..batches).map(batch).fold(f64::INFINITY, f64::min)
}

/// Makes `rate × seconds` calls, a thousandth of the rate in each millisecond.
fn pace(rate: u32, seconds: u32) -> f64 {
    let start = Instant::now();
    for millisecond in 1..=u64::from(seconds) * 1000 {
        (0..rate / 1000).for_each(|_| call());
        thread::sleep(Duration::from_millis(millisecond).saturating_sub(start.elapsed()));
    }
    f64::from(rate) * f64::from(seconds) / start.elapsed().as_secs_f64()
}

/// Each makes one call, and all are alive together for long enough to be in several snapshots.
fn live_threads(count: usize) -> Result<()> {
    const STAY: Duration = Duration::from_secs(3);
    let all = Arc::new(Barrier::new(count));
    let spawn = |_| {
        let all = all.clone();
        thread::Builder::new().stack_size(64 << 10).spawn(move || {
            call();
            all.wait();
            thread::sleep(STAY);
        })
    };
    let threads = (0..count).map(spawn).collect::<Result<Vec<_>, _>>()?;
    ensure!(threads.into_iter().all(|thread| thread.join().is_ok()), "a thread panicked");
    Ok(())
}

fn brief_process() -> Result<()> {
    // SAFETY: the child only makes two syscalls.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(waitpid(child, None).map(drop)?),
        ForkResult::Child => {
            call();
            // SAFETY: it ends the child without running the parent's destructors.
            unsafe { libc::_exit(0) }
        }
    }
}
