//! This process's stream of events.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::event::{Event, STREAM_EXTENSION};

pub(crate) struct Stream {
    /// `None` once a write has failed, as nothing after that could be read.
    file: Option<File>,
    last_id: u64,
}

impl Stream {
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        let milliseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        let path = folder.join(format!("{milliseconds}-{}.{STREAM_EXTENSION}", std::process::id()));
        Ok(Self { file: Some(File::create_new(path)?), last_id: 0 })
    }

    pub(crate) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Unbuffered, so that a crash loses nothing.
    pub(crate) fn emit(&mut self, event: &Event, data: &[u8]) {
        let Some(file) = &mut self.file else { return };
        let json = serde_json::to_vec(event).unwrap_or_default();
        let head = [&(json.len() as u32).to_le_bytes()[..], &(data.len() as u64).to_le_bytes(), &json].concat();
        if let Err(error) = file.write_all(&head).and_then(|()| file.write_all(data)) {
            let _ = writeln!(io::stderr(), "gpumem: the capture stops here: {error}");
            self.file = None;
        }
    }
}
