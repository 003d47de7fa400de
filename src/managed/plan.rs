//! How a launch will reach each of its arrays, and the slices that its grid runs in. It needs no GPU.

use std::ops::Range;

use super::array::{FrameLayout, Geometry};

/// A streamed array may need two slabs at once, within one of `shares` of the budget.
pub(super) fn streaming_slab_pages(geometry: Geometry, budget_bytes: u64, shares: usize) -> Option<usize> {
    let pages = budget_bytes / (2 * shares as u64) / geometry.page_bytes;
    pages.checked_ilog2().map(|bits| geometry.segment_pages.min(1 << bits))
}

/// What is known of one array in a launch.
#[derive(Clone, Debug)]
pub(super) struct Need {
    pub(super) geometry: Geometry,
    pub(super) layout: Option<FrameLayout>,
    /// The pages that the grid may touch.
    pub(super) pages: Range<usize>,
    /// Whether to move all of those first: they are there already, or most will be touched, or it is asked for.
    pub(super) moves_ahead: bool,
    /// The most pages that one workgroup touches, where workgroups march through the array.
    pub(super) group_pages: Option<usize>,
    /// Whether the kernel can use pages at home.
    pub(super) reaches_home: bool,
    /// Whether its accesses can be rewritten.
    pub(super) is_pageable: bool,
}

/// How a kernel reaches an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Each slice binds the one or two slabs that it touches.
    Stream { slab_pages: usize },
    /// All slabs that the grid touches are bound.
    Whole,
    /// Home and all slabs are bound, and a table tells where each page is.
    Table(FrameLayout),
    /// The kernel is not rewritten, and uses the home.
    Home,
}

/// Why a launch cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shortage {
    Budget,
    Bindings,
}

impl Need {
    fn segments(&self) -> usize {
        (self.pages.end.div_ceil(self.geometry.segment_pages) - self.pages.start / self.geometry.segment_pages).max(1)
    }

    fn stream(&self, most_pages: usize) -> Option<Mode> {
        let group_pages = self.group_pages.filter(|_| self.moves_ahead && self.is_pageable)?;
        // Smaller slabs that are already there save sending everything home.
        let present = if let Some(FrameLayout::InOrder { slab_pages }) = self.layout { Some(slab_pages) } else { None };
        let slab_pages =
            present.into_iter().chain([most_pages]).find(|pages| (group_pages..=most_pages).contains(pages))?;
        (slab_pages < self.geometry.pages()).then_some(Mode::Stream { slab_pages })
    }
}

impl Mode {
    pub(super) fn layout(self, geometry: Geometry) -> FrameLayout {
        match self {
            Self::Stream { slab_pages } => FrameLayout::InOrder { slab_pages },
            Self::Whole => FrameLayout::InOrder { slab_pages: geometry.segment_pages },
            Self::Table(layout) => layout,
            Self::Home => FrameLayout::Pool { frames: 0 },
        }
    }

    fn bindings(self, need: &Need) -> usize {
        match self {
            Self::Stream { .. } => 2,
            Self::Whole => need.segments(),
            Self::Table(FrameLayout::Pool { frames }) => {
                need.geometry.segments() + frames.div_ceil(need.geometry.segment_pages) + 1
            }
            Self::Table(_) => 2 * need.geometry.segments() + 1,
            Self::Home => 1,
        }
    }

    fn device_bytes(self, geometry: Geometry) -> u64 {
        match self {
            Self::Stream { slab_pages } => geometry.bytes.min(2 * slab_pages as u64 * geometry.page_bytes),
            Self::Table(FrameLayout::Pool { frames }) => frames as u64 * geometry.page_bytes,
            Self::Home => 0,
            _ => geometry.bytes,
        }
    }
}

/// A mode for each array, within the budget and the free bindings. Streams come first, and then the smallest.
pub(super) fn modes(needs: &[Need], budget_bytes: u64, bindings: usize) -> Result<Vec<Mode>, Shortage> {
    let all_fit = needs.iter().map(|need| need.geometry.bytes).sum::<u64>() <= budget_bytes;
    // Half of the budget is kept for arrays that cannot be streamed, if there are any.
    let shares =
        needs.len() * if needs.iter().all(|need| need.moves_ahead && need.group_pages.is_some()) { 1 } else { 2 };
    let stream = |need: &Need| {
        need.stream(if all_fit {
            need.geometry.segment_pages
        } else {
            streaming_slab_pages(need.geometry, budget_bytes, shares)?
        })
    };
    let mut order: Vec<(usize, Option<Mode>)> = needs.iter().map(stream).enumerate().collect();
    order.sort_by_key(|(index, stream)| (stream.is_none(), needs[*index].geometry.bytes));
    let (mut modes, mut bytes_left, mut bindings_left) = (vec![Mode::Whole; needs.len()], budget_bytes, bindings);
    for (done, &(index, stream)) in order.iter().enumerate() {
        let (need, geometry) = (&needs[index], needs[index].geometry);
        let later =
            order[done + 1..].iter().map(|(index, stream)| stream.unwrap_or(Mode::Whole).bindings(&needs[*index]));
        let free = bindings_left.saturating_sub(later.sum());
        let share_pages = (bytes_left / (order.len() - done) as u64 / geometry.page_bytes) as usize;
        let most_frames = share_pages
            .min(geometry.pages())
            .min(free.saturating_sub(geometry.segments() + 1) * geometry.segment_pages);
        // A pool that is there stays, unless it could be twice as large.
        let frames = match need.layout {
            Some(FrameLayout::Pool { frames }) if (most_frames / 2..=most_frames).contains(&frames) => frames,
            _ => most_frames,
        };
        let remote = need.reaches_home.then(|| match need.is_pageable {
            true => vec![Mode::Table(Mode::Whole.layout(geometry)), Mode::Table(FrameLayout::Pool { frames })],
            false => vec![Mode::Home],
        });
        let choices = Vec::from_iter(
            stream
                .into_iter()
                .chain(need.moves_ahead.then_some(Mode::Whole))
                .chain(remote.into_iter().flatten())
                .chain([Mode::Whole]),
        );
        let affordable = || choices.iter().filter(|mode| mode.device_bytes(geometry) <= bytes_left);
        let shortage = if affordable().next().is_some() { Shortage::Bindings } else { Shortage::Budget };
        modes[index] = *affordable().find(|mode| mode.bindings(need) <= free).ok_or(shortage)?;
        bytes_left -= modes[index].device_bytes(geometry);
        bindings_left -= modes[index].bindings(need);
    }
    Ok(modes)
}

/// Cuts `groups` so that in each slice every streamed array lies in one slab, or where workgroups straddle
/// a boundary in two. `slabs` gives the most that any needs for some workgroups. `None` if one needs more.
pub(super) fn slices(groups: Range<u64>, slabs: impl Fn(Range<u64>) -> usize) -> Option<Vec<Range<u64>>> {
    let (mut slices, mut start, mut longest): (Vec<Range<u64>>, _, _) = (Vec::new(), groups.start, 1);
    // The longest slice from `start`, up to `limit`. The last one's length is tried first, as most are alike.
    let longest_from = |start: u64, limit: u64, guess: u64, most: usize| {
        let (mut fits, mut fails) = (0, limit + 1);
        let mut guesses = [guess, guess + 1, 1].into_iter();
        while fits + 1 < fails {
            let len = guesses.find(|len| (fits + 1..fails).contains(len)).unwrap_or(fits.midpoint(fails));
            if slabs(start..start + len) <= most { fits = len } else { fails = len }
        }
        fits
    };
    while start < groups.end {
        let left = groups.end - start;
        let len = match longest_from(start, left, longest, 1) {
            // A few at a time, so that the faster kernel soon takes over again.
            0 => Some(longest_from(
                start,
                left.min((longest / 16).max((groups.end - groups.start) / 256).max(1)),
                left,
                2,
            ))
            .filter(|len| *len > 0)?,
            len => len,
        };
        slices.push(start..start + len);
        (start, longest) = (start + len, longest.max(len));
    }
    Some(slices)
}

/// Cuts a slice where faults are worth serving before the rest runs: after a 64th, a 16th and a quarter of it.
pub(super) fn with_pauses(slice: Range<u64>) -> Vec<Range<u64>> {
    /// Fewer would leave a GPU idle.
    const LEAST_GROUPS: u64 = 256;
    let len = slice.end - slice.start;
    let pauses =
        [len / 64, len / 16, len / 4].into_iter().filter(|done| *done >= LEAST_GROUPS).map(|done| slice.start + done);
    let cuts = Vec::from_iter([slice.start].into_iter().chain(pauses).chain([slice.end]));
    cuts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(pages: usize, group_pages: Option<usize>) -> Need {
        let geometry = Geometry { bytes: pages as u64, page_bytes: 1, segment_pages: 128 };
        Need {
            geometry,
            layout: None,
            pages: 0..pages,
            moves_ahead: group_pages.is_some(),
            group_pages,
            reaches_home: true,
            is_pageable: true,
        }
    }

    #[test]
    fn each_array_gets_the_fastest_mode_that_fits() {
        let in_order = Mode::Table(FrameLayout::InOrder { slab_pages: 128 });
        let mixed = [need(100, Some(1)), need(384, Some(1)), need(384, None)];
        assert_eq!(modes(&mixed, 1000, 30), Ok(vec![Mode::Whole, Mode::Stream { slab_pages: 128 }, in_order]));
        let small = Mode::Stream { slab_pages: 16 };
        assert_eq!(modes(&mixed, 200, 30), Ok(vec![small, small, Mode::Table(FrameLayout::Pool { frames: 136 })]));
        assert_eq!(modes(&[need(384, None)], 1000, 3), Ok(vec![Mode::Whole]));
        assert_eq!(modes(&[need(384, None)], 1000, 2), Err(Shortage::Bindings));
        assert_eq!(modes(&[Need { reaches_home: false, ..need(384, None) }], 300, 30), Err(Shortage::Budget));
        assert_eq!(modes(&[need(1 << 30, Some(2))], 64, 2), Ok(vec![Mode::Stream { slab_pages: 32 }]));
    }

    #[test]
    fn slices_cover_the_grid_and_straddle_briefly() {
        let stencil = |halo: u64| {
            move |groups: Range<u64>| {
                ((groups.end - 1 + halo).min(999) / 250 - groups.start.saturating_sub(halo) / 250) as usize + 1
            }
        };
        assert_eq!(slices(0..1000, stencil(0)).unwrap(), [0..250, 250..500, 500..750, 750..1000]);
        let cut = slices(0..1000, stencil(2)).unwrap();
        assert!(
            cut.len() == 7 && cut.windows(2).all(|pair| pair[0].end == pair[1].start) && cut[1].end - cut[1].start < 20,
            "{cut:?}"
        );
        assert_eq!(slices(0..1000, stencil(300)), None);
        assert_eq!((with_pauses(5..4101), with_pauses(0..9).len()), (vec![5..261, 261..1029, 1029..4101], 1));
    }
}
