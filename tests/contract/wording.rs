//! Text that people copy, and answers that two commands share.

use std::fs;

use serde_json::Value;

use super::stored::with_stored_files;
use crate::{
    exposure::cves::feed,
    support::{Output, Scratch, Trial, observatory},
};

const LIGHT: &str = "study/runc/light.obs";

pub fn tests() -> Vec<Trial> {
    trials![
        a_suggested_command_can_be_pasted,
        a_suggested_command_keeps_the_flags_that_shape_its_answer,
        code_spans_in_markdown_are_whole,
        show_and_exposure_agree,
    ]
}

/// The command after `Next:`, without the program's name.
fn suggestion(output: &Output) -> String {
    let all = format!("{}{}", output.stdout, output.stderr);
    let next = all.split_once("Next: ").unwrap_or_else(|| panic!("no next step in {output:?}")).1;
    next.split('`').nth(1).unwrap().strip_prefix("observatory ").unwrap().to_owned()
}

fn paste(scratch: &Scratch, words: &str) -> Output {
    Output::of(scratch.program("sh").args(["-c", &format!("\"$0\" {words}"), observatory()]))
}

fn a_suggested_command_can_be_pasted() {
    let (scratch, name) = (with_stored_files(), "my run;touch 'PASTED' $(id).obs");
    let commands: [&[&str]; 4] = [
        &["record", "-o", name, "--", "true"],
        &["merge", LIGHT, "-o", name],
        &["show", name],
        &["check", name, "--baseline", "netlink.baseline"],
    ];
    for words in commands {
        paste(&scratch, &suggestion(&scratch.run(words))).exits(0);
        assert!(!scratch.path("PASTED").exists(), "after {words:?}");
    }
}

fn a_suggested_command_keeps_the_flags_that_shape_its_answer() {
    let scratch = with_stored_files();
    fs::write(scratch.path("own.baseline"), "use guest workload syscall read\n").unwrap();
    let words = "check three-containers.obs.zst --baseline own.baseline --sandbox 2 --strict";
    let next = suggestion(&paste(&scratch, words).exits(1));
    assert!(next.contains("--sandbox 2") && next.contains("--strict"), "{next}");
    paste(&scratch, &next).exits(0);
    let left = paste(&scratch, &format!("{words} --format json")).exits(1).json();
    assert!(left["changes"].as_array().unwrap().iter().all(|it| it["risky"] == true), "{left}");
    let lines = left["changes"].as_array().unwrap().iter().map(|it| it["accept"].as_str().unwrap());
    let text = fs::read_to_string(scratch.path("own.baseline")).unwrap();
    scratch.write("own.baseline", lines.fold(text, |text, line| text + line + "\n"));
    paste(&scratch, &format!("{words} --kind use,privilege")).exits(0);

    let next = suggestion(&paste(&scratch, "show three-containers.obs.zst --sandbox 2"));
    assert!(next.contains("--sandbox 2"), "{next}");
}

fn code_spans_in_markdown_are_whole() {
    let scratch = with_stored_files();
    feed(&scratch, &["net/ipv4/tcp.c", "net/packet/af_packet.c", "net/mptcp/protocol.c"]);
    let commands = [
        format!("exposure --from {LIGHT}"),
        format!("cves {LIGHT} --feed feed"),
        "study --from study".into(),
    ];
    let pages = commands.map(|words| paste(&scratch, &format!("{words} --format markdown")).stdout);
    assert!(pages[0].contains("socket(AF_INET, SOCK_STREAM"), "{}", pages[0]);
    for line in pages.iter().flat_map(|page| page.lines()) {
        assert_eq!(line.matches('`').count() % 2, 0, "{line}");
        for span in line.split('`').skip(1).step_by(2) {
            assert_eq!(span.matches('(').count(), span.matches(')').count(), "{line}");
        }
    }
}

fn show_and_exposure_agree() {
    let scratch = with_stored_files();
    for file in [LIGHT, "netlink.obs", "three-containers.obs.zst", "firecracker.obs.zst"] {
        let shown = paste(&scratch, &format!("show {file} --format json")).json();
        let asked = paste(&scratch, &format!("exposure --from {file} --format json")).json();
        let list = |value: &Value| value.as_array().filter(|all| !all.is_empty()).unwrap().clone();
        for sandbox in list(&shown["exposure_by_sandbox"]) {
            for interface in list(&sandbox["interfaces"]) {
                let answer = list(&asked["exposure"]).into_iter().find(|it| {
                    it["interface"] == interface["name"]
                        && it["sandbox"]["id"] == sandbox["sandbox"]["id"]
                });
                let reach = interface["reach"].as_str().unwrap().replace("filtered", "closed");
                assert_eq!(answer.unwrap()["state"], reach, "{file}: {interface}");
            }
        }
    }
}
