//! Telling kernels and kinds of dispatch apart, and choosing whose data is kept. `hook/select.js` is its twin.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use crate::binding::Omission;
use crate::event::{Event, FOLDER_VARIABLE, SETTINGS_FILE, Selection};
use crate::stream::Stream;

pub(crate) static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(FOLDER_VARIABLE).map(Into::into));

/// One for all devices. `None` outside a capture. It is locked last.
pub(crate) static SELECTOR: LazyLock<Option<Mutex<Selector>>> = LazyLock::new(|| {
    let folder = FOLDER.as_ref()?;
    Some(Mutex::new(Selector {
        selection: serde_json::from_slice(&std::fs::read(folder.join(SETTINGS_FILE)).ok()?).ok()?,
        stream: Stream::create(folder).ok()?,
        kernel_ids: HashMap::new(),
        kernels: HashMap::new(),
        kinds: HashMap::new(),
        wanted_dispatches: 0,
        spent_bytes: 0,
        submitted: 0,
    }))
});

pub(crate) struct Selector {
    selection: Selection,
    pub(crate) stream: Stream,
    /// By SPIR-V and entry point.
    kernel_ids: HashMap<(Arc<[u32]>, String), u64>,
    kernels: HashMap<u64, Kernel>,
    kinds: HashMap<u64, Kind>,
    wanted_dispatches: u64,
    spent_bytes: u64,
    submitted: u64,
}

struct Kernel {
    is_wanted: bool,
    /// By grid and the sizes of bindings.
    kinds: HashMap<Vec<u64>, u64>,
    kinds_tried: u32,
}

#[derive(Default)]
struct Kind {
    kernel: u64,
    is_indirect: bool,
    /// Those that passed the filters.
    calls: u64,
    is_kept: bool,
    tries: u32,
    last_try: u64,
    omission: Option<Omission>,
}

impl Selector {
    pub(crate) fn kernel_of(&mut self, spirv: &Arc<[u32]>, entry: &str, label: &str, module_label: &str) -> u64 {
        let id = *self.kernel_ids.entry((spirv.clone(), entry.into())).or_insert_with(|| {
            let id = self.stream.new_id();
            self.kernels.insert(id, Kernel { is_wanted: false, kinds: HashMap::new(), kinds_tried: 0 });
            let event = Event::Kernel {
                id,
                label: label.into(),
                module_label: module_label.into(),
                is_spirv: true,
                entry: Some(entry.into()),
                overrides: BTreeMap::new(),
            };
            self.stream.emit(&event, bytemuck::cast_slice(spirv));
            id
        });
        // Pipelines with different labels may be one kernel.
        let is_wanted =
            [label, module_label, entry].iter().any(|name| name.to_lowercase().contains(&self.selection.name));
        self.kernel(id).is_wanted |= is_wanted;
        id
    }

    fn kernel(&mut self, id: u64) -> &mut Kernel {
        self.kernels.get_mut(&id).expect("ids come from `kernel_of`")
    }

    fn kind(&mut self, id: u64) -> &mut Kind {
        self.kinds.get_mut(&id).expect("ids come from `kind_of`")
    }

    pub(crate) fn kind_of(&mut self, kernel: u64, key: Vec<u64>, is_indirect: bool) -> u64 {
        if let Some(id) = self.kernel(kernel).kinds.get(&key) {
            return *id;
        }
        let id = self.stream.new_id();
        self.kernel(kernel).kinds.insert(key, id);
        self.kinds.insert(id, Kind { kernel, is_indirect, ..Kind::default() });
        self.stream.emit(&Event::Kind { id, kernel }, &[]);
        id
    }

    pub(crate) fn omit(&mut self, kind: u64, why: Omission) {
        if self.kind(kind).omission.replace(why) != Some(why) {
            self.stream.emit(&Event::Omitted { kind, why }, &[]);
        }
    }

    /// Whether to copy the data of a dispatch that is part of `recording`.
    pub(crate) fn wants(&mut self, kind: u64, recording: u64) -> bool {
        let Selection { all, skip, count, most_kinds, most_tries, .. } = self.selection;
        let Kind { kernel, is_indirect, calls, is_kept, tries, last_try, omission } = *self.kind(kind);
        let is_wanted = self.kernel(kernel).is_wanted;
        let number = self.wanted_dispatches;
        self.wanted_dispatches += u64::from(is_wanted);
        if !is_wanted || number < skip || count.is_some_and(|count| number - skip >= count) {
            self.omit(kind, omission.unwrap_or(Omission::Filter));
            return false;
        }
        if all {
            return true;
        }
        self.kind(kind).calls += 1;
        if is_indirect
            && tries > 0
            && (calls + 1).is_power_of_two()
            && self.spent_bytes < self.selection.indirect_budget_bytes
        {
            return true;
        }
        if is_kept || last_try == recording || tries >= most_tries {
            return false;
        }
        if tries == 0 && self.kernel(kernel).kinds_tried >= most_kinds {
            self.omit(kind, Omission::ManyKinds);
            return false;
        }
        self.kernel(kernel).kinds_tried += u32::from(tries == 0);
        self.kind(kind).tries += 1;
        self.kind(kind).last_try = recording;
        true
    }

    /// Takes `bytes` from the budget, if they are there.
    pub(crate) fn affords(&mut self, bytes: u64) -> bool {
        let is_there = bytes <= self.selection.dispatch_bytes.min(self.selection.budget_bytes - self.spent_bytes);
        self.spent_bytes += if is_there { bytes } else { 0 };
        is_there
    }

    /// Whether a copy that has been submitted is still needed.
    pub(crate) fn confirms(&mut self, kind: u64, bytes: u64) -> bool {
        let is_needed = self.selection.all || self.kind(kind).is_indirect || !self.kind(kind).is_kept;
        self.spent_bytes -= if is_needed { 0 } else { bytes };
        self.kind(kind).is_kept = true;
        is_needed
    }

    /// Gives how many dispatches were submitted before these.
    pub(crate) fn count(&mut self, kinds: &[u64]) -> u64 {
        self.stream.emit(&Event::Submit { kinds: kinds.into() }, &[]);
        self.submitted += kinds.len() as u64;
        self.submitted - kinds.len() as u64
    }
}
