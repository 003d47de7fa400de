//! Copies between host and GPU as a benchmark, by each route and in each direction. `x` is their size in bytes.

use super::baseline;
use crate::gpu::{Gpu, Result, Timing};
use crate::hardware::MIB;
use crate::memory::{DeviceBuffer, PinnedBuffer, Route, copy};
use crate::probe::Quantity;
use crate::probe::harness::benchmark::Benchmark;
use crate::probe::harness::data::is_noise;
use crate::probe::harness::queue::Queue;

pub(crate) const SEED: u32 = 5;

#[derive(Clone, Copy)]
pub(crate) enum HostKind {
    Pageable,
    Pinned,
    /// Pageable, through plain wgpu calls.
    Wgpu,
}

/// The host's end of a copy.
enum Host {
    Pageable(Vec<u32>),
    Pinned(PinnedBuffer<u32>),
    /// A download makes a new `Vec` each time.
    Wgpu {
        source: Vec<u32>,
        downloaded: Vec<u32>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    HostToDevice,
    DeviceToHost,
}

/// Both ends hold the same random words, except for a target that has been wiped.
pub(crate) struct Link<'a> {
    device: &'a mut DeviceBuffer<u32>,
    host: Host,
    pub(crate) direction: Direction,
    len: usize,
    /// The route of the last copy that gpumem made.
    pub(crate) route: Option<Route>,
}

/// Device memory for a [`Link`].
pub(crate) fn device_end(queue: &mut Queue, bytes: u64) -> Result<DeviceBuffer<u32>> {
    let mut device = queue.gpu().alloc(bytes as usize / 4)?;
    queue.generate(device.slice_mut(..)?, SEED, 0, u32::MAX)?;
    Ok(device)
}

impl<'a> Link<'a> {
    pub(crate) fn new(gpu: &Gpu, device: &'a mut DeviceBuffer<u32>, kind: HostKind) -> Result<Self> {
        let host = match kind {
            HostKind::Pageable => Host::Pageable(device.to_vec()?),
            HostKind::Pinned => {
                let mut pinned = gpu.pinned(device.len())?;
                copy(&*device, &mut pinned)?;
                Host::Pinned(pinned)
            }
            HostKind::Wgpu => Host::Wgpu { source: device.to_vec()?, downloaded: Vec::new() },
        };
        Ok(Self { device, host, direction: Direction::HostToDevice, len: 0, route: None })
    }

    pub(crate) fn bytes(&self) -> u64 {
        4 * self.device.len() as u64
    }

    pub(crate) fn id(&self) -> String {
        let host = match self.host {
            Host::Pageable(_) => "pageable",
            Host::Pinned(_) => "pinned",
            Host::Wgpu { .. } => "wgpu",
        };
        format!("transfer.{host}.{}", if self.direction == Direction::HostToDevice { "h2d" } else { "d2h" })
    }

    fn upload(&mut self, gpu: &Gpu) -> Result<()> {
        let len = self.len;
        self.route = Some(match &self.host {
            Host::Pageable(words) => self.device.write(0, &words[..len])?,
            Host::Pinned(words) => self.device.write(0, words.slice(..len)?)?,
            Host::Wgpu { source, .. } => {
                return baseline::upload(gpu, self.device.as_wgpu()?, bytemuck::cast_slice(&source[..len]));
            }
        });
        self.device.wait()
    }

    fn download(&mut self, gpu: &Gpu) -> Result<()> {
        let len = self.len;
        match &mut self.host {
            Host::Pageable(words) => self.route = Some(self.device.read(0, &mut words[..len])?),
            Host::Pinned(words) => {
                self.route = Some(self.device.read(0, words.slice_mut(..len)?)?);
                words.host()?;
            }
            Host::Wgpu { downloaded, .. } => {
                *downloaded = baseline::download(gpu, self.device.as_wgpu()?, 4 * len as u64)?
            }
        }
        Ok(())
    }
}

impl Benchmark for Link<'_> {
    fn x_unit(&self) -> &'static str {
        "bytes"
    }

    fn quantity(&self, bytes: u64) -> Quantity {
        Quantity::Bytes(bytes)
    }

    fn select(&mut self, _: &mut Queue, bytes: u64) -> Result<()> {
        self.len = bytes as usize / 4;
        Ok(())
    }

    /// Each copy is waited for.
    fn run(&mut self, queue: &mut Queue, copies: u32) -> Result<()> {
        let gpu = queue.gpu().clone();
        let mut once = || match self.direction {
            Direction::HostToDevice => self.upload(&gpu),
            Direction::DeviceToHost => self.download(&gpu),
        };
        queue.time_on_host(|| Timing::wall(|| (0..copies).try_for_each(|_| once())))
    }

    fn wipe(&mut self, _: &mut Queue) -> Result<()> {
        let len = self.len;
        match (self.direction, &mut self.host) {
            (Direction::HostToDevice, _) => self.device.slice_mut(..len)?.fill(0)?,
            (_, Host::Pageable(words)) => words[..len].fill(0),
            (_, Host::Pinned(words)) => words.host_mut()?[..len].fill(0),
            (_, Host::Wgpu { downloaded, .. }) => *downloaded = Vec::new(),
        }
        Ok(())
    }

    fn check(&mut self, queue: &mut Queue) -> Result<()> {
        let len = self.len;
        let arrived = match (self.direction, &self.host) {
            (Direction::HostToDevice, _) => {
                let expected = queue.checksum_of_noise(SEED, 0, len as u32);
                return queue.expect(self.device.slice(..len)?, &expected);
            }
            (_, Host::Pageable(words)) => &words[..len],
            (_, Host::Pinned(words)) => &words.host()?[..len],
            (_, Host::Wgpu { downloaded, .. }) => &downloaded[..],
        };
        queue.confirm(arrived.len() == len && is_noise(arrived, SEED));
        Ok(())
    }

    fn max_units(&self, bytes: u64) -> u32 {
        /// No link moves this in less than the shortest run.
        const LONG_COPY_BYTES: u64 = 64 * MIB;
        (LONG_COPY_BYTES / bytes).clamp(1, 1024) as u32
    }

    fn is_whole_job(&self) -> bool {
        true
    }
}
