//! Does what the host asks, one request at a time, and makes no call of its own in between.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    mem::ManuallyDrop,
    os::fd::FromRawFd,
};

use observatory_common::protocol::{Answer, Frame, GREETING_ID, Reply, Request, Task};

use crate::{command::Commands, machine, probe, sweep, work};

/// Serves the host on standard input and output until it says to exit, or goes away.
pub fn serve(stored: &[Task]) -> io::Result<()> {
    // SAFETY: both descriptors are open for the life of the process, and are never closed here.
    let [input, output] = [0, 1].map(|fd| ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }));
    let reply = |id, answer| (&*output).write_all(&Reply { id, answer }.encode());
    let mut commands = Commands::default();
    reply(GREETING_ID, Answer::Ready)?;
    while let Some(Request { id, task }) = next_request(&*input)? {
        let task = match task {
            Task::Stored(index) => stored.get(index).cloned().unwrap_or(task),
            sent => sent,
        };
        let answer = match task {
            Task::Ping => Answer::Done,
            Task::Work { work, rounds } => finished(work::run(work, rounds)),
            Task::Command(words) => finished(commands.run(&words)),
            Task::Run(program) => {
                commands.run_program(&program, &|output| reply(id, output)).unwrap_or_else(failed)
            }
            Task::Probe { name, cautious, patience } => {
                probe::run(&name, cautious, patience).map_or_else(failed, Answer::Probe)
            }
            Task::Leaks => Answer::Leaks(observatory_common::leaks::read_all()),
            Task::Sweep { groups, machine, patience } => {
                machine.iter().for_each(machine::read);
                sweep::run(groups, patience).map_or_else(failed, Answer::Swept)
            }
            Task::Stored(index) => Answer::Failed(format!("no task {index} is stored")),
            Task::EndDescendants => finished(commands.end_descendants()),
            Task::Exit => return Ok(()),
        };
        reply(id, answer)?;
    }
    commands.end_descendants()
}

fn finished(result: io::Result<()>) -> Answer {
    result.map_or_else(failed, |()| Answer::Done)
}

fn failed(error: io::Error) -> Answer {
    Answer::Failed(error.to_string())
}

fn next_request(mut input: impl Read) -> io::Result<Option<Request>> {
    // The first read may start before the host marks the step, or after. The second always falls
    // inside the step, so that every run shows the same set of calls.
    if input.read(&mut [0])? == 0 {
        return Ok(None);
    }
    let mut line = Vec::new();
    for byte in BufReader::new(input).bytes() {
        match byte? {
            // Cloud Hypervisor reads 64 bytes at a time, and turns a newline that comes alone into
            // a carriage return.
            b'\n' | b'\r' => match Request::decode(&line) {
                Some(request) => return Ok(Some(request?)),
                None => line.clear(),
            },
            other => line.push(other),
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_carriage_return_ends_a_request_without_waiting_for_more() {
        let request = Request { id: 7, task: Task::Ping };
        let mut sent = request.encode();
        *sent.last_mut().unwrap() = b'\r';
        let then_unreadable = sent.chain(File::open("/").unwrap());
        assert_eq!(next_request(then_unreadable).unwrap(), Some(request));
    }
}
