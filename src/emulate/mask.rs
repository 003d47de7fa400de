//! Sets of a workgroup's invocations.

use std::ops::{BitAndAssign, BitOrAssign, Range, SubAssign};

/// The most that any GPU allows in a workgroup.
pub(super) const MAX_INVOCATIONS: usize = 1024;
const WORD_LANES: usize = u64::BITS as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mask {
    words: [u64; MAX_INVOCATIONS / WORD_LANES],
    /// From the first member to past the last.
    start: u16,
    end: u16,
    count: u16,
}

impl Mask {
    pub(crate) fn first(count: usize) -> Self {
        let mut mask = Self::default();
        for (index, word) in mask.words.iter_mut().enumerate() {
            let members = count.saturating_sub(index * WORD_LANES);
            *word = !u64::MAX.unbounded_shl(members as u32);
        }
        mask.summarised(0..count)
    }

    /// `bounds` holds all members.
    fn summarised(mut self, bounds: Range<usize>) -> Self {
        self.start = 0;
        self.end = 0;
        self.count = 0;
        for index in bounds.start / WORD_LANES..bounds.end.div_ceil(WORD_LANES) {
            let word = self.words[index];
            if word == 0 {
                continue;
            }
            let first_lane = (index * WORD_LANES) as u16;
            if self.count == 0 {
                self.start = first_lane + word.trailing_zeros() as u16;
            }
            self.end = first_lane + (u64::BITS - word.leading_zeros()) as u16;
            self.count += word.count_ones() as u16;
        }
        self
    }

    /// The members whose value is not zero. `values` starts at lane 0.
    pub(super) fn where_set(&self, values: &[u32]) -> Self {
        let span = &values[self.span()];
        let set = span.iter().fold(0_u32, |count, value| count + u32::from(*value != 0));
        match set as usize {
            0 => Self::default(),
            set if set == span.len() => *self,
            _ => self.filter(|lane| values[lane] != 0),
        }
    }

    /// `keep` is also asked about lanes between the members.
    pub(super) fn filter(&self, keep: impl Fn(usize) -> bool) -> Self {
        let mut kept = *self;
        let span = self.span();
        for (index, word) in
            kept.words[..span.end.div_ceil(WORD_LANES)].iter_mut().enumerate().skip(span.start / WORD_LANES)
        {
            let lanes = span.start.max(index * WORD_LANES)..span.end.min((index + 1) * WORD_LANES);
            *word &= lanes.fold(0, |bits, lane| bits | u64::from(keep(lane)) << (lane % WORD_LANES));
        }
        kept.summarised(span)
    }

    /// The lanes from its first member to its last.
    pub(crate) fn span(&self) -> Range<usize> {
        self.start.into()..self.end.into()
    }

    pub(crate) fn count(&self) -> usize {
        self.count.into()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether it has no gaps.
    pub(crate) fn is_dense(&self) -> bool {
        self.count == self.end - self.start
    }

    pub(crate) fn contains(&self, lane: usize) -> bool {
        self.words.get(lane / WORD_LANES).is_some_and(|word| word >> (lane % WORD_LANES) & 1 == 1)
    }

    /// The members among the `width` lanes of the warp at `first`, as bits.
    pub(crate) fn warp(&self, first: usize, width: usize) -> u128 {
        let word = |lane: usize| u128::from(self.words.get(lane / WORD_LANES).copied().unwrap_or(0));
        let pair = word(first) | word(first + WORD_LANES) << WORD_LANES;
        pair >> (first % WORD_LANES) & !u128::MAX.unbounded_shl(width as u32)
    }

    pub(crate) fn lanes(&self) -> impl Iterator<Item = usize> + '_ {
        self.span().filter(|lane| self.contains(*lane))
    }

    /// Faster than [`Self::lanes`], as it needs no test where there are no gaps.
    #[inline(always)]
    pub(crate) fn for_each(&self, mut visit: impl FnMut(usize)) {
        let span = self.span();
        if self.is_dense() {
            for lane in span {
                visit(lane);
            }
            return;
        }
        let words = self.words[..span.end.div_ceil(WORD_LANES)].iter().copied().enumerate();
        for (index, mut word) in words.skip(span.start / WORD_LANES) {
            while word != 0 {
                visit(index * WORD_LANES + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        for (word, other) in self.words.iter_mut().zip(other.words) {
            *word = operation(*word, other);
        }
        *self = self.summarised(0..self.end.max(other.end).into());
    }
}

impl BitOrAssign<&Self> for Mask {
    fn bitor_assign(&mut self, other: &Self) {
        if self.is_empty() {
            *self = *other;
        } else if !other.is_empty() {
            self.combine(other, |own, other| own | other);
        }
    }
}

impl BitAndAssign<&Self> for Mask {
    fn bitand_assign(&mut self, other: &Self) {
        self.combine(other, |own, other| own & other);
    }
}

impl SubAssign<&Self> for Mask {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, |own, other| own & !other);
    }
}
