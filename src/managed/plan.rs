//! How a launch will reach each of its arrays, and the slices that its grid runs in. It needs no GPU.

use std::ops::Range;

use super::geometry::{FrameLayout, Geometry};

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
        slabs_of(&self.pages, self.geometry.segment_pages).len()
    }

    fn can_stream(&self) -> bool {
        self.moves_ahead && self.group_pages.is_some()
    }

    /// A stream in slabs of up to `most_pages`, if that serves.
    fn stream(&self, most_pages: usize) -> Option<Mode> {
        let group_pages = self.group_pages.filter(|_| self.moves_ahead && self.is_pageable)?;
        let serves = |slab_pages: usize| (group_pages..=most_pages).contains(&slab_pages);
        let slab_pages = match self.layout {
            // Smaller slabs that are already there save sending everything home.
            Some(FrameLayout::InOrder { slab_pages }) if serves(slab_pages) => slab_pages,
            _ => most_pages,
        };
        (serves(slab_pages) && slab_pages < self.geometry.pages()).then_some(Mode::Stream { slab_pages })
    }

    /// The largest pool within `bytes`, and within `bindings` beside those of the home and the table.
    fn pool(&self, bytes: u64, bindings: usize) -> FrameLayout {
        let geometry = self.geometry;
        let bindable_frames = bindings.saturating_sub(geometry.segments() + 1) * geometry.segment_pages;
        let most_frames = ((bytes / geometry.page_bytes) as usize).min(geometry.pages()).min(bindable_frames);
        match self.layout {
            // A pool that is there stays, unless it could be twice as large.
            Some(FrameLayout::Pool { frames }) if (most_frames / 2..=most_frames).contains(&frames) => {
                FrameLayout::Pool { frames }
            }
            _ => FrameLayout::Pool { frames: most_frames },
        }
    }

    /// The modes that would work, fastest first.
    fn choices(&self, stream: Option<Mode>, pool: FrameLayout) -> Vec<Mode> {
        let mut choices = Vec::from_iter(stream);
        if self.moves_ahead {
            choices.push(Mode::Whole);
        }
        if self.reaches_home && self.is_pageable {
            choices.extend([Mode::Table(Mode::Whole.layout(self.geometry)), Mode::Table(pool)]);
        } else if self.reaches_home {
            choices.push(Mode::Home);
        }
        choices.push(Mode::Whole);
        choices
    }
}

/// The slabs of `slab_pages` that hold `pages`. A kernel binds one even if it touches none.
pub(super) fn slabs_of(pages: &Range<usize>, slab_pages: usize) -> Range<usize> {
    let first = pages.start / slab_pages;
    first..pages.end.div_ceil(slab_pages).max(first + 1)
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

/// For each array, its stream if it can have one.
fn streams(needs: &[Need], budget_bytes: u64) -> Vec<Option<Mode>> {
    let all_fit = needs.iter().map(|need| need.geometry.bytes).sum::<u64>() <= budget_bytes;
    // Half of the budget is kept for arrays that cannot be streamed, if there are any.
    let shares = if needs.iter().all(Need::can_stream) { needs.len() } else { 2 * needs.len() };
    let stream = |need: &Need| match all_fit {
        true => need.stream(need.geometry.segment_pages),
        false => need.stream(streaming_slab_pages(need.geometry, budget_bytes, shares)?),
    };
    needs.iter().map(stream).collect()
}

/// A mode for each array, within the budget and the free bindings. Streams come first, and then the smallest.
pub(super) fn modes(needs: &[Need], budget_bytes: u64, bindings: usize) -> Result<Vec<Mode>, Shortage> {
    let streams = streams(needs, budget_bytes);
    let mut order: Vec<usize> = (0..needs.len()).collect();
    order.sort_by_key(|index| (streams[*index].is_none(), needs[*index].geometry.bytes));
    let least_bindings = |index: &usize| streams[*index].unwrap_or(Mode::Whole).bindings(&needs[*index]);

    let mut modes = vec![Mode::Whole; needs.len()];
    let mut bytes_left = budget_bytes;
    let mut bindings_left = bindings;
    for (done, &index) in order.iter().enumerate() {
        let need = &needs[index];
        let free_bindings = bindings_left.saturating_sub(order[done + 1..].iter().map(least_bindings).sum());
        let share_bytes = bytes_left / (order.len() - done) as u64;
        let mut choices = need.choices(streams[index], need.pool(share_bytes, free_bindings));
        choices.retain(|mode| mode.device_bytes(need.geometry) <= bytes_left);
        let shortage = if choices.is_empty() { Shortage::Budget } else { Shortage::Bindings };
        let mode = choices.into_iter().find(|mode| mode.bindings(need) <= free_bindings).ok_or(shortage)?;
        bytes_left -= mode.device_bytes(need.geometry);
        bindings_left -= mode.bindings(need);
        modes[index] = mode;
    }
    Ok(modes)
}

/// Slices that straddle a boundary are at least this part of the grid, so that there are no more of them.
pub(super) const MOST_STRADDLING_SLICES: u64 = 256;

/// Cuts `groups` so that in each slice every streamed array lies in one slab, or where workgroups straddle a boundary
/// in two. `slabs` gives the most that any needs for some workgroups. `None` if one needs more, or past `most_slices`.
pub(super) fn slices(
    groups: Range<u64>,
    most_slices: usize,
    slabs: impl Fn(Range<u64>) -> usize,
) -> Option<Vec<Range<u64>>> {
    /// A straddling slice is this much shorter than the longest, so that the faster kernel soon takes over again.
    const STRADDLE_RATIO: u64 = 16;
    let shortest_straddle = ((groups.end - groups.start) / MOST_STRADDLING_SLICES).max(1);
    let mut slices = Vec::new();
    let mut start = groups.start;
    let mut longest = 1;
    while start < groups.end {
        let left = groups.end - start;
        // The longest so far is tried first, as most are alike.
        let mut len = longest_fit(left, longest, |len| slabs(start..start + len) <= 1);
        if len == 0 {
            let limit = left.min((longest / STRADDLE_RATIO).max(shortest_straddle));
            len = longest_fit(limit, limit, |len| slabs(start..start + len) <= 2);
        }
        if len == 0 || slices.len() == most_slices {
            return None;
        }
        slices.push(start..start + len);
        start += len;
        longest = longest.max(len);
    }
    Some(slices)
}

/// The greatest length up to `limit` that `fits`, or 0, by bisection after a `guess`.
fn longest_fit(limit: u64, guess: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut fitting = 0;
    let mut failing = limit + 1;
    let mut guesses = [guess, guess + 1, 1].into_iter();
    while fitting + 1 < failing {
        let len = guesses.find(|len| (fitting + 1..failing).contains(len)).unwrap_or(fitting.midpoint(failing));
        if fits(len) {
            fitting = len;
        } else {
            failing = len;
        }
    }
    fitting
}

/// Cuts a slice where faults are worth serving before the rest runs: after a 64th, a 16th and a quarter of it.
pub(super) fn with_pauses(slice: Range<u64>) -> Vec<Range<u64>> {
    /// Fewer would leave a GPU idle.
    const LEAST_GROUPS: u64 = 256;
    let len = slice.end - slice.start;
    /// Each pause comes four times as far into the slice as the last.
    const PAUSE_DIVISORS: [u64; 3] = [64, 16, 4];
    let mut cuts = vec![slice.start];
    for divisor in PAUSE_DIVISORS {
        let groups_done = len / divisor;
        if groups_done >= LEAST_GROUPS {
            cuts.push(slice.start + groups_done);
        }
    }
    cuts.push(slice.end);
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
        assert_eq!(slices(0..1000, 99, stencil(0)).unwrap(), [0..250, 250..500, 500..750, 750..1000]);
        let cut = slices(0..1000, 99, stencil(2)).unwrap();
        assert!(
            cut.len() == 7 && cut.windows(2).all(|pair| pair[0].end == pair[1].start) && cut[1].end - cut[1].start < 20,
            "{cut:?}"
        );
        assert_eq!(slices(0..1000, 99, stencil(300)), None);
        assert_eq!(slices(0..1000, 3, stencil(0)), None);
        assert_eq!((with_pauses(5..4101), with_pauses(0..9).len()), (vec![5..261, 261..1029, 1029..4101], 1));
    }
}
