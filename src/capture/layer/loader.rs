//! The layer's side of the loader's interface (`vk_layer.h`): joining the chains of instances and devices.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

use ash::vk::{self, Handle};
use parking_lot::RwLock;

use crate::device::{Device, dispatch_key, erased};
use crate::{commands, objects, submit};

const INTERFACE_VERSION: u32 = 2;
/// `VK_LAYER_LINK_INFO`.
const LINK_INFO: i32 = 0;
const SET_NAME: &[u8] = b"vkSetDebugUtilsObjectNameEXT";

#[repr(C)]
pub(crate) struct Negotiation {
    kind: i32,
    next: *mut c_void,
    version: u32,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    get_device_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    get_physical_device_proc_addr: vk::PFN_vkVoidFunction,
}

/// `VkLayerInstanceCreateInfo` or `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct ChainInfo {
    kind: vk::StructureType,
    next: *mut ChainInfo,
    function: i32,
    link: *mut Link,
}

/// `VkLayerDeviceLink`. An instance's link starts in the same way, and its last field is never read.
#[repr(C)]
#[derive(Clone, Copy)]
struct Link {
    next: *mut Link,
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[derive(Clone, Copy)]
struct Instance {
    handle: vk::Instance,
    get_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    is_wgpu: bool,
}

/// What the layer needs of every device, recorded or not.
#[derive(Clone, Copy)]
struct NextFunctions {
    get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    set_name: vk::PFN_vkSetDebugUtilsObjectNameEXT,
}

/// Both by dispatch key.
static INSTANCES: RwLock<BTreeMap<usize, Instance>> = RwLock::new(BTreeMap::new());
static NEXT_FUNCTIONS: RwLock<BTreeMap<usize, NextFunctions>> = RwLock::new(BTreeMap::new());

/// A hook as the loader takes it, once it is seen to have the type that Vulkan gives the command.
macro_rules! hook {
    ($function:path, $type:ident) => {{
        let typed: vk::$type = $function;
        #[allow(unused_unsafe, reason = "some callers are in a block of their own")]
        // SAFETY: Vulkan passes every function as this type, and casts it back.
        let erased = unsafe { std::mem::transmute::<vk::$type, unsafe extern "system" fn()>(typed) };
        Some(erased)
    }};
}
pub(crate) use hook;

/// Takes the next layer's link from the chain that starts at `chain`, and leaves the one after for it.
unsafe fn take_link(chain: *const c_void, kind: vk::StructureType) -> Option<Link> {
    let mut info = chain.cast::<ChainInfo>().cast_mut();
    // SAFETY: every structure of a chain starts with its kind and the next, and the loader lets layers advance its own.
    unsafe {
        while !info.is_null() && ((*info).kind != kind || (*info).function != LINK_INFO) {
            info = (*info).next;
        }
        let link = *info.as_ref()?.link.as_ref()?;
        (*info).link = link.next;
        Some(link)
    }
}

#[unsafe(export_name = "vkNegotiateLoaderLayerInterfaceVersion")]
pub(crate) extern "system" fn negotiate(negotiation: &mut std::mem::MaybeUninit<Negotiation>) -> vk::Result {
    let negotiation = negotiation.as_mut_ptr();
    // SAFETY: the loader passes room for all fields. Those that are written may be null, and are not read.
    unsafe {
        (&raw mut (*negotiation).version).write(INTERFACE_VERSION);
        (&raw mut (*negotiation).get_instance_proc_addr).write(get_instance_proc_addr);
        (&raw mut (*negotiation).get_device_proc_addr).write(get_device_proc_addr);
        (&raw mut (*negotiation).get_physical_device_proc_addr).write(None);
    }
    vk::Result::SUCCESS
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a name, and a valid instance for any but the first of these.
    unsafe {
        match CStr::from_ptr(name).to_bytes() {
            b"vkCreateInstance" => hook!(create_instance, PFN_vkCreateInstance),
            b"vkGetInstanceProcAddr" => hook!(get_instance_proc_addr, PFN_vkGetInstanceProcAddr),
            b"vkCreateDevice" => hook!(create_device, PFN_vkCreateDevice),
            b"vkGetDeviceProcAddr" => hook!(get_device_proc_addr, PFN_vkGetDeviceProcAddr),
            _ if instance.is_null() => None,
            known => {
                let lookup = INSTANCES.read().get(&dispatch_key(instance))?.get_proc_addr;
                let next = lookup(instance, name)?;
                // It is a device's command, but of an instance's extension, and so the loader asks for it here.
                if known == SET_NAME { hook!(set_name, PFN_vkSetDebugUtilsObjectNameEXT) } else { Some(next) }
            }
        }
    }
}

unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader passes a valid device and a name.
    let (next, name, is_recorded) = unsafe {
        let lookup = NEXT_FUNCTIONS.read().get(&dispatch_key(device))?.get_proc_addr;
        (lookup(device, name)?, CStr::from_ptr(name).to_bytes(), Device::is_recorded(device))
    };
    match name {
        b"vkGetDeviceProcAddr" => hook!(get_device_proc_addr, PFN_vkGetDeviceProcAddr),
        SET_NAME => hook!(set_name, PFN_vkSetDebugUtilsObjectNameEXT),
        _ if !is_recorded => None,
        b"vkDestroyDevice" => hook!(destroy_device, PFN_vkDestroyDevice),
        _ => objects::hook_for(name).or_else(|| commands::hook_for(name)).or_else(|| submit::hook_for(name)),
    }
    .or(Some(next))
}

unsafe extern "system" fn create_instance(
    info: *const vk::InstanceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    instance: *mut vk::Instance,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let Some(link) = take_link((*info).p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO) else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let get_proc_addr = link.get_instance_proc_addr;
        let next = ash::EntryFnV1_0::load(|name| erased(get_proc_addr(vk::Instance::null(), name.as_ptr())));
        let result = (next.create_instance)(info, allocator, instance);
        if result == vk::Result::SUCCESS {
            let engine = (*info).p_application_info.as_ref().and_then(|about| about.engine_name_as_c_str());
            let is_wgpu = engine == Some(c"wgpu-hal");
            INSTANCES.write().insert(dispatch_key(*instance), Instance { handle: *instance, get_proc_addr, is_wgpu });
        }
        result
    }
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    device: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let link = take_link((*info).p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO);
        let Some(Link { get_instance_proc_addr, get_device_proc_addr: Some(lookup), .. }) = link else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let Some(instance) = INSTANCES.read().get(&dispatch_key(physical)).copied() else {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        };
        let find = |name: &CStr| erased(get_instance_proc_addr(instance.handle, name.as_ptr()));
        let next = ash::InstanceFnV1_0::load(find);
        let result = (next.create_device)(physical, info, allocator, device);
        if result == vk::Result::SUCCESS {
            let debug_utils = ash::ext::debug_utils::DeviceFn::load(find);
            let functions =
                NextFunctions { get_proc_addr: lookup, set_name: debug_utils.set_debug_utils_object_name_ext };
            NEXT_FUNCTIONS.write().insert(dispatch_key(*device), functions);
            Device::start_recording(&next, physical, *device, lookup, instance.is_wgpu);
        }
        result
    }
}

unsafe extern "system" fn destroy_device(handle: vk::Device, allocator: *const vk::AllocationCallbacks<'_>) {
    if handle.is_null() {
        return;
    }
    // SAFETY: the arguments are those of a valid call, so the device is idle.
    unsafe {
        let device = Device::stop_recording(handle);
        // Frees the copies that were never submitted.
        device.state.lock().recordings.clear();
        (device.next.fp_v1_0().destroy_device)(handle, allocator);
    }
}

unsafe extern "system" fn set_name(handle: vk::Device, info: *const vk::DebugUtilsObjectNameInfoEXT<'_>) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        if Device::is_recorded(handle) {
            let label = (*info).object_name_as_c_str().unwrap_or_default().to_string_lossy().into();
            Device::of(handle).state.lock().note_label((*info).object_type, (*info).object_handle, label);
        }
        let next = NEXT_FUNCTIONS.read().get(&dispatch_key(handle)).copied();
        next.map_or(vk::Result::SUCCESS, |next| (next.set_name)(handle, info))
    }
}
