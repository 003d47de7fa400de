//! What range analysis can tell of a dispatch before it runs.

use std::collections::HashMap;
use std::ops::Range;

use super::description::{BoundResource, Dispatch, Grid};
use super::grid::bounding_box;
use crate::gpu::Result;
use crate::memory::Slice;
use crate::shader::ranges::{AccessRange, Facts, access_ranges};
use crate::shader::{Resource, Variable};

/// A uniform up to this size is read back to bound the kernel's indices.
const LARGEST_READ_BYTES: u64 = 1024;

/// The offset and stride of a variable's runtime-sized array.
fn tail_bytes(variable: &Variable) -> Option<(u64, u64)> {
    let Resource::Buffer { layout, .. } = &variable.resource else { return None };
    layout.tail_bytes().map(|(header, stride)| (header.into(), stride.into()))
}

impl Dispatch {
    /// The lengths of its arrays and the contents of its parameters. Small uniforms are read back.
    pub(crate) fn facts(&self, groups: [u32; 3]) -> Result<Facts<'_>> {
        let mut facts = Facts { groups, ..Facts::default() };
        for (variable, resource) in self.slots() {
            let name = variable.name.as_str();
            let tail = tail_bytes(variable);
            if let Some((header_bytes, stride_bytes)) = tail {
                facts.lens.insert(name, (resource.bytes() - header_bytes) / stride_bytes);
            }
            let is_parameter = !variable.written && tail.is_none() && resource.bytes() <= LARGEST_READ_BYTES;
            let contents = match resource {
                BoundResource::Value(bytes) => bytes.to_vec(),
                BoundResource::Buffer(region) if is_parameter => {
                    self.gpu().unrecorded(|| Slice::<u8>::new(region.clone()).to_vec())?
                }
                _ => continue,
            };
            facts.contents.insert(name, contents);
        }
        Ok(facts)
    }

    /// The elements that some `workgroups` may touch, by variable. `None` if the kernel is too long to tell.
    pub(crate) fn access_ranges(
        &self,
        facts: &Facts<'_>,
        workgroups: &Range<u64>,
    ) -> Option<HashMap<&str, AccessRange>> {
        let [first, last] = bounding_box(facts.groups, workgroups);
        access_ranges(self.entry(), facts, first, last)
    }

    /// The bytes that count as overwritten, of the `bytes` that are bound to a variable that the kernel only writes:
    /// the elements that its grid covers without gaps, or all where elements or grid are not counted.
    pub(super) fn overwritten(&self, variable: &Variable, bytes: u64) -> Result<Option<Range<u64>>> {
        let (Grid::Direct { groups, running }, Some((header_bytes, stride_bytes))) = (&self.grid, tail_bytes(variable))
        else {
            return Ok(Some(0..bytes));
        };
        if running.is_empty() {
            return Ok(None);
        }
        let facts = self.facts(*groups)?;
        let ranges = self.access_ranges(&facts, running);
        let Some(AccessRange { elements, count: Some(count) }) = ranges.and_then(|mut all| all.remove(&*variable.name))
        else {
            return Ok(None);
        };
        if count < elements.end - elements.start {
            return Ok(None);
        }
        if elements == (0..facts.lens[&*variable.name]) {
            return Ok(Some(0..bytes));
        }
        Ok(Some(header_bytes + elements.start * stride_bytes..header_bytes + elements.end * stride_bytes))
    }
}
