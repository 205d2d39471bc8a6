//! deploy/observatory.service, under a real systemd.

use std::{
    env, fs,
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::Value;

use super::{STATE, assert_answers_as_root_does};
use crate::{
    support::{Output, Scratch, observatory, wait_until},
    targets::docker::Docker,
};

/// Names a package to install, in place of this build and this checkout's unit.
const PACKAGE: &str = "OBSERVATORY_DEB";
const DEFAULTS: &str = "/etc/default/observatory";

/// The installed service. It is stopped when dropped.
struct Service<'a>(&'a Scratch);

impl<'a> Service<'a> {
    fn start(scratch: &'a Scratch, options: Option<&str>) -> Self {
        let service = Self(scratch);
        if let Some(package) = env::var_os(PACKAGE) {
            let package = fs::canonicalize(package).expect(PACKAGE);
            Output::of(scratch.program("dpkg").arg("--install").arg(package)).exits(0);
        } else {
            fs::copy(observatory(), "/usr/bin/observatory").unwrap();
            let unit = include_str!("../../deploy/observatory.service");
            fs::write("/lib/systemd/system/observatory.service", unit).unwrap();
            service.run("systemctl daemon-reload");
        }
        service.run(&format!("rm -rf {STATE} /var/lib/private/observatory {DEFAULTS}"));
        if let Some(options) = options {
            service.set_options(options);
        }
        service.run("systemctl start observatory");
        service
    }

    fn set_options(&self, options: &str) {
        fs::write(DEFAULTS, format!("OPTIONS={options}\n")).unwrap();
    }

    fn run(&self, words: &str) -> String {
        let (program, args) = words.split_once(' ').unwrap();
        Output::of(self.0.program(program).args(args.split(' '))).exits(0).stdout
    }

    /// The events of the process that is running now.
    fn events(&self) -> Vec<Value> {
        let id = self.run("systemctl show --value --property=InvocationID observatory");
        let log = self.run(&format!("journalctl -o cat _SYSTEMD_INVOCATION_ID={}", id.trim()));
        log.lines().flat_map(serde_json::from_str).collect()
    }
}

impl Drop for Service<'_> {
    fn drop(&mut self) {
        let _ = self.0.program("systemctl").args(["stop", "observatory"]).status();
        if std::thread::panicking() {
            let _ = self.0.program("journalctl").args(["-u", "observatory", "-n", "40"]).status();
        }
    }
}

pub fn the_unit_answers_as_root_does() {
    // Docker's data is in this folder, under /var/tmp, which systemd hides from the service.
    let scratch = Scratch::new();
    let docker = Docker::start(&scratch);
    let service = Service::start(&scratch, None);
    assert_answers_as_root_does(&scratch, &docker, || {
        service.run("systemctl reload observatory");
        service.run("systemctl stop observatory");
        assert_eq!(
            service.run("systemctl show --value --property=Result observatory"),
            "success\n"
        );
    });
}

pub fn a_restart_returns_only_once_it_is_watching() {
    let scratch = Scratch::new();
    let service = Service::start(&scratch, Some("--learn 0"));
    service.run("systemctl restart observatory");
    let restarted = jiff::Timestamp::now();
    // It opens a packet socket, and is gone before a later attach could find it.
    let sandbox = "--dev-bind / / --unshare-net --cap-add ALL busybox arping -c 1 -I lo 127.0.0.1";
    Output::of(scratch.program("bwrap").args(sandbox.split(' ')));

    let has = |wanted: fn(&Value) -> bool| service.events().iter().any(wanted);
    wait_until("the sandbox has ended", || has(|event| event["event"] == "ended"));
    assert!(has(|event| event["interface"] == "af_packet"), "{:?}", service.events());
    let gap = service.events().into_iter().find(|event| event["kind"] == "not_running").unwrap();
    assert!(gap["to"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() <= restarted, "{gap}");
}

pub fn options_keep_the_metrics_unless_they_move_them() {
    let serves = |port: u16| {
        let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)) else { return false };
        server.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut answer = String::new();
        server.read_to_string(&mut answer).unwrap();
        answer.contains("observatory_gaps_total")
    };
    let scratch = Scratch::new();
    let service = Service::start(&scratch, Some("--learn 1h --surfaces syscall"));
    assert_eq!([9477, 9500].map(serves), [true, false]);
    service.set_options("--listen 127.0.0.1:9500 --surfaces syscall");
    service.run("systemctl restart observatory");
    assert_eq!([9477, 9500].map(serves), [false, true]);
}
