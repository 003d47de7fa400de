//! How much memory a device has, and how much of it this process may still take. wgpu tells neither.

/// Each is `None` where the backend does not tell.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Capacity {
    pub(crate) total_bytes: Option<u64>,
    pub(crate) free_bytes: Option<u64>,
}

#[cfg(not(target_vendor = "apple"))]
pub(crate) fn capacity(device: &wgpu::Device) -> Capacity {
    #[cfg(windows)]
    if let Some(capacity) = device.as_core().and_then(|device| of_dx12(device.adapter().clone())) {
        return capacity;
    }
    Capacity { total_bytes: super::vulkan::device_local_bytes(device), free_bytes: super::vulkan::free_bytes(device) }
}

/// The total, on the backends that have no heaps to list.
#[cfg(not(any(windows, target_vendor = "apple")))]
pub(crate) fn adapter_bytes(_: &wgpu::Adapter) -> Option<u64> {
    None
}

#[cfg(windows)]
pub(crate) fn adapter_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    of_dx12(adapter.as_core()?)?.total_bytes
}

/// What Windows lets this process use is also the most that an integrated GPU can be said to have.
#[cfg(windows)]
fn of_dx12(adapter: std::sync::Arc<wgpu::wgc::instance::Adapter>) -> Option<Capacity> {
    // SAFETY: read-only queries on a handle that `adapter` keeps alive.
    let (dedicated_bytes, usage) = unsafe {
        let hal = adapter.as_hal::<wgpu::hal::api::Dx12>()?;
        // The default group of segments is the adapter's local memory.
        let usage = hal.raw_adapter().query_video_memory_info(Default::default()).ok()?;
        (hal.raw_adapter().GetDesc1().ok()?.DedicatedVideoMemory as u64, usage)
    };
    (usage.Budget > 0).then_some(Capacity {
        total_bytes: Some(dedicated_bytes.max(usage.Budget)),
        free_bytes: Some(usage.Budget.saturating_sub(usage.CurrentUsage)),
    })
}

#[cfg(target_vendor = "apple")]
pub(crate) fn capacity(device: &wgpu::Device) -> Capacity {
    use objc2_metal::MTLDevice;

    // SAFETY: nothing below destroys the device's handle.
    let Some(hal) = (unsafe { device.as_hal::<wgpu::hal::api::Metal>() }) else { return Capacity::default() };
    let total_bytes = Some(hal.raw_device().recommendedMaxWorkingSetSize()).filter(|bytes| *bytes > 0);
    let used_bytes = hal.raw_device().currentAllocatedSize() as u64;
    Capacity { total_bytes, free_bytes: total_bytes.map(|bytes| bytes.saturating_sub(used_bytes)) }
}

#[cfg(target_vendor = "apple")]
pub(crate) fn adapter_bytes(adapter: &wgpu::Adapter) -> Option<u64> {
    use objc2_metal::MTLDevice;

    // SAFETY: nothing below destroys the adapter's handle.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    Some(hal.raw_device().recommendedMaxWorkingSetSize()).filter(|bytes| *bytes > 0)
}
