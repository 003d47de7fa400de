//! Copies between host and GPU as a workload, by each route and in each direction.

use super::baseline;
use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::MIB;
use crate::memory::{DeviceBuffer, PinnedBuffer, Route, copy};
use crate::probe::harness::data::{self, noise};
use crate::probe::harness::sweep::Family;
use crate::probe::{Quantity, Workload};

/// The host's end of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Host {
    Pageable,
    Pinned,
    /// Pageable, through plain wgpu calls.
    Wgpu,
}

const SEED: u64 = 5;

/// Every buffer holds the same random data, except for the wiped target of the copy that is selected.
pub(crate) struct Link {
    gpu: Gpu,
    device: DeviceBuffer<u64>,
    pageable: Vec<u64>,
    pub(crate) pinned: PinnedBuffer<u64>,
    fresh: Vec<u8>,
    pub(crate) host: Host,
    pub(crate) upwards: bool,
    len: usize,
    /// The route of the last copy that gpumem made.
    pub(crate) route: Option<Route>,
}

impl Link {
    pub(crate) fn new(gpu: &Gpu, bytes: u64) -> Result<Self> {
        let len = bytes as usize / 8;
        let mut pinned = gpu.pinned(len)?;
        data::generate(pinned.host_mut()?, 0, |index| noise(SEED, index));
        let (mut device, pageable) = (gpu.alloc(len)?, pinned.to_vec()?);
        copy(&pinned, &mut device)?;
        Ok(Self {
            gpu: gpu.clone(),
            device,
            pageable,
            pinned,
            fresh: Vec::new(),
            host: Host::Pageable,
            upwards: true,
            len,
            route: None,
        })
    }

    pub(crate) fn id(&self) -> String {
        let host = match self.host {
            Host::Pageable => "pageable",
            Host::Pinned => "pinned",
            Host::Wgpu => "wgpu",
        };
        format!("transfer.{host}.{}", if self.upwards { "h2d" } else { "d2h" })
    }

    fn once(&mut self) -> Result<()> {
        let (gpu, len) = (&self.gpu, self.len);
        self.route = match (self.host, self.upwards) {
            (Host::Pageable, true) => Some(self.device.write(0, &self.pageable[..len])?),
            (Host::Pageable, false) => Some(self.device.read(0, &mut self.pageable[..len])?),
            (Host::Pinned, true) => Some(self.device.write(0, self.pinned.slice(..len)?)?),
            (Host::Pinned, false) => {
                let route = self.device.read(0, self.pinned.slice_mut(..len)?)?;
                self.pinned.host().map(|_| Some(route))?
            }
            (Host::Wgpu, true) => {
                return baseline::upload(gpu, self.device.as_wgpu()?, bytemuck::cast_slice(&self.pageable[..len]));
            }
            (Host::Wgpu, false) => {
                return baseline::download(gpu, self.device.as_wgpu()?, len as u64 * 8).map(|fresh| self.fresh = fresh);
            }
        };
        if self.upwards { self.device.wait() } else { Ok(()) }
    }
}

impl Family for Link {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, bytes: u64) -> Quantity {
        Quantity::Bytes(bytes)
    }

    fn workload(&mut self) -> &mut dyn Workload {
        self
    }

    fn select(&mut self, bytes: u64) -> Result<()> {
        let len = bytes as usize / 8;
        (self.len, self.fresh) = (len, Vec::new());
        match (self.host, self.upwards) {
            (_, true) => self.device.slice_mut(..len)?.fill(0)?,
            (Host::Pageable, false) => self.pageable[..len].fill(0),
            (Host::Pinned, false) => self.pinned.slice_mut(..len)?.fill(0)?,
            (Host::Wgpu, false) => {}
        }
        self.gpu.synchronize()
    }
}

impl Workload for Link {
    /// Each copy is waited for, and nothing is subtracted: a program pays the fixed costs of a copy too.
    fn run(&mut self, copies: u32) -> Result<Timing> {
        Timing::wall(|| (0..copies).try_for_each(|_| self.once()))
    }

    fn is_always_cold(&self) -> bool {
        self.host == Host::Wgpu && self.len as u64 * 8 >= 64 * MIB
    }

    fn is_correct(&mut self) -> Result<bool> {
        let value = |index| noise(SEED, index);
        Ok(match (self.host, self.upwards) {
            (_, true) => data::holds(&self.device, 0..self.len, value)?,
            (Host::Pageable, false) => data::matches(&self.pageable[..self.len], 0, value),
            (Host::Pinned, false) => data::matches(&self.pinned.host()?[..self.len], 0, value),
            (Host::Wgpu, false) => self.fresh == bytemuck::cast_slice::<u64, u8>(&self.pageable[..self.len]),
        })
    }
}
