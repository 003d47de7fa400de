//! The adapter and device, the stream of work on it, its clock and its errors.

mod adapter;
mod affinity;
mod batch;
mod budget;
mod builtin;
mod clock;
mod compiler;
mod counters;
mod error;
mod event;
mod executor;
mod faults;
pub(crate) mod host;
pub(crate) mod native;
mod query;
mod self_test;
pub(crate) mod staging;
mod stream;
mod support;
mod tasks;
mod ticket;
mod timeline;
mod tracker;
mod tuning;
mod workers;
mod workgroup;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use adapter::{AdapterInfo, AdapterKind, adapters};
pub(crate) use batch::MAX_BATCHED_BYTES;
pub(crate) use budget::{Budget, BudgetCharge};
pub(crate) use builtin::Builtin;
pub use clock::{Clock, Timing};
pub(crate) use clock::{OrderToken, PassTimer};
pub(crate) use compiler::resources_of_each;
pub use compiler::{KernelResources, kernel_resources};
pub(crate) use counters::Counter;
pub use error::{Error, Result};
pub use event::Event;
pub(crate) use executor::Submission;
pub(crate) use faults::{DeferredCheck, EvidenceKind};
pub use query::{Heap, MemoryType, Properties, Property, Query, query};
pub(crate) use stream::release_to_host;
pub use support::{CudaFeature, Support};
pub(crate) use tasks::{TaskList, is_in_task};
pub(crate) use ticket::Ticket;
pub use timeline::{Activity, ActivityKind, Timeline, Total};
pub(crate) use tracker::{Access, AccessKind, BufferOffset, Tracker, overlap};
use tuning::Quirks;
pub use tuning::Tuning;
pub(crate) use workgroup::WorkgroupLimits;

use wgpu::Features;

/// How to open a [`Gpu`].
#[derive(Clone, Debug)]
pub struct Options {
    /// An index into [`adapters`], or part of a name. By default, the best adapter.
    pub adapter: Option<String>,
    /// Let the GPU reach host memory directly where the driver can. Turning this off gives the
    /// routes that Metal takes or, under [`Tuning::Discrete`], those of DX12.
    pub import_host_memory: bool,
    /// Time work with GPU timestamps where they exist and are sound, and not by the wall clock.
    pub timestamps: bool,
    /// On a software adapter under Linux, keep each thread that starts while it opens on one core. This steadies
    /// short timings, and suits a program that starts no threads of its own meanwhile.
    pub pin_driver_threads: bool,
    /// Takes the code paths of this kind of adapter. By default, those of the adapter's own kind.
    pub tuning: Option<Tuning>,
}

impl Default for Options {
    fn default() -> Self {
        Self { adapter: None, import_host_memory: true, timestamps: true, pin_driver_threads: false, tuning: None }
    }
}

/// A device and its one stream of work. Clones share both.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>);

struct Shared {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// wgpu's own `poll` panics on a lost device, and its loss callback belongs to the caller.
    core_device: Arc<wgpu::wgc::device::Device>,
    core_queue: Arc<wgpu::wgc::device::queue::Queue>,
    info: AdapterInfo,
    tuning: Tuning,
    limits: wgpu::Limits,
    importer: Option<native::Importer>,
    stream: stream::Stream,
    backlog: tasks::Backlog,
    builtins: builtin::Builtins,
    compiled: compiler::CompiledKernels,
    faults: faults::Faults,
    standing_checks: executor::StandingChecks,
    counters: counters::Counters,
    staging: staging::Pool,
    stopwatch: clock::Stopwatch,
    recorder: timeline::Recorder,
    quirks: Quirks,
    pinned_threads: OnceLock<Vec<i32>>,
    managed_budget: Arc<Budget>,
}

/// What compute kernels can use, requested wherever the adapter has it.
const WANTED_FEATURES: Features = Features::TIMESTAMP_QUERY
    .union(Features::MAPPABLE_PRIMARY_BUFFERS)
    .union(Features::IMMEDIATES)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER)
    .union(Features::SHADER_F16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_I16)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_MIN_MAX)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(Features::MEMORY_DECORATION_COHERENT)
    .union(Features::MEMORY_DECORATION_VOLATILE)
    .union(Features::FLOAT32_FILTERABLE)
    .union(Features::TEXTURE_ATOMIC)
    .union(Features::TEXTURE_FORMAT_16BIT_NORM)
    .union(Features::TEXTURE_ADAPTER_SPECIFIC_FORMAT_FEATURES);

impl Gpu {
    /// Opens the best adapter, with its full limits. wgpu's `WGPU_*` variables apply.
    pub fn open() -> Result<Self> {
        Self::open_with(&Options::default())
    }

    /// Opens an adapter as `options` say.
    pub fn open_with(options: &Options) -> Result<Self> {
        let earlier_threads = options.pin_driver_threads.then(affinity::threads);
        let gpu = Self::open_device(options)?;
        if let Some(earlier) = earlier_threads.filter(|_| gpu.tuning().runs_on_cpu()) {
            let new = || affinity::threads().into_iter().filter(|thread| !earlier.contains(thread)).collect();
            gpu.0.pinned_threads.get_or_init(new);
            gpu.move_driver_threads(0);
        }
        Ok(gpu)
    }

    /// Pins the threads of [`Options::pin_driver_threads`] anew, starting at another core.
    pub(crate) fn move_driver_threads(&self, first_core: u8) {
        if let Some(pinned) = self.0.pinned_threads.get() {
            // The id of a thread that has ended may be another process's by now.
            affinity::spread(affinity::threads().into_iter().filter(|id| pinned.contains(id)), first_core.into());
        }
    }

    fn open_device(options: &Options) -> Result<Self> {
        let adapter = adapter::choose(options.adapter.as_deref())?;
        let refuse = |cause: String| Error::Open { adapter: adapter.get_info().name, cause };
        if !adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS) {
            return Err(refuse("it has no compute shaders".into()));
        }
        let unwanted = if options.timestamps { Features::empty() } else { Features::TIMESTAMP_QUERY };
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("gpumem"),
            required_features: adapter.features() & (WANTED_FEATURES - unwanted),
            required_limits: adapter.limits(),
            ..Default::default()
        };
        let importing = options.import_host_memory.then(|| native::open_importing(&adapter, &descriptor));
        if let Some((device, queue, importer)) = importing.flatten() {
            return Self::assemble(device, queue, Some(importer), options.tuning);
        }
        let (device, queue) =
            pollster::block_on(adapter.request_device(&descriptor)).map_err(|error| refuse(error.to_string()))?;
        Self::assemble(device, queue, None, options.tuning)
    }

    /// Works on the caller's device, within its features and limits, and leaves its handlers alone.
    ///
    /// # Panics
    /// If `device` comes from a custom wgpu backend, which has no wgpu-core behind it.
    pub fn from_wgpu(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        Self::assemble(device, queue, None, None).expect("a native wgpu device")
    }

    fn assemble(
        device: wgpu::Device,
        queue: wgpu::Queue,
        importer: Option<native::Importer>,
        tuning: Option<Tuning>,
    ) -> Result<Self> {
        let (core_device, core_queue) = (device.as_core().zip(queue.as_core()))
            .ok_or_else(|| Error::Unsupported("gpumem needs one of wgpu's native backends".into()))?;
        let info = AdapterInfo::from(device.adapter_info());
        Ok(Self(Arc::new(Shared {
            tuning: tuning.unwrap_or(Tuning::of(info.kind)),
            quirks: Quirks::of(info.kind),
            info,
            limits: device.limits(),
            stopwatch: clock::Stopwatch::new(&device),
            device,
            queue,
            core_device,
            core_queue,
            importer,
            stream: stream::Stream::default(),
            backlog: tasks::Backlog::default(),
            builtins: builtin::Builtins::default(),
            compiled: compiler::CompiledKernels::default(),
            faults: faults::Faults::default(),
            standing_checks: executor::StandingChecks::default(),
            counters: counters::Counters::default(),
            staging: staging::Pool::default(),
            recorder: timeline::Recorder::default(),
            pinned_threads: OnceLock::new(),
            managed_budget: Arc::default(),
        })))
    }

    /// The wgpu device.
    pub fn device(&self) -> &wgpu::Device {
        &self.0.device
    }

    /// The wgpu queue. Work submitted to it is ordered with gpumem's.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.0.queue
    }

    /// The adapter's name, kind and driver.
    pub fn info(&self) -> &AdapterInfo {
        &self.0.info
    }

    /// The device's limits.
    pub fn limits(&self) -> &wgpu::Limits {
        &self.0.limits
    }

    pub(crate) fn is_gl(&self) -> bool {
        self.0.info.backend == wgpu::Backend::Gl.to_str()
    }

    /// Whether pinned and mapped buffers are host memory that this GPU reaches directly.
    pub fn imports_host_memory(&self) -> bool {
        self.0.importer.is_some()
    }

    /// Size of the device's own memory, where the backend tells.
    pub fn memory_bytes(&self) -> Option<u64> {
        native::capacity(self.device()).total_bytes
    }

    /// Makes every later wait, for a kernel or for the driver's compiler, fail with [`Error::Timeout`] after `timeout`.
    /// `None`, the default, waits for ever. GL runs a kernel within its submission, which no timeout can end.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        *self.0.stream.timeout.lock() = timeout;
    }

    /// What the driver says that this process may still allocate, where it tells.
    pub(crate) fn free_memory_bytes(&self) -> Option<u64> {
        native::capacity(self.device()).free_bytes
    }

    pub(crate) fn managed_budget(&self) -> &Arc<Budget> {
        &self.0.managed_budget
    }

    pub(crate) fn shader_capabilities(&self) -> naga::valid::Capabilities {
        wgpu_naga_bridge::features_to_naga_capabilities(self.device().features(), self.0.core_device.downlevel().flags)
    }

    fn check_alive(&self) -> Result<()> {
        self.0.core_device.check_is_valid().map_err(|_| Error::DeviceLost)
    }

    /// Runs wgpu calls and returns their error, which would otherwise reach the device's handler.
    pub(crate) fn guarded<R>(&self, calls: impl FnOnce() -> R) -> Result<R> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        self.check_alive()?;
        let [invalid, internal, memory] =
            [Validation, Internal, OutOfMemory].map(|f| self.device().push_error_scope(f));
        let value = calls();
        // Running out of memory comes first, as it makes later calls invalid.
        let errors = [memory, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
        self.check_alive()?;
        match errors.into_iter().flatten().next() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory { what: "a GPU resource".into() }),
            Some(error) => {
                let text = error.to_string();
                let causes = text.split_once("Caused by:").map_or(&*text, |(_, causes)| causes);
                Err(Error::Wgpu(causes.trim().lines().map(str::trim).collect::<Vec<_>>().join(": ")))
            }
        }
    }

    pub(crate) fn create_buffer(&self, bytes: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor =
            wgpu::BufferDescriptor { label: Some("gpumem"), size: bytes, usage, mapped_at_creation: false };
        self.guarded(|| self.device().create_buffer(&descriptor)).map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::out_of_memory(bytes, "GPU memory"),
            other => other,
        })
    }

    /// A small buffer that holds `contents` by the next submission.
    pub(crate) fn create_buffer_with(&self, contents: &[u8], usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let buffer = self.create_buffer(contents.len() as u64, usage | wgpu::BufferUsages::COPY_DST)?;
        self.guarded(|| self.queue().write_buffer(&buffer, 0, contents))?;
        Ok(buffer)
    }

    /// Pages for elements of `alignment`. Where this GPU cannot import the host's but shares its memory, they are its own.
    pub(crate) fn reachable_pages(
        &self,
        bytes: u64,
        alignment: usize,
        usage: wgpu::BufferUsages,
    ) -> Result<host::Pages> {
        let fits = bytes <= self.limits().max_buffer_size && alignment <= native::SHARED_ALIGNMENT;
        host::ensure_available(bytes)?;
        let shared = (fits && self.shares_host_memory()).then(|| self.shared_pages(bytes, usage));
        shared.flatten().map_or_else(|| host::Pages::new(bytes), Ok)
    }

    fn shared_pages(&self, bytes: u64, usage: wgpu::BufferUsages) -> Option<host::Pages> {
        let bytes = bytes.next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let shared = self.guarded(|| native::SharedMemory::new(self.device(), bytes, usage)).ok()??;
        Some(host::Pages::over(shared))
    }

    /// Whether [`Self::reachable_pages`] are this GPU's own.
    fn shares_host_memory(&self) -> bool {
        !self.imports_host_memory() && !self.tuning().has_bus() && self.has_host_atomics().unwrap_or(false)
    }

    /// `pages` as a buffer of `bytes` that this GPU reaches in place, if the driver agrees.
    pub(crate) fn import(
        &self,
        pages: &Arc<host::Pages>,
        bytes: u64,
        usage: wgpu::BufferUsages,
    ) -> Option<wgpu::Buffer> {
        if let Some(shared) = pages.shared() {
            return (shared.device == *self.device() && shared.start == pages.start()).then(|| shared.buffer.clone());
        }
        let is_aligned = pages.start().addr().get().is_multiple_of(host::IMPORT_ALIGNMENT);
        let importer = self.0.importer.as_ref().filter(|_| is_aligned && bytes <= self.limits().max_buffer_size)?;
        self.guarded(|| importer.import(self.device(), pages, bytes, usage)).ok()?
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Gpu {}

impl std::fmt::Debug for Gpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Gpu({})", self.info())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Dropping a wgpu queue waits without limit, which after a timeout may be for ever.
        if self.stream.is_stuck(&self.core_device) {
            std::mem::forget(self.queue.clone());
        }
    }
}
