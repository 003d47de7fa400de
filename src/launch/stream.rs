//! Streaming a large array through a kernel, a chunk at a time.

use std::ops::Range;

use bytemuck::Pod;

use crate::gpu::{Error, Gpu, Result};
use crate::memory::{DeviceBuffer, PinnedBuffer, Slice, SliceMut, copy};

/// One piece of a streamed array, on the GPU.
pub struct Chunk<'a, T, U> {
    /// Its elements.
    pub input: Slice<'a, T>,
    /// Where its results go. It holds an earlier chunk's at first.
    pub output: SliceMut<'a, U>,
    /// Which elements of the whole input it is.
    pub range: Range<usize>,
}

/// Separate buffers, as wgpu puts a whole-buffer barrier between uses of one.
struct Lane<T, U> {
    input: DeviceBuffer<T>,
    output: DeviceBuffer<U>,
    landing: PinnedBuffer<U>,
}

impl Gpu {
    /// Runs `input` through a kernel into `output`, `chunk_len` elements at a time. `queue` launches the
    /// work for one chunk. While the GPU does that, the host collects the previous chunk's results and
    /// stages the next, so the arrays may be far larger than the GPU's memory.
    ///
    /// `output` may be longer or shorter than `input`, as long as each chunk has a whole share of it.
    pub fn stream<T: Pod, U: Pod, R>(
        &self,
        input: &[T],
        output: &mut [U],
        chunk_len: usize,
        mut queue: impl FnMut(Chunk<'_, T, U>) -> Result<R>,
    ) -> Result<()> {
        let chunk_len = chunk_len.min(input.len());
        if chunk_len == 0 {
            return if input.is_empty() && output.is_empty() { Ok(()) } else { Err(Error::Empty) };
        }
        let scaled = chunk_len as u128 * output.len() as u128;
        if !scaled.is_multiple_of(input.len() as u128) {
            return Err(Error::Launch(format!(
                "chunks of {chunk_len} in {} inputs do not divide {} outputs evenly",
                input.len(),
                output.len()
            )));
        }
        let share = (scaled / input.len() as u128) as usize;
        let lane = || {
            Ok::<_, Error>(Lane {
                input: self.alloc(chunk_len)?,
                output: self.alloc(share)?,
                landing: self.pinned(share)?,
            })
        };
        let mut lanes: [Lane<T, U>; 2] = [lane()?, lane()?];

        let mut previous: Option<&mut [U]> = None;
        for (index, (elements, results)) in input.chunks(chunk_len).zip(output.chunks_mut(share)).enumerate() {
            let [lane, other] = &mut lanes;
            lane.input.write(0, elements)?;
            let range = index * chunk_len..index * chunk_len + elements.len();
            queue(Chunk {
                input: lane.input.slice(..elements.len())?,
                output: lane.output.slice_mut(..results.len())?,
                range,
            })?;
            copy(lane.output.slice(..results.len())?, lane.landing.slice_mut(..results.len())?)?;
            if let Some(results) = previous.replace(results) {
                other.landing.read(0, results)?;
            }
            lanes.swap(0, 1);
        }
        previous.map_or(Ok(()), |results| lanes[1].landing.read(0, results).map(drop))
    }
}
