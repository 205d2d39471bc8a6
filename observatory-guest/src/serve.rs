//! Does what the host asks, one request at a time, and makes no call of its own in between.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    mem::ManuallyDrop,
    os::fd::FromRawFd,
};

use observatory_common::protocol::{Answer, Frame, GREETING_ID, Reply, Request, Task};

use crate::{command::Commands, probe, work};

/// Serves the host on standard input and output until it says to exit, or goes away.
pub fn serve() -> io::Result<()> {
    // SAFETY: both descriptors are open for the life of the process, and are never closed here.
    let [input, output] = [0, 1].map(|fd| ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }));
    let reply = |id, answer| (&*output).write_all(&Reply { id, answer }.encode());
    let mut commands = Commands::default();
    reply(GREETING_ID, Answer::Ready)?;
    while let Some(Request { id, task }) = next_request(&input)? {
        let answer = match task {
            Task::Ping => Answer::Done,
            Task::Work { work, rounds } => finished(work::run(work, rounds)),
            Task::Command(words) => finished(commands.run(&words)),
            Task::Probe { name, cautious, patience } => {
                probe::run(&name, cautious, patience).map_or_else(failed, Answer::Probe)
            }
            Task::Leaks => Answer::Leaks(observatory_common::leaks::read_all()),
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

fn next_request(mut input: &File) -> io::Result<Option<Request>> {
    // The first read may start before the host marks the step, or after. The second always falls
    // inside the step, so that every run shows the same set of calls.
    if input.read(&mut [0])? == 0 {
        return Ok(None);
    }
    for line in BufReader::new(input).split(b'\n') {
        if let Some(request) = Request::decode(&line?) {
            return Ok(Some(request?));
        }
    }
    Ok(None)
}
