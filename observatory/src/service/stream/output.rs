//! Writes a line to standard output whole, or not at all.

use std::{
    fs::File,
    io::{self, ErrorKind, Seek, SeekFrom, Write},
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileTypeExt,
    },
    thread,
    time::Duration,
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl},
    poll::{PollFd, PollFlags, poll},
    sys::resource::{Resource, getrlimit},
};

/// The longest that one attempt waits for a reader, in milliseconds.
const WAIT: u8 = 50;

pub(crate) struct Output {
    file: File,
    kind: OutputKind,
    /// How much of the current line is out, and cannot be taken back.
    written: usize,
}

#[derive(PartialEq, Eq)]
enum OutputKind {
    File,
    Pipe,
    Other,
}

impl Output {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        let kind = match file.metadata()?.file_type() {
            kind if kind.is_file() => OutputKind::File,
            kind if kind.is_fifo() => OutputKind::Pipe,
            _ => OutputKind::Other,
        };
        Ok(Self { file, kind, written: 0 })
    }

    /// After any error, call it again with the same line. `WouldBlock` means that the reader is behind.
    pub(crate) fn write_line(&mut self, line: &[u8]) -> io::Result<()> {
        while self.written < line.len() {
            let rest = &line[self.written..];
            match self.make_room(rest.len()).and_then(|()| self.file.write(rest)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(bytes) => self.written += bytes,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    if self.kind == OutputKind::File && self.written > 0 {
                        // If this fails too, the next attempt completes the line.
                        let _ = self.take_back();
                    }
                    return Err(error);
                }
            }
        }
        self.written = 0;
        Ok(())
    }

    fn make_room(&self, bytes: usize) -> io::Result<()> {
        if self.kind == OutputKind::File {
            return self.reserve(bytes);
        }
        let mut output = [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)];
        if poll(&mut output, WAIT)? == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        // A pipe takes a longer line in pieces, unless the pipe is empty and large enough.
        let has_reader = output[0].revents() == Some(PollFlags::POLLOUT);
        if self.kind == OutputKind::Pipe && bytes > libc::PIPE_BUF && has_reader {
            if self.unread()? > 0 {
                thread::sleep(Duration::from_millis(1));
                return Err(ErrorKind::WouldBlock.into());
            }
            let size = bytes.try_into().unwrap_or(libc::c_int::MAX);
            if fcntl(&self.file, FcntlArg::F_GETPIPE_SZ)? < size {
                let _ = fcntl(&self.file, FcntlArg::F_SETPIPE_SZ(size));
            }
        }
        Ok(())
    }

    /// Fails if the file has no room. That is better than to take a piece of a line back, since a
    /// program that follows the file reads all of it again when it shrinks.
    fn reserve(&self, bytes: usize) -> io::Result<()> {
        let (end, bytes) = (self.file.metadata()?.len(), bytes as u64);
        if end + bytes > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
            return Err(Errno::EFBIG.into());
        }
        let keep_size = FallocateFlags::FALLOC_FL_KEEP_SIZE;
        match fallocate(&self.file, keep_size, end.cast_signed(), bytes.cast_signed()) {
            Err(full @ (Errno::ENOSPC | Errno::EDQUOT)) => Err(full.into()),
            // Not every file system can reserve space.
            _ => Ok(()),
        }
    }

    fn take_back(&mut self) -> io::Result<()> {
        let end = self.file.stream_position()?;
        if end == self.file.metadata()?.len() {
            let start = end.saturating_sub(self.written as u64);
            self.file.set_len(start)?;
            self.written = 0;
            self.file.seek(SeekFrom::Start(start))?;
        }
        Ok(())
    }

    /// How many bytes wait in the pipe.
    fn unread(&self) -> io::Result<libc::c_int> {
        let mut bytes: libc::c_int = 0;
        // SAFETY: `FIONREAD` writes one `int`, and the pointer is to one.
        Errno::result(unsafe {
            libc::ioctl(self.file.as_raw_fd(), libc::FIONREAD, &raw mut bytes)
        })?;
        Ok(bytes)
    }
}
