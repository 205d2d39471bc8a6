//! Serves `/metrics` and `/healthz`. No request changes anything, and a slow client holds up no other.

use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::metrics::Metrics;

/// Past this many, the oldest connection is closed. A real scrape is too quick to be the oldest.
const MAX_CONNECTIONS: usize = 64;
/// For a whole connection, which serves one request.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// `/healthz` fails once the counts are this old. They are normally read four times a second.
const STALE_SECONDS: u64 = 10;

/// Call it inside the tokio runtime.
pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address}; give --listen a free port on an address of this host")
    })?;
    listener.set_nonblocking(true)?;
    Ok(TcpListener::from_std(listener)?)
}

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely. Trying again at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        connections.push_back(tokio::spawn(converse(stream, metrics.clone())));
        tokio::task::yield_now().await;
    }
}

async fn converse(stream: TcpStream, metrics: Arc<Metrics>) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &metrics))));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
    // A client's failure is its own affair.
    let _ = timeout(TIME_LIMIT, builder.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer(request: &Request<Incoming>, metrics: &Metrics) -> Response<Full<Bytes>> {
    let (status, text) = match request.uri().path() {
        _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "this server only answers GET\n".to_owned())
        }
        "/metrics" => match metrics.render() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        "/healthz" => health(metrics),
        _ => (StatusCode::NOT_FOUND, "there are only /metrics and /healthz\n".to_owned()),
    };
    let mut response = Response::new(Full::new(Bytes::from(text)));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    headers.insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
    response
}

/// A full disk is no reason to fail: a restart would not cure it, and alerts still work.
fn health(metrics: &Metrics) -> (StatusCode, String) {
    match metrics.since_tick().as_secs() {
        age if age > STALE_SECONDS => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("no counts have been read for {age} s\n"))
        }
        _ if metrics.recording_paused.get() != 0 => {
            (StatusCode::OK, "ok, but recording is paused\n".to_owned())
        }
        _ => (StatusCode::OK, "ok\n".to_owned()),
    }
}
