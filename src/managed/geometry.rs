//! How a managed array is cut into pages, segments and slabs. It needs no GPU.

use std::ops::Range;

use crate::gpu::{Error, Result};

const WORD_BYTES: u64 = wgpu::COPY_BUFFER_ALIGNMENT;

/// The members before a runtime-sized array, and the stride of its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ElementLayout {
    pub(super) header_bytes: u64,
    pub(super) stride_bytes: u64,
}

impl ElementLayout {
    pub(super) const WORDS: Self = Self { header_bytes: 0, stride_bytes: WORD_BYTES };
}

/// How an array is cut. A page is a power-of-two count of elements, and a segment of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Geometry {
    /// In whole words.
    pub(super) bytes: u64,
    pub(super) page_bytes: u64,
    /// What one binding holds.
    pub(super) segment_pages: usize,
}

fn lcm_with_word(bytes: u64) -> u64 {
    let mut multiple = bytes;
    while !multiple.is_multiple_of(WORD_BYTES) {
        multiple += bytes;
    }
    multiple
}

/// The largest power of two of `unit_bytes` that fits in `bytes`.
fn power_of_two_in(bytes: u64, unit_bytes: u64) -> Option<u64> {
    (bytes / unit_bytes).checked_ilog2().map(|bits| 1 << bits)
}

impl Geometry {
    /// Cuts `bytes` of elements into pages of up to `most_page_bytes`, and segments of up to `binding_bytes`.
    pub(super) fn new(bytes: u64, stride_bytes: u64, most_page_bytes: u64, binding_bytes: u64) -> Result<Self> {
        let bytes = bytes.next_multiple_of(WORD_BYTES);
        // Pages are whole elements and whole words.
        let unit_bytes = lcm_with_word(stride_bytes);
        let page_bytes = unit_bytes * power_of_two_in(most_page_bytes.min(binding_bytes), unit_bytes).unwrap_or(1);
        // An array that one binding can hold is never cut.
        let segment_pages = if bytes <= binding_bytes {
            bytes.div_ceil(page_bytes).next_power_of_two()
        } else {
            power_of_two_in(binding_bytes, page_bytes).ok_or_else(|| Error::TooLarge {
                what: "one element".into(),
                bytes: page_bytes,
                limit_bytes: binding_bytes,
                remedy: "Use smaller ones",
            })?
        };
        Ok(Self { bytes, page_bytes, segment_pages: segment_pages as usize })
    }

    /// Whether each page holds a power of two of such elements.
    pub(super) fn suits(self, stride_bytes: u64) -> bool {
        self.page_bytes.is_multiple_of(stride_bytes) && (self.page_bytes / stride_bytes).is_power_of_two()
    }

    pub(super) fn segment_bytes(self) -> u64 {
        self.page_bytes * self.segment_pages as u64
    }

    pub(super) fn pages(self) -> usize {
        self.bytes.div_ceil(self.page_bytes) as usize
    }

    pub(super) fn segments(self) -> usize {
        self.pages().div_ceil(self.segment_pages)
    }

    pub(super) fn pages_of(self, bytes: Range<u64>) -> Range<usize> {
        if bytes.is_empty() {
            0..0
        } else {
            (bytes.start / self.page_bytes) as usize..bytes.end.div_ceil(self.page_bytes) as usize
        }
    }

    pub(super) fn bytes_of(self, pages: Range<usize>) -> Range<u64> {
        let at = |page: usize| (page as u64 * self.page_bytes).min(self.bytes);
        at(pages.start)..at(pages.end)
    }
}

/// How a GPU's frames are laid out in slabs, each a buffer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameLayout {
    /// Page n lies in frame n, so that a kernel needs no table. Slabs come and go whole.
    InOrder { slab_pages: usize },
    /// Any page lies in any frame. A slab is as large as a segment.
    Pool { frames: usize },
}
