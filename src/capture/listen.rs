//! Serving the hook to pages that include it themselves, and taking what they post back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tiny_http::{Header, Method, Request, Response, Server};

use super::browser::public_address;
use super::{Outcome, POLL_INTERVAL, Session};
use crate::profile::Ending;

const SCRIPT: &str = "hook.js";
/// Posts that are on their way get this long, each after the last.
const DRAIN_INTERVAL: Duration = Duration::from_millis(200);
const MOST_DRAINED_POSTS: usize = 100;
/// Any page may include the hook, as only the secret admits it.
const HEADERS: [(&str, &str); 5] = [
    ("Content-Type", "text/javascript; charset=utf-8"),
    ("Cache-Control", "no-store"),
    ("Access-Control-Allow-Origin", "*"),
    ("Access-Control-Allow-Private-Network", "true"),
    ("Cross-Origin-Resource-Policy", "cross-origin"),
];

struct Listener<'a> {
    session: &'a Session<'a>,
    /// How the path of every request must start.
    secret_path: String,
    hook: String,
    /// By the name that each has given itself.
    streams: HashMap<String, File>,
    program: Option<String>,
}

pub(super) fn record(session: &Session<'_>, port: u16) -> Result<Outcome> {
    let server =
        Server::http((Ipv4Addr::LOCALHOST, port)).map_err(|error| anyhow!("cannot listen on port {port}: {error}"))?;
    let secret_path = format!("/{:016x}{:016x}/", getrandom::u64()?, getrandom::u64()?);
    let base = format!("http://{}{secret_path}", server.server_addr());
    let until = if session.deadline.is_some() { "" } else { " Press Ctrl-C when it has done its work." };
    (session.tell)(
        "listening",
        &format!(
            "put this before the page's own scripts, and load it.{until}\n  <script src=\"{base}{SCRIPT}\"></script>\n\
             In a worker, import that address first."
        ),
    );
    let hook = session.hook("recordIncluded", &base);
    let mut listener = Listener { session, secret_path, hook, streams: HashMap::new(), program: None };
    while session.reason_to_end().is_none() {
        server.recv_timeout(POLL_INTERVAL)?.map(|request| listener.answer(request)).transpose()?;
    }
    for _ in 0..MOST_DRAINED_POSTS {
        let Some(request) = server.recv_timeout(DRAIN_INTERVAL)? else { break };
        listener.answer(request)?;
    }
    let remedy = "Include the script before the page's own, and see in the browser's console whether the page's \
                  Content-Security-Policy, or a permission for the local network, blocks it";
    let program = listener.program.unwrap_or("a page".into());
    // Ctrl-C is the usual end here, and no mishap.
    Ok(Outcome { program, ending: Ending::Stopped, status: None, remedy: remedy.into() })
}

impl Listener<'_> {
    fn answer(&mut self, mut request: Request) -> Result<()> {
        let name = request.url().strip_prefix(&self.secret_path).map(String::from);
        let body = match (request.method(), name) {
            (Method::Get, Some(name)) if name == SCRIPT => self.hook.clone(),
            (Method::Options, Some(_)) => String::new(),
            (Method::Post, Some(name)) => self.append(name, &mut request).map(|()| String::new())?,
            _ => {
                let _ = request.respond(Response::empty(404));
                return Ok(());
            }
        };
        let headers = HEADERS.iter().filter_map(|(name, value)| Header::from_bytes(*name, *value).ok());
        // A page that has gone needs no answer.
        let _ = request.respond(headers.fold(Response::from_data(body), Response::with_header));
        Ok(())
    }

    fn append(&mut self, name: String, request: &mut Request) -> Result<()> {
        let origin = request.headers().iter().find(|header| header.field.equiv("Origin") && header.value != "null");
        self.program = self.program.take().or(origin.map(|origin| public_address(origin.value.as_str())));
        let mut bytes = Vec::new();
        // A page that goes in the middle of a post leaves its stream cut short, as a crash would.
        let _ = request.as_reader().read_to_end(&mut bytes);
        let count = self.streams.len();
        let stream = match self.streams.entry(name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.session.new_stream(count)?),
        };
        std::io::Write::write_all(stream, &bytes).context("cannot keep what the page emits")
    }
}
