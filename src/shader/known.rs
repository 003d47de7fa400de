//! What range analysis knows of a value, and of operations on it.

use naga::{BinaryOperator, MathFunction};

use super::interval::Interval;

/// Booleans count as 0 and 1. Of floats, and integers of other widths, nothing is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Known {
    #[default]
    Nothing,
    Integer(Interval),
    Parts(Vec<Known>),
}

impl Known {
    pub(super) fn interval(&self) -> Interval {
        if let Self::Integer(interval) = self { *interval } else { Interval::ANY }
    }

    pub(super) fn part(&self, index: Option<u32>) -> Self {
        match (self, index) {
            (Self::Parts(parts), Some(index)) => parts.get(index as usize).cloned().unwrap_or_default(),
            _ => Self::Nothing,
        }
    }

    /// Applies `f` to each pair of components. A scalar pairs with all of a vector's, and `count` is 0 for two scalars.
    pub(super) fn zip(&self, other: &Self, count: u32, f: impl Fn(Interval, Interval) -> Interval) -> Self {
        let component = |known: &Self, index| {
            if let Self::Parts(_) = known { known.part(Some(index)).interval() } else { known.interval() }
        };
        match count {
            0 => Self::Integer(f(self.interval(), other.interval())),
            _ => Self::Parts(
                (0..count).map(|index| Self::Integer(f(component(self, index), component(other, index)))).collect(),
            ),
        }
    }

    pub(super) fn join(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.join(*b)),
            (Self::Parts(a), Self::Parts(b)) if a.len() == b.len() => {
                Self::Parts(a.iter().zip(b).map(|(a, b)| a.join(b)).collect())
            }
            _ => Self::Nothing,
        }
    }

    /// As [`Self::join`], but so that repeating it soon changes nothing. `signed` is `None` for all but scalars.
    pub(super) fn widen(&self, later: &Self, signed: Option<bool>) -> Self {
        match (self, later, signed) {
            _ if self == later => self.clone(),
            (Self::Integer(a), Self::Integer(b), Some(signed)) => Self::Integer(a.widen(*b, signed)),
            _ => Self::Nothing,
        }
    }
}

/// The ones from the highest bit of `value` down.
fn ones_up_to(value: i64) -> i64 {
    (value as u64 + 1).next_power_of_two() as i64 - 1
}

pub(super) fn binary(op: BinaryOperator, a: Interval, b: Interval, signed: bool) -> Interval {
    use BinaryOperator as B;
    let (a_low, a_high) = a.bounds(signed);
    let (b_low, b_high) = b.bounds(signed);
    let truth = |surely: bool, surely_not: bool| Interval::all_of(u8::from(surely), u8::from(!surely_not));
    let is_natural = a_low >= 0 && b_low >= 0;
    match (op, b.only().map(|amount| amount % 32)) {
        (B::Add, _) => a.add(b),
        (B::Subtract, _) => a.add(b.negated()),
        (B::Multiply, _) => a.multiply(b),
        (B::ShiftLeft, Some(amount)) => a.multiply(Interval::exactly(1_i64 << amount)),
        (B::ShiftRight, Some(amount)) => a.with(b, a_low >> amount, a_high >> amount),
        (B::Divide, _) if is_natural && b_low > 0 => a.with(b, a_low / b_high, a_high / b_low),
        (B::Modulo, _) if is_natural && b_low == b_high && b_low > 0 && a_low / b_low == a_high / b_low => {
            a.with(b, a_low % b_low, a_high % b_low)
        }
        (B::Modulo, _) if is_natural && b_low > 0 => a.with(b, 0, a_high.min(b_high - 1)),
        (B::And, _) if is_natural && b_low == b_high && b_low == ones_up_to(b_low) => {
            binary(B::Modulo, a, Interval::exactly(b_low + 1), signed)
        }
        (B::And, _) if is_natural => a.with(b, 0, a_high.min(b_high)),
        (B::InclusiveOr | B::ExclusiveOr, _) if is_natural => {
            let ((low, high), ones) = if a_high > b_high {
                ((a_low, a_high), ones_up_to(b_high))
            } else {
                ((b_low, b_high), ones_up_to(a_high))
            };
            a.with(b, low & !ones, high | ones)
        }
        (B::Less, _) => truth(a_high < b_low, a_low >= b_high),
        (B::LessEqual, _) => truth(a_high <= b_low, a_low > b_high),
        (B::Greater, _) => binary(B::Less, b, a, signed),
        (B::GreaterEqual, _) => binary(B::LessEqual, b, a, signed),
        (B::Equal, _) => truth(a.only().is_some() && a.only() == b.only(), a_high < b_low || a_low > b_high),
        (B::NotEqual, _) => truth(a_high < b_low || a_low > b_high, a.only().is_some() && a.only() == b.only()),
        _ => Interval::ANY,
    }
}

/// `min` or `max`.
pub(super) fn extreme(fun: MathFunction, a: Interval, b: Interval, signed: bool) -> Interval {
    let pick = if fun == MathFunction::Min { i64::min } else { i64::max };
    let (a_low, a_high) = a.bounds(signed);
    let (b_low, b_high) = b.bounds(signed);
    a.with(b, pick(a_low, b_low), pick(a_high, b_high))
}

/// The values of `a` for which `a op b` can be `holds`, or `None` if there are none.
pub(super) fn refined(op: BinaryOperator, a: Interval, b: Interval, signed: bool, holds: bool) -> Option<Interval> {
    use BinaryOperator as B;
    let (mut low, mut high) = a.bounds(signed);
    let (b_low, b_high) = b.bounds(signed);
    match (op, holds) {
        (B::Less, true) | (B::GreaterEqual, false) => high = high.min(b_high - 1),
        (B::LessEqual, true) | (B::Greater, false) => high = high.min(b_high),
        (B::Greater, true) | (B::LessEqual, false) => low = low.max(b_low + 1),
        (B::GreaterEqual, true) | (B::Less, false) => low = low.max(b_low),
        _ => return Some(a),
    }
    // A bound that comes from data makes the count depend on it too.
    (low <= high).then(|| a.with(Interval { count: b.count.map(|_| 1), ..b }, low, high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_holds_its_true_results() {
        use BinaryOperator as B;
        let mut random = fastrand::Rng::with_seed(2);
        let mut pick = || {
            let low = random.choice([0, 1, 3, 31, 255, -2, -1, 1 << 31, (1 << 31) - 2, 1000]).unwrap();
            let high = low + random.choice([0, 0, 1, 5, 300]).unwrap();
            (Interval::all_of(low, high), random.i64(low..=high) as u32)
        };
        for signed in (0..40_000).map(|round| round % 2 == 0) {
            let (a, x) = pick();
            let (b, y) = pick();
            let [p, q] = [x, y].map(|bits| if signed { i64::from(bits as i32) } else { bits.into() });
            let holds = |interval: Interval, value: i64| {
                (value - interval.low).rem_euclid(1 << 32) <= interval.high - interval.low
            };
            let arithmetic = [
                (B::Subtract, p - q),
                (B::ShiftLeft, i64::from(x << (y % 32))),
                (B::ShiftRight, p >> (y % 32)),
                (B::Divide, p.checked_div(q).unwrap_or(p)),
                (B::Modulo, p.checked_rem(q).unwrap_or(0)),
                (B::And, p & q),
                (B::InclusiveOr, p | q),
                (B::ExclusiveOr, p ^ q),
            ];
            let comparisons = [
                (B::Less, p < q),
                (B::LessEqual, p <= q),
                (B::Greater, p > q),
                (B::GreaterEqual, p >= q),
                (B::Equal, p == q),
                (B::NotEqual, p != q),
            ];
            for (op, value) in arithmetic.into_iter().chain(comparisons.map(|(op, truth)| (op, truth.into()))) {
                assert!(holds(binary(op, a, b, signed), value), "{p} {op:?} {q} of {a:?} {b:?}");
            }
            assert!(comparisons.into_iter().all(|(op, truth)| holds(refined(op, a, b, signed, truth).unwrap(), p)));
            assert!(
                holds(extreme(MathFunction::Min, a, b, signed), p.min(q))
                    && holds(extreme(MathFunction::Max, a, b, signed), p.max(q))
            );
        }
    }
}
