//! The exit status of a command that could not do its job.

use std::process::ExitCode;

pub(crate) const USAGE_OR_ENVIRONMENT: u8 = 2;
/// Commands that pass on a child's status need one of their own for their failures.
const OUR_FAILURE: u8 = 125;

/// From the raw arguments, since it is also needed when they do not parse.
pub(crate) fn of_failure() -> ExitCode {
    let subcommand =
        std::env::args_os().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let passes_on_status = subcommand.is_some_and(|name| name == "record" || name == "trace");
    ExitCode::from(if passes_on_status { OUR_FAILURE } else { USAGE_OR_ENVIRONMENT })
}
