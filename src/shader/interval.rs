//! Sets of 32-bit integers, as intervals that may wrap around.

const MODULUS: i64 = 1 << 32;
/// Up to this many values are taken to be dense, wherever they come from.
const FEW: i64 = 1024;

/// The bit patterns of the whole numbers `low..=high`, modulo 2³². Sums and products so need no care for overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub(super) low: i64,
    pub(super) high: i64,
    /// At most how many of them occur, or `None` where that is up to data.
    pub(super) count: Option<u64>,
}

impl Interval {
    pub(super) const ANY: Self = Self { low: 0, high: MODULUS - 1, count: None };

    pub(super) fn exactly(value: impl Into<i64>) -> Self {
        let value = value.into();
        Self { low: value, high: value, count: Some(1) }
    }

    pub(super) fn all_of(low: impl Into<i64>, high: impl Into<i64>) -> Self {
        Self::new(low.into().into(), high.into().into(), Some(u64::MAX))
    }

    fn new(low: i128, high: i128, count: Option<u64>) -> Self {
        let Some(width) = i64::try_from(high - low + 1).ok().filter(|width| (1..=MODULUS).contains(width)) else {
            return Self::ANY;
        };
        // Centred on zero, so that a product with a small negative number stays narrow.
        let low = i64::from(low as i32);
        Self {
            low,
            high: low + width - 1,
            count: count.or((width <= FEW).then_some(u64::MAX)).map(|count| count.min(width as u64)),
        }
    }

    pub(super) fn only(self) -> Option<u32> {
        (self.low == self.high).then_some(self.low as u32)
    }

    /// Its least and greatest value as an `i32` or a `u32`.
    pub(super) fn bounds(self, signed: bool) -> (i64, i64) {
        let least = if signed { -MODULUS / 2 } else { 0 };
        let low = (self.low - least).rem_euclid(MODULUS) + least;
        let high = low + self.high - self.low;
        if high < least + MODULUS { (low, high) } else { (least, least + MODULUS - 1) }
    }

    /// Its least and greatest value, as a `u32`, below `len`.
    pub(super) fn below(self, len: u64) -> Option<(u64, u64)> {
        let low = self.low.rem_euclid(MODULUS) as u64;
        match low + (self.high - self.low) as u64 {
            _ if len == 0 => None,
            high if high < MODULUS as u64 => (low < len).then(|| (low, high.min(len - 1))),
            high => Some((0, if low < len { len - 1 } else { (high - MODULUS as u64).min(len - 1) })),
        }
    }

    /// `low..=high`, for a function of this and `other`.
    pub(super) fn with(self, other: Self, low: impl Into<i128>, high: impl Into<i128>) -> Self {
        Self::new(low.into(), high.into(), self.count.zip(other.count).map(|(a, b)| a.saturating_mul(b)))
    }

    pub(super) fn add(self, other: Self) -> Self {
        self.with(other, self.low + other.low, self.high + other.high)
    }

    pub(super) fn negated(self) -> Self {
        Self::new((-self.high).into(), (-self.low).into(), self.count)
    }

    pub(super) fn multiply(self, other: Self) -> Self {
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| i128::from(a) * i128::from(b)));
        let corners = corners.as_flattened().iter().copied();
        self.with(other, corners.clone().fold(i128::MAX, i128::min), corners.fold(i128::MIN, i128::max))
    }

    /// The shorter way round that holds both.
    pub(super) fn join(self, other: Self) -> Self {
        let hull =
            |turns: i64| (self.low.min(other.low + turns * MODULUS), self.high.max(other.high + turns * MODULUS));
        let (low, high) = [0, -1, 1].map(hull).into_iter().min_by_key(|(low, high)| high - low).unwrap_or_default();
        let count = self.count.zip(other.count).map(|(a, b)| if self == other { a } else { a.saturating_add(b) });
        Self::new(low.into(), high.into(), count)
    }

    /// This, or if `later` passes one of its ends, all values to that side.
    pub(super) fn widen(self, later: Self, signed: bool) -> Self {
        let (low, high) = self.bounds(signed);
        let (new_low, new_high) = later.bounds(signed);
        let (least, most) = Self::ANY.bounds(signed);
        let count = self.count.and(later.count).map(|_| u64::MAX);
        Self::new(
            if new_low < low { least } else { low }.into(),
            if new_high > high { most } else { high }.into(),
            count,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wrapped_result_lies_within_its_interval() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pick = || {
            let low =
                random.choice([0, 5, -3, 1 << 31, (1 << 31) - 9, 1 << 20, 0x9e37_79b1]).unwrap() + random.i64(-4..4);
            let high = low + random.choice([0, 1, 20, 1 << 16, 1 << 31]).unwrap();
            (Interval::all_of(low, high), random.choice([low, high, low.midpoint(high)]).unwrap() as u32)
        };
        for _ in 0..20_000 {
            let (a, x) = pick();
            let (b, y) = pick();
            let results = [
                (a.add(b), x.wrapping_add(y)),
                (a.multiply(b), x.wrapping_mul(y)),
                (a.negated(), x.wrapping_neg()),
                (a.join(b), x),
                (a.join(b), y),
                (a.widen(b, x % 2 == 0), y),
            ];
            for (interval, value) in results {
                let (low, high) = interval.bounds(false);
                let (least, most) = interval.bounds(true);
                assert!(
                    (low..=high).contains(&value.into()) && (least..=most).contains(&(value as i32).into()),
                    "{a:?} {b:?}"
                );
                assert!(
                    value >= 1 << 24
                        || interval.below(1 << 24).is_some_and(|(low, high)| (low..=high).contains(&value.into()))
                );
            }
        }
        assert_eq!(Interval::all_of(-1, 254).below(1000), Some((0, 254)));
    }
}
