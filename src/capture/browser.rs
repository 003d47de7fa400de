//! Recording a page, its frames and its workers in Chromium.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::Engine;
use serde_json::{Value, json};

use super::devtools::DevTools;
use super::{Outcome, POLL_INTERVAL, Session};
use crate::profile::Ending;

/// The function through which the hook emits.
const BINDING: &str = "gpumemEmit";
/// Whether the hook or the page is waiting for the GPU, and what the hook has seen.
const STATUS: &str = "globalThis[Symbol.for('gpumem')]?.()";
const STATUS_INTERVAL: Duration = Duration::from_millis(250);
/// A page that does nothing for this long has finished.
const QUIET_TIME: Duration = Duration::from_secs(3);
/// Or, if it has dispatched nothing yet, for this long.
const FIRST_QUIET_TIME: Duration = Duration::from_secs(10);
/// A page that has only repeated itself for this long is in a loop.
const LOOP_TIME: Duration = Duration::from_secs(10);
/// A page that is busy, but with no dispatch, is given up after this long.
const FRUITLESS_TIME: Duration = Duration::from_secs(60);
/// A page that only uses the network, as one that polls does, is given up after this long. A model may take minutes.
const NETWORK_TIME: Duration = Duration::from_secs(600);
/// What copies that are under way get to arrive in.
const DRAIN_TIME: Duration = Duration::from_secs(30);
const CLOSING_TIME: Duration = Duration::from_secs(5);
/// Of the browser's own output, if it fails to start.
const LOG_LINES: usize = 3;

const COMMANDS: [&str; 5] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"];
const USUAL_PLACES: [&str; 4] = [
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    r"C:\Program Files\Google\Chrome\Application\chrome.exe",
    r"C:\Program Files (x86)\Google\Chrome\Application\chrome.exe",
];
const FLAGS: [&str; 10] = [
    "--enable-unsafe-webgpu",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-breakpad",
    "--password-store=basic",
    "--use-mock-keychain",
];
const SOFTWARE_FLAGS: [&str; 4] = [
    "--enable-features=Vulkan",
    "--use-vulkan=swiftshader",
    "--use-angle=swiftshader",
    "--use-webgpu-adapter=swiftshader",
];

/// How to start a browser.
pub(crate) struct Browser {
    pub(crate) path: Option<PathBuf>,
    pub(crate) flags: Vec<OsString>,
    pub(crate) has_window: bool,
    /// Whether there is no GPU, so that it must use its own SwiftShader.
    pub(crate) is_software: bool,
}

impl Browser {
    fn find(&self) -> Result<PathBuf> {
        if let Some(path) = &self.path {
            return which::which(path).ok().with_context(|| format!("there is no browser at {}", path.display()));
        }
        COMMANDS.iter().chain(&USUAL_PLACES).find_map(|name| which::which(name).ok()).context(
            "neither Chromium nor Chrome was found; install one, name it with --browser PATH, or use --listen with any \
             other browser",
        )
    }

    fn command(&self, session: &Session<'_>) -> Result<Command> {
        let mut command = Command::new(self.find()?);
        let mut profile = OsString::from("--user-data-dir=");
        profile.push(session.folder.join("profile"));
        command.args(FLAGS).arg(profile);
        if !self.has_window {
            command.arg("--headless");
        }
        if self.is_software {
            command.args(SOFTWARE_FLAGS);
        } else if cfg!(target_os = "linux") {
            command.args(["--enable-features=Vulkan", "--use-angle=vulkan"]);
            command.args((!self.has_window).then_some("--disable-vulkan-surface"));
        }
        #[cfg(unix)]
        {
            // SAFETY: it takes nothing, and cannot fail.
            let is_root = unsafe { libc::geteuid() } == 0;
            // Chromium does not start as root with its sandbox.
            command.args(is_root.then_some("--no-sandbox"));
            // Ctrl-C must reach only us, so that the last copies can still arrive.
            std::os::unix::process::CommandExt::process_group(&mut command, 0);
        }
        command.args(&self.flags).arg("about:blank").stdin(Stdio::null()).stdout(Stdio::null());
        Ok(command)
    }
}

/// Without its login, query and fragment, which may be secrets, or the folder of a file.
pub(crate) fn public_address(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    if scheme.eq_ignore_ascii_case("file") {
        return rest.rsplit(['/', '\\']).next().unwrap_or_default().into();
    }
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{}{}", authority.rsplit('@').next().unwrap_or_default(), path.trim_end_matches('/'))
}

struct PageRecorder<'a> {
    session: &'a Session<'a>,
    devtools: DevTools,
    url: &'a str,
    hook: String,
    /// By their sessions: pages, frames in other processes, and workers.
    targets: HashSet<String>,
    pages: HashSet<String>,
    /// The id of the command that opens the page, once it is sent.
    navigation: Option<u64>,
    /// By session and context.
    streams: HashMap<(String, u64), File>,
    /// The sessions whose status has been asked for, by the id of the question.
    asked: HashMap<u64, String>,
    last_asked: Instant,
    is_copying: bool,
    last_activity: Instant,
    last_emission: Instant,
    /// When the page last dispatched a kind that it had not before.
    last_news: Option<Instant>,
    ending: Option<Ending>,
}

pub(super) fn record(
    session: &mut Session<'_>,
    url: &str,
    browser: &Browser,
    limit: Option<Duration>,
) -> Result<Outcome> {
    let log_path = session.folder.join("browser.log");
    let mut command = browser.command(session)?;
    command.stderr(File::create(&log_path)?);
    let (mut devtools, mut family) = DevTools::start(&mut command).context("cannot start the browser")?;
    devtools.send(None, "Target.setAutoAttach", auto_attach());
    let first = devtools.wait(FRUITLESS_TIME).ok().with_context(|| {
        let log = std::fs::read_to_string(&log_path).unwrap_or_default();
        let lines = Vec::from_iter(log.lines());
        format!("the browser did not start:\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"))
    })?;
    let start = Instant::now();
    session.deadline = limit.and_then(|limit| start.checked_add(limit));
    let mut recording = PageRecorder {
        session,
        devtools,
        url,
        hook: session.hook("recordPage", BINDING),
        targets: HashSet::new(),
        pages: HashSet::new(),
        navigation: None,
        streams: HashMap::new(),
        asked: HashMap::new(),
        last_asked: start,
        is_copying: false,
        last_activity: start,
        last_emission: start,
        last_news: None,
        ending: None,
    };
    recording.take(&first)?;
    let ends_by_itself = limit.is_none() && !browser.has_window;
    let ending = loop {
        recording.step()?;
        let settled = || recording.settled(start).filter(|_| ends_by_itself);
        if let Some(ending) = recording.ending.or(session.reason_to_end()).or_else(settled) {
            let is_quiet = recording.last_activity.elapsed() >= QUIET_TIME;
            break if ending == Ending::Stopped && is_quiet { Ending::Finished } else { ending };
        }
    };
    recording.drain()?;
    recording.devtools.send(None, "Browser.close", json!({}));
    drop(recording);
    family.wait(CLOSING_TIME)?;
    let remedy = "It opened no WebGPU device. WebGPU needs https or localhost; if the page waits for a click, add --window, \
                  and if it starts late, --seconds";
    Ok(Outcome { program: public_address(url), ending, status: None, remedy: remedy.into() })
}

fn auto_attach() -> Value {
    json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true})
}

/// One argument of `console.log`.
fn shown(argument: &Value) -> String {
    let value = argument.get("value").or(argument.get("description")).unwrap_or(&argument["type"]);
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl PageRecorder<'_> {
    fn settled(&self, start: Instant) -> Option<Ending> {
        if self.last_emission.elapsed() >= NETWORK_TIME {
            return Some(Ending::Stopped);
        }
        let Some(last_news) = self.last_news else {
            let is_hopeless = self.last_activity.elapsed() >= FIRST_QUIET_TIME
                || (start.elapsed() >= FRUITLESS_TIME && self.last_emission.elapsed() < QUIET_TIME);
            return is_hopeless.then_some(Ending::Finished);
        };
        if self.last_activity.elapsed() >= QUIET_TIME {
            return Some(Ending::Finished);
        }
        let is_looping = last_news.elapsed() >= LOOP_TIME && self.last_emission.elapsed() < STATUS_INTERVAL;
        is_looping.then_some(Ending::Stopped)
    }

    fn step(&mut self) -> Result<()> {
        if self.last_asked.elapsed() >= STATUS_INTERVAL {
            self.ask_for_status();
        }
        match self.devtools.wait(POLL_INTERVAL) {
            Ok(message) => self.take(&message)?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                self.ending.get_or_insert(Ending::Failed);
                self.targets.clear();
                self.asked.clear();
            }
        }
        Ok(())
    }

    fn ask_for_status(&mut self) {
        self.last_asked = Instant::now();
        for target in &self.targets {
            if !self.asked.values().any(|asked| asked == target) {
                let question = json!({"expression": STATUS, "returnByValue": true});
                self.asked.insert(self.devtools.send(Some(target), "Runtime.evaluate", question), target.clone());
            } else if self.pages.contains(target) || self.streams.keys().any(|(session, _)| session == target) {
                // Its script is running. Other workers may block for ever, as those of a pool of threads do.
                self.last_activity = Instant::now();
            }
        }
    }

    /// Waits for the copies that the GPU is still making.
    fn drain(&mut self) -> Result<()> {
        for target in &self.targets {
            self.devtools.send(
                Some(target),
                "Runtime.evaluate",
                json!({"expression": "globalThis[Symbol.for('gpumem')]?.(true)"}),
            );
        }
        let start = Instant::now();
        loop {
            self.is_copying = false;
            self.ask_for_status();
            let asked = Instant::now();
            let is_awaited =
                |this: &Self| this.streams.keys().any(|(session, _)| this.asked.values().any(|asked| asked == session));
            while (is_awaited(self) || asked.elapsed() < POLL_INTERVAL) && start.elapsed() < DRAIN_TIME {
                self.last_asked = Instant::now();
                self.step()?;
            }
            if !self.is_copying || start.elapsed() >= DRAIN_TIME {
                return Ok(());
            }
        }
    }

    fn take(&mut self, message: &Value) -> Result<()> {
        if let Some(id) = message["id"].as_u64() {
            return self.take_reply(id, message);
        }
        let session = message["sessionId"].as_str().unwrap_or_default();
        let params = &message["params"];
        match message["method"].as_str().unwrap_or_default() {
            "Target.attachedToTarget" => self.attach(params),
            "Target.detachedFromTarget" => self.detach(params["sessionId"].as_str().unwrap_or_default()),
            "Inspector.targetCrashed" if self.pages.contains(session) => {
                self.ending = Some(Ending::Failed);
                self.detach(session);
            }
            "Runtime.bindingCalled" => self.append(session, params)?,
            "Runtime.consoleAPICalled" => {
                let words = Vec::from_iter(params["args"].as_array().into_iter().flatten().map(shown));
                (self.session.tell)("page", &words.join(" "));
            }
            "Runtime.exceptionThrown" => {
                let details = &params["exceptionDetails"];
                let text = details.get("exception").map_or_else(|| details["text"].to_string(), shown);
                (self.session.tell)("page error", &text);
            }
            "Network.responseReceived"
                if params["type"] == "Document" && params["response"]["status"].as_u64() >= Some(400) =>
            {
                let address = public_address(params["response"]["url"].as_str().unwrap_or_default());
                (self.session.tell)(
                    "page error",
                    &format!("{address} has the status {}", params["response"]["status"]),
                );
            }
            "Network.dataReceived" | "Network.loadingFinished" => self.last_activity = Instant::now(),
            _ => {}
        }
        Ok(())
    }

    fn take_reply(&mut self, id: u64, reply: &Value) -> Result<()> {
        let failure = reply["result"]["errorText"].as_str().or(reply["error"]["message"].as_str());
        if let Some(failure) = failure.filter(|_| self.navigation == Some(id)) {
            bail!(
                "cannot open {} ({failure}); check the address, and that its server is running",
                public_address(self.url)
            );
        }
        if self.asked.remove(&id).is_some() {
            let status = &reply["result"]["result"]["value"];
            self.is_copying |= status["isCopying"] == true;
            if status["hasNews"] == true {
                self.last_news = Some(Instant::now());
            }
            if status["isWaiting"] == true || status["isCopying"] == true {
                self.last_activity = Instant::now();
            }
        }
        Ok(())
    }

    fn attach(&mut self, params: &Value) {
        let session = params["sessionId"].as_str().unwrap_or_default();
        let kind = params["targetInfo"]["type"].as_str().unwrap_or_default();
        let mut send = |method: &str, params: Value| self.devtools.send(Some(session), method, params);
        let is_worker =
            kind.ends_with("worker") && !params["targetInfo"]["url"].as_str().unwrap_or_default().starts_with("chrome");
        let is_document = ["page", "iframe"].contains(&kind);
        if is_worker || is_document {
            send("Runtime.enable", json!({}));
            send("Runtime.addBinding", json!({"name": BINDING}));
            send("Network.enable", json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0}));
            send("Target.setAutoAttach", auto_attach());
            self.targets.insert(session.into());
        }
        if is_worker {
            send("Runtime.evaluate", json!({"expression": self.hook}));
        } else if is_document {
            send("Page.enable", json!({}));
            send("Page.addScriptToEvaluateOnNewDocument", json!({"source": self.hook, "runImmediately": true}));
        }
        send("Runtime.runIfWaitingForDebugger", json!({}));
        if kind == "page" {
            self.pages.insert(session.into());
            self.navigation.get_or_insert_with(|| send("Page.navigate", json!({"url": self.url})));
        }
    }

    fn detach(&mut self, session: &str) {
        self.targets.remove(session);
        self.asked.retain(|_, asked| asked != session);
        if self.pages.remove(session) && self.pages.is_empty() {
            self.ending.get_or_insert(Ending::Finished);
        }
    }

    fn append(&mut self, session: &str, params: &Value) -> Result<()> {
        let payload = params["payload"].as_str().unwrap_or_default();
        let Ok(bytes) = base64::engine::general_purpose::STANDARD.decode(payload) else { return Ok(()) };
        let count = self.streams.len();
        let stream = match self.streams.entry((session.into(), params["executionContextId"].as_u64().unwrap_or(0))) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.session.new_stream(count)?),
        };
        stream.write_all(&bytes).context("cannot keep what the page emits")?;
        self.last_activity = Instant::now();
        self.last_emission = Instant::now();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_loses_what_may_be_secret() {
        let urls = ["https://ann:pw@a.test:81/x/?key=1#y", "http://a.test/@b#c", "file:///home/ann/i.html?k"];
        assert_eq!(urls.map(super::public_address), ["a.test:81/x", "a.test/@b", "i.html"]);
        assert_eq!(super::public_address(r"FILE:///C:\Users\Ann\i.html"), "i.html");
    }
}
