//! The banks of shared memory, and what a request to them costs.

/// Banks of 4 bytes. A request is served in phases, each for as many lanes as the banks can feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Banks {
    /// How many there are: a power of two up to 64.
    pub count: u32,
    /// 128-bit loads pair lanes 0–3 with 20–23 and so on, as measured on RDNA3 and CDNA3 by nod-ai/amd-shark-ai.
    pub crossed: bool,
}

/// The passes that shared memory makes for one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wavefronts {
    /// All of them.
    pub total: u32,
    /// Those beyond one a phase.
    pub conflicts: u32,
}

const MAX_LANES: usize = 64;

impl Banks {
    /// `count` banks whose phases serve neighbouring lanes.
    pub const fn new(count: u32) -> Self {
        Self { count, crossed: false }
    }

    /// The cost of one request. `accesses` are up to 64 lanes with their byte addresses, each aligned
    /// to `bytes`, a power of two up to 16.
    pub fn wavefronts(self, accesses: impl IntoIterator<Item = (u32, u32)>, bytes: u32, is_load: bool) -> Wavefronts {
        // An aligned access covers neighbouring banks, so they can be taken as fewer and wider ones.
        let width = bytes.max(4).ilog2();
        let slots = ((self.count * 4) >> width).max(1);
        let phase = |lane: u32| match self.crossed && is_load && bytes == 16 {
            true => lane / 32 * 4 + [0, 1, 2, 3, 1, 0, 3, 2][lane as usize / 4 % 8],
            false => lane >> slots.ilog2(),
        };
        let mut keys = [0_u64; MAX_LANES];
        let mut len = 0;
        let mut phases = 0_u64;
        let mut clash = false;
        // Most requests have no conflict, which shows without sorting.
        let mut first_units = [u32::MAX; MAX_LANES];
        for (key, (lane, address)) in keys.iter_mut().zip(accesses) {
            let phase = phase(lane);
            let unit = address >> width;
            let bank = phase * slots + (unit & (slots - 1));
            *key = u64::from(bank) << 32 | u64::from(unit);
            let first = std::mem::replace(&mut first_units[bank as usize % MAX_LANES], unit);
            clash |= (first != unit) & (first != u32::MAX);
            phases |= 1 << phase;
            len += 1;
        }
        let mut total = phases.count_ones();
        if clash {
            keys[..len].sort_unstable();
            let in_bank = |keys: &[u64]| keys.chunk_by(|a, b| a == b).count() as u32;
            let in_phase = |keys: &[u64]| keys.chunk_by(|a, b| a >> 32 == b >> 32).map(in_bank).max().unwrap_or(0);
            let phase_of = |key: &u64| key >> 32 >> slots.ilog2();
            total = keys[..len].chunk_by(|a, b| phase_of(a) == phase_of(b)).map(in_phase).sum();
        }
        Wavefronts { total, conflicts: total - phases.count_ones() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cost(banks: Banks, lanes: u32, bytes: u32, address: impl Fn(u32) -> u32) -> (u32, u32) {
        let cost = banks.wavefronts((0..lanes).map(|lane| (lane, address(lane))), bytes, true);
        (cost.total, cost.conflicts)
    }

    #[test]
    fn strides_broadcasts_and_wide_loads_cost_what_vendors_say() {
        let banks = Banks::new(32);
        assert_eq!([0, 1, 2, 32, 33].map(|stride| cost(banks, 32, 4, |lane| lane * stride * 4).0), [1, 1, 2, 32, 1]);
        assert_eq!([8, 16].map(|bytes| cost(banks, 32, bytes, |lane| lane * bytes)), [(2, 0), (4, 0)]);
        assert_eq!(cost(banks, 32, 2, |lane| lane * 2), (1, 0));
        assert_eq!(cost(banks, 64, 4, |lane| lane * 128), (64, 62));
    }

    #[test]
    fn crossed_phases_pair_distant_lanes() {
        // Lanes 0–3 and 20–23 fall on the same banks.
        let address = |lane: u32| (lane % 8 + lane / 16 * 4 + lane / 8 * 8) * 16;
        assert_eq!(cost(Banks::new(32), 32, 16, address), (4, 0));
        assert_eq!(cost(Banks { count: 32, crossed: true }, 32, 16, address), (8, 4));
    }
}
