//! Real output, held to docs/schemas by Python's `jsonschema`, which shares no code with us.

use std::fs;

use super::stored::with_stored_files;
use crate::{
    docs::root,
    exposure::cves::feed,
    support::{Output, Scratch, Trial, needs_bwrap, needs_program},
};

pub fn tests() -> Vec<Trial> {
    trials![every_json_output_fits_its_schema if || needs_program(PYTHON).and(needs_bwrap())]
}

/// Debian's own, which sees Debian's packages.
const PYTHON: &str = "/usr/bin/python3";
/// Validates each of the values that follow one another in a file.
const VALIDATE: &str = "
import json, sys, jsonschema
validator = jsonschema.Draft202012Validator(json.load(open(sys.argv[1])))
validator.check_schema(validator.schema)
text = open(sys.argv[2]).read().strip()
assert text, 'there is no output'
while text:
    value, end = json.JSONDecoder().raw_decode(text)
    validator.validate(value)
    text = text[end:].lstrip()";

/// A schema, and a command that prints it.
const COMMANDS: [(&str, &str); 15] = [
    ("advisories", "advisories runc --version 1.1.5 --format json"),
    ("advisories", "advisories --product e2b --format json"),
    ("agent", "agent read probed --format json"),
    ("comparison", "diff netlink.obs study/runc/light.obs --format json"),
    ("comparison", "check three-containers.obs.zst --baseline netlink.baseline --format json"),
    ("cves", "cves study/runc/light.obs --feed feed --id CVE-2099-1001 --format json"),
    ("doctor", "doctor --format json"),
    ("exposure", "exposure --from study/runc/light.obs --format json"),
    ("recording", "record --latency -o - -- bwrap --unshare-all --ro-bind / / true"),
    ("show", "show out.obs --format json"),
    ("show", "show study/runc/primitives.obs --format json --role guest"),
    ("show", "show study/runc/leaks.obs --format json --role guest"),
    ("study", "study --from study --format json"),
    ("trace", "trace --format json -- true"),
    ("watch", "watch --baseline netlink.baseline -- bwrap --unshare-all --ro-bind / / sleep 0"),
];

fn validate(scratch: &Scratch, schema: &str, json: &str) -> Output {
    let schema = root().join(format!("docs/schemas/{schema}.json"));
    let json = scratch.write("printed.json", json);
    Output::of(scratch.program(PYTHON).args(["-c", VALIDATE]).args([schema, json]))
}

fn every_json_output_fits_its_schema() {
    let scratch = with_stored_files();
    feed(&scratch, &["io_uring/rsrc.c", "net/packet/af_packet.c"]);
    scratch.record(&["--latency"], &["true"]).0.exits(0);
    scratch.run(&["agent", "write", "agent"]).exits(0);
    let inside = ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "./agent"];
    scratch.write("probed", Output::of(scratch.program("bwrap").args(inside)).stdout);
    for (schema, command) in COMMANDS {
        let printed = scratch.run(&Vec::from_iter(command.split(' ')));
        let verdict = validate(&scratch, schema, &printed.stdout);
        assert_eq!(verdict.status, 0, "{command}: {}{:.2000}", printed.stderr, verdict.stderr);
    }
    for entry in fs::read_dir(root().join("docs/schemas")).unwrap() {
        let path = entry.unwrap().path();
        assert!(
            COMMANDS.iter().any(|(schema, _)| path.file_stem().unwrap() == *schema),
            "{path:?}"
        );
    }
    let shown = scratch.run(&["show", "out.obs", "--format", "json"]).stdout;
    for (right, wrong) in [("\"count\"", "\"total\""), ("\"workload\"", "\"work\"")] {
        validate(&scratch, "show", &shown.replace(right, wrong)).exits(1);
    }
}
