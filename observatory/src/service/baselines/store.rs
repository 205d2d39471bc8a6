//! The folder of learnt baselines. They are written on a thread of their own, so that neither the
//! service nor the recording waits for many of them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use observatory_core::files::Error;
use observatory_support::files::{
    input,
    output::{self, Access},
};

use super::learnt::{Learnt, MAX_BYTES};

struct Job {
    name: String,
    text: String,
    /// How much of `text` an earlier job has written.
    saved: usize,
}

impl Job {
    /// If a person has edited the file, the new lines are added to what it says now.
    fn write(&self, path: &Path) -> Result<(), Error> {
        let is_ours = |file: &str| file.len() >= self.saved && self.text.starts_with(file);
        let edited = (self.saved > 0)
            .then(|| input::read_text(path, 2 * MAX_BYTES as u64).ok())
            .flatten()
            .filter(|file| !is_ours(file) && !file.trim().is_empty())
            .map(|file| format!("{}\n{}", file.trim_end(), &self.text[self.saved..]));
        Ok(output::replace(
            path,
            Access::Private,
            edited.as_ref().unwrap_or(&self.text).as_bytes(),
        )?)
    }
}

pub(crate) struct Written {
    pub name: String,
    pub bytes: usize,
    pub result: Result<(), Error>,
}

pub(crate) struct Store {
    folder: PathBuf,
    jobs: Sender<Job>,
    results: Receiver<Written>,
    /// How many of the jobs have no result yet.
    pub pending: usize,
}

impl Store {
    pub(crate) fn start(folder: PathBuf) -> io::Result<Self> {
        let ((jobs, queue), (done, results)) = (mpsc::channel::<Job>(), mpsc::channel());
        let path = folder.clone();
        thread::Builder::new().name("baselines".into()).spawn(move || {
            for job in queue {
                let result = job.write(&path.join(&job.name));
                let _ = done.send(Written { name: job.name, bytes: job.text.len(), result });
            }
        })?;
        Ok(Self { folder, jobs, results, pending: 0 })
    }

    /// The names of its files, the last written last.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut entries =
            Vec::from_iter(fs::read_dir(&self.folder).into_iter().flatten().flatten());
        entries.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
        entries.iter().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    /// The path of this baseline, if it has a file.
    pub(crate) fn find(&self, name: &str) -> Option<PathBuf> {
        // A file that cannot be looked at must not pass for a deleted one, which is learnt again.
        Some(self.folder.join(name)).filter(|path| path.try_exists().unwrap_or(true))
    }

    pub(crate) fn save(&mut self, name: &str, learnt: &Learnt) {
        let job = Job { name: name.to_owned(), text: learnt.text.clone(), saved: learnt.saved };
        self.pending += usize::from(self.jobs.send(job).is_ok());
    }

    pub(crate) fn take_results(&mut self) -> Vec<Written> {
        let results = Vec::from_iter(self.results.try_iter());
        self.pending -= results.len();
        results
    }
}
