//! A device that is being recorded, and what is known of its objects.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Weak};

use ash::vk::{self, Handle};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::binding::{SamplerState, Slot};
use crate::commands::Recording;
use crate::event::Event;
use crate::reflect::Reflection;
use crate::select::{FOLDER, SELECTOR, Selector};
use crate::staging::Staging;

/// By dispatch key.
static DEVICES: RwLock<BTreeMap<usize, Arc<Device>>> = RwLock::new(BTreeMap::new());

pub(crate) struct Device {
    /// The functions of the next layer, or of the driver.
    pub(crate) next: Arc<ash::Device>,
    lookup: vk::PFN_vkGetDeviceProcAddr,
    pub(crate) memory: vk::PhysicalDeviceMemoryProperties,
    pub(crate) is_wgpu: bool,
    pub(crate) state: Mutex<State>,
    selector: &'static Mutex<Selector>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) buffers: HashMap<vk::Buffer, Arc<Buffer>>,
    pub(crate) images: HashMap<vk::Image, Arc<Image>>,
    pub(crate) views: HashMap<vk::ImageView, ImageView>,
    pub(crate) samplers: HashMap<vk::Sampler, Arc<SamplerState>>,
    pub(crate) modules: HashMap<vk::ShaderModule, Module>,
    pub(crate) pipelines: HashMap<vk::Pipeline, Pipeline>,
    pub(crate) pipelines_made: u32,
    /// By binding.
    pub(crate) sets: HashMap<vk::DescriptorSet, BTreeMap<u32, Descriptor>>,
    pub(crate) recordings: HashMap<vk::CommandBuffer, Recording>,
    pub(crate) shared_staging: Vec<Weak<Staging>>,
}

/// A buffer or an image, as events name it.
pub(crate) struct Resource {
    pub(crate) id: u64,
    /// Whether a kernel could write it.
    pub(crate) is_storage: bool,
    /// Those that have been emitted: a kernel with its slot, or `None` for any other reader.
    pub(crate) readers: Mutex<HashSet<Option<(u64, Slot)>>>,
}

pub(crate) struct Buffer {
    pub(crate) resource: Resource,
    pub(crate) handle: vk::Buffer,
    pub(crate) bytes: u64,
}

pub(crate) struct Image {
    pub(crate) resource: Resource,
    pub(crate) handle: vk::Image,
    pub(crate) format: vk::Format,
    pub(crate) extent: vk::Extent3D,
    pub(crate) levels: u32,
    pub(crate) layers: u32,
    pub(crate) is_copyable: bool,
}

#[derive(Clone)]
pub(crate) struct ImageView {
    pub(crate) image: Arc<Image>,
    pub(crate) format: vk::Format,
    /// With no `REMAINING` counts.
    pub(crate) range: vk::ImageSubresourceRange,
}

#[derive(Clone)]
pub(crate) enum Descriptor {
    Buffer {
        buffer: Arc<Buffer>,
        offset_bytes: u64,
        bytes: u64,
        is_storage: bool,
        is_dynamic: bool,
    },
    Image {
        view: ImageView,
        layout: vk::ImageLayout,
        is_storage: bool,
    },
    Sampler(Arc<SamplerState>),
    /// Of a kind that WGSL lacks, or that gpumem cannot bind.
    Other,
}

#[derive(Clone)]
pub(crate) struct Module {
    pub(crate) spirv: Arc<[u32]>,
    pub(crate) label: String,
}

pub(crate) struct Pipeline {
    pub(crate) module: Module,
    pub(crate) entry: String,
    pub(crate) label: String,
    pub(crate) reflection: Reflection,
    pub(crate) is_specialised: bool,
    /// Once it has been dispatched, by when it has its label.
    pub(crate) kernel: Option<u64>,
}

/// What a dispatchable handle shares with the instance or the device that it comes from.
///
/// # Safety
///
/// `handle` must be a live instance, physical device, device, queue or command buffer.
pub(crate) unsafe fn dispatch_key(handle: impl Handle) -> usize {
    // SAFETY: such a handle points to the loader's table of functions.
    unsafe { *(handle.as_raw() as *const usize) }
}

/// # Safety
///
/// As for `from_raw_parts`, but that `items` may be null if there are none.
pub(crate) unsafe fn items<'a, T>(items: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller's.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(items, count as usize) } }
}

/// A function as ash loads it.
pub(crate) fn erased(function: vk::PFN_vkVoidFunction) -> *const std::ffi::c_void {
    function.map_or(std::ptr::null(), |function| function as *const _)
}

impl Descriptor {
    pub(crate) fn resource(&self) -> Option<&Resource> {
        match self {
            Self::Buffer { buffer, .. } => Some(&buffer.resource),
            Self::Image { view, .. } => Some(&view.image.resource),
            Self::Sampler(_) | Self::Other => None,
        }
    }
}

impl Device {
    /// Unless this is no capture, or JavaScript's hook is recording the device already.
    pub(crate) unsafe fn start_recording(
        instance: &ash::InstanceFnV1_0,
        physical: vk::PhysicalDevice,
        handle: vk::Device,
        lookup: vk::PFN_vkGetDeviceProcAddr,
        is_wgpu: bool,
    ) {
        let is_hooked =
            FOLDER.as_ref().is_some_and(|folder| folder.join(format!("{}.hooked", std::process::id())).exists());
        let Some(selector) = (!is_hooked).then(|| SELECTOR.as_ref()).flatten() else { return };
        let mut properties = vk::PhysicalDeviceProperties::default();
        let mut memory = vk::PhysicalDeviceMemoryProperties::default();
        // SAFETY: `handle` has just been made of `physical`, and `lookup` is its own.
        unsafe {
            (instance.get_physical_device_properties)(physical, &mut properties);
            (instance.get_physical_device_memory_properties)(physical, &mut memory);
            let next = ash::Device::load_with(|name| erased(lookup(handle, name.as_ptr())), handle).into();
            let device = Self { next, lookup, memory, is_wgpu, state: Mutex::default(), selector };
            DEVICES.write().insert(dispatch_key(handle), device.into());
        }
        let adapter = properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into();
        let process = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into()));
        selector.lock().stream.emit(&Event::Device { adapter, process }, &[]);
    }

    pub(crate) unsafe fn stop_recording(handle: vk::Device) -> Arc<Self> {
        // SAFETY: the caller passes a live device.
        DEVICES.write().remove(&unsafe { dispatch_key(handle) }).expect("only recorded devices have hooks")
    }

    pub(crate) unsafe fn is_recorded(handle: vk::Device) -> bool {
        // SAFETY: the caller passes a live device.
        DEVICES.read().contains_key(&unsafe { dispatch_key(handle) })
    }

    /// From a device, a queue or a command buffer.
    pub(crate) unsafe fn of(handle: impl Handle) -> Arc<Self> {
        // SAFETY: the caller passes a live one.
        DEVICES.read().get(&unsafe { dispatch_key(handle) }).expect("only recorded devices have hooks").clone()
    }

    /// The next layer's function of the first of `names` that it has, for those that are not in Vulkan 1.0.
    pub(crate) unsafe fn next_function<F>(&self, names: &[&std::ffi::CStr]) -> F {
        // SAFETY: the device is live, and the caller gives the function's own type.
        unsafe {
            let function = names.iter().find_map(|name| (self.lookup)(self.next.handle(), name.as_ptr()));
            std::mem::transmute_copy(&function.expect("only what the next layer has is hooked"))
        }
    }

    pub(crate) fn selector(&self) -> MutexGuard<'_, Selector> {
        self.selector.lock()
    }

    pub(crate) fn new_resource(&self, is_storage: bool) -> Resource {
        Resource { id: self.selector().stream.new_id(), is_storage, readers: Mutex::default() }
    }

    /// `reader` is a kernel with its slot, or `None` for a copy, a draw or the host.
    pub(crate) fn note_use(&self, resource: &Resource, reader: Option<(u64, Slot)>) {
        if resource.is_storage && resource.readers.lock().insert(reader) {
            let resource = resource.id;
            let event = reader.map_or(Event::Read { resource }, |(kernel, slot)| Event::Use { kernel, slot, resource });
            self.selector().stream.emit(&event, &[]);
        }
    }
}
