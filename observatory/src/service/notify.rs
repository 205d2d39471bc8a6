//! Tells a service manager how far we are, as sd_notify(3) does. The `sd-notify` crate cannot reach
//! a socket with an abstract name.

use std::{
    env,
    ffi::OsStr,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

use nix::time::{ClockId, clock_gettime};

use super::patience::warn;

/// The variable that names the manager's socket.
pub(crate) const NOTIFY_SOCKET: &str = "NOTIFY_SOCKET";
const TIME_LIMIT: Duration = Duration::from_secs(1);

pub(crate) enum State {
    Ready,
    Reloading,
    Stopping,
}

/// Does nothing if there is no manager.
pub(crate) fn notify(state: State) {
    let Some(socket) = env::var_os(NOTIFY_SOCKET).filter(|name| !name.is_empty()) else { return };
    if let Err(error) = send(&socket, state) {
        let socket = socket.display();
        warn(format!(
            "cannot reach the service manager at {socket}: {error}; check {NOTIFY_SOCKET}"
        ));
    }
}

fn send(socket: &OsStr, state: State) -> io::Result<()> {
    let message = match state {
        State::Ready => "READY=1\n".to_owned(),
        State::Stopping => "STOPPING=1\n".to_owned(),
        State::Reloading => {
            let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
            format!("RELOADING=1\nMONOTONIC_USEC={}\n", now.as_micros())
        }
    };
    let address = match socket.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(TIME_LIMIT))?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}
