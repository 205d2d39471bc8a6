//! Makes every leak read and every probe without a host that sends requests, and prints the results.

use std::{
    io::{self, Write},
    time::Duration,
};

use observatory_common::{
    leaks,
    protocol::{Frame, PROBES},
    survey::SurveyLine,
};

use crate::probe;

const PATIENCE: Duration = Duration::from_secs(15);

/// If `cautious`, probes that could load a module are skipped: the kernel may be the host's.
pub fn survey(cautious: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let mut print = |line: SurveyLine| out.write_all(line.encode().trim_ascii_start());
    leaks::read_all().into_iter().map(SurveyLine::Leak).try_for_each(&mut print)?;
    for name in PROBES {
        let result = probe::run(name, cautious, PATIENCE)?;
        print(SurveyLine::Probe { name: name.into(), result })?;
    }
    print(SurveyLine::End)
}
