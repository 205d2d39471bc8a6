//! The agent on the host, beside `run`. It stops the sandbox if `run` dies, or is suspended or
//! blocked past a time-out. It needs no help from inside the sandbox.

use std::{
    io::{self, BufRead},
    path::PathBuf,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{SigSet, Signal, killpg},
    unistd::Pid,
};
use observatory_common::{
    guard::{Order, TIME_TO_DIE, kill_members},
    protocol::Frame,
};

pub fn guard() -> io::Result<()> {
    // A service manager signals every process of a service at once.
    SigSet::all().thread_block()?;
    let orders = read_orders()?;
    let (mut cgroups, mut group, mut patience) = (Vec::new(), None, Duration::MAX);
    while let Ok(order) = orders.recv_timeout(patience) {
        match order {
            Order::Cgroup(path) => cgroups.push(path),
            Order::ProcessGroup(id) => group = Some(Pid::from_raw(id)),
            Order::StopAfter(time) => patience = time,
        }
    }
    stop(group, &cgroups);
    Ok(())
}

fn read_orders() -> io::Result<Receiver<Order>> {
    let (sender, orders) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
        lines.filter_map(|line| Order::decode(&line)?.ok()).try_for_each(|it| sender.send(it))
    })?;
    Ok(orders)
}

fn stop(group: Option<Pid>, cgroups: &[PathBuf]) {
    // The runtime goes first, so that it adds nothing to the cgroups afterwards.
    if let Some(group) = group {
        let _ = killpg(group, Signal::SIGKILL);
    }
    let started = Instant::now();
    while cgroups.iter().map(|cgroup| kill_members(cgroup)).sum::<usize>() > 0
        && started.elapsed() < TIME_TO_DIE
    {
        thread::sleep(Duration::from_millis(5));
    }
}
