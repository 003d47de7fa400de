//! Finding and choosing adapters.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result};
use crate::hardware::Vendor;

/// How an adapter is attached to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum AdapterKind {
    /// A card with its own memory, across a bus.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A GPU that a hypervisor presents.
    Virtual,
    /// The driver does not say.
    Unknown,
    /// A driver that runs on the CPU, such as lavapipe.
    Software,
}

/// What a driver says about an adapter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "report", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AdapterInfo {
    /// The product's name.
    pub name: String,
    /// Its maker.
    pub vendor: Vendor,
    /// Card, integrated or software.
    pub kind: AdapterKind,
    /// `vulkan`, `metal`, `dx12` or `gl`.
    pub backend: String,
    /// The driver's name and version, where it gives them.
    pub driver: String,
}

impl From<wgpu::AdapterInfo> for AdapterInfo {
    fn from(info: wgpu::AdapterInfo) -> Self {
        let kind = match info.device_type {
            wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => AdapterKind::Integrated,
            wgpu::DeviceType::VirtualGpu => AdapterKind::Virtual,
            wgpu::DeviceType::Cpu => AdapterKind::Software,
            wgpu::DeviceType::Other => AdapterKind::Unknown,
        };
        Self {
            vendor: if kind == AdapterKind::Software {
                Vendor::Other
            } else {
                Vendor::identify(info.vendor, &info.name)
            },
            kind,
            backend: info.backend.to_str().into(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            name: info.name,
        }
    }
}

impl fmt::Display for AdapterInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.name, self.backend)
    }
}

/// Every adapter, best first. A position in this list is the index that selects it.
pub fn adapters() -> Vec<AdapterInfo> {
    ranked(wgpu::Backends::all()).iter().map(|adapter| adapter.get_info().into()).collect()
}

pub(super) fn ranked(backends: wgpu::Backends) -> Vec<wgpu::Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // Debug builds would otherwise load validation layers, and time those.
    descriptor.flags = wgpu::InstanceFlags::VALIDATION_INDIRECT_CALL;
    let mut descriptor = descriptor.with_env();
    descriptor.backends &= backends;
    let backends = descriptor.backends;
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    rank(&mut adapters);
    adapters
}

fn rank(adapters: &mut [wgpu::Adapter]) {
    let low_power = wgpu::PowerPreference::from_env() == Some(wgpu::PowerPreference::LowPower);
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        let backend = info.backend;
        let kind = AdapterInfo::from(info).kind;
        let preferred = low_power && kind == AdapterKind::Integrated;
        (kind == AdapterKind::Software, backend == wgpu::Backend::Gl, !preferred, kind, backend as u8)
    });
}

/// The adapter that `wanted`, or else `WGPU_ADAPTER_NAME`, selects; by default the best.
pub(super) fn choose(wanted: Option<&str>) -> Result<wgpu::Adapter> {
    let wanted = wanted.map(str::to_owned).or_else(|| std::env::var("WGPU_ADAPTER_NAME").ok());
    let mut adapters = ranked(wgpu::Backends::PRIMARY);
    // Starting GL is slow, and it cannot beat a real GPU on a primary backend.
    if wanted.is_some() || adapters.first().is_none_or(|best| best.get_info().device_type == wgpu::DeviceType::Cpu) {
        adapters.extend(ranked(wgpu::Backends::SECONDARY));
        rank(&mut adapters);
    }
    if adapters.is_empty() {
        return Err(Error::NoAdapter);
    }
    let index = wanted.map_or(Ok(0), |wanted| position(&wanted, &adapters))?;
    Ok(adapters.swap_remove(index))
}

pub(super) fn position(wanted: &str, adapters: &[wgpu::Adapter]) -> Result<usize> {
    let names: Vec<String> = adapters.iter().map(|adapter| AdapterInfo::from(adapter.get_info()).to_string()).collect();
    select(wanted, &names).ok_or_else(|| {
        let available = names.iter().enumerate().map(|(index, name)| format!("  {index}: {name}")).collect();
        Error::UnknownAdapter { wanted: wanted.into(), available }
    })
}

/// One or two digits are an index; a longer number, such as 4090, is part of a name.
fn select(wanted: &str, names: &[String]) -> Option<usize> {
    let wanted = wanted.trim().to_lowercase();
    match wanted.parse::<usize>() {
        Ok(index) if wanted.len() <= 2 => (index < names.len()).then_some(index),
        _ => {
            // Mesa's Vulkan driver is known as lavapipe, but calls its adapter llvmpipe.
            let wanted = wanted.replace("lavapipe", "llvmpipe");
            names.iter().position(|name| name.to_lowercase().contains(&wanted))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn selects_by_index_or_name() {
        let names = ["GeForce RTX 4090 on vulkan", "llvmpipe (LLVM 15) on vulkan", "llvmpipe on gl"].map(String::from);
        let select = |wanted| super::select(wanted, &names);
        assert_eq!(["1", "4090", "Lavapipe", "gl"].map(select), [Some(1), Some(0), Some(1), Some(2)]);
        assert_eq!(["15", "radeon"].map(select), [None, None]);
    }
}
