//! Copies of a dispatch's memory, for a kernel to run on without changing the user's.

use crate::dispatch::{BoundResource, Dispatch};
use crate::gpu::Result;
use crate::managed::ManagedMemory;
use crate::memory::{ImageRange, MemoryKind, Region, Slice, SliceMut, copy};

/// A dispatch on copies of all that it writes, and of managed memory, whose pages must not move yet.
pub(super) struct Scratch {
    pub(super) dispatch: Dispatch,
    _managed: Vec<ManagedMemory>,
}

impl Scratch {
    pub(super) fn of(original: &Dispatch) -> Result<Self> {
        let gpu = original.gpu();
        let mut dispatch = original.clone();
        let mut managed = Vec::new();
        for ((variable, resource), scratch) in original.slots().zip(&mut dispatch.bindings) {
            match resource {
                BoundResource::Buffer(region) if variable.written => {
                    let twin = Region::allocate(gpu, region.bytes, MemoryKind::Device)?;
                    copy(Slice::<u8>::new(region.clone()), SliceMut::new(twin.clone()))?;
                    *scratch = BoundResource::Buffer(twin);
                }
                BoundResource::Texture(texture) if variable.written => {
                    *scratch =
                        BoundResource::Texture(ImageRange { image: texture.image.duplicate()?, ..texture.clone() });
                }
                BoundResource::Managed { id, .. } => {
                    let twin = ManagedMemory::duplicate(gpu, *id)?;
                    *scratch = twin.resource();
                    managed.push(twin);
                }
                _ => {}
            }
        }
        Ok(Self { dispatch, _managed: managed })
    }
}
