//! One cache of sectored lines, which evicts the line that was used least recently.

use super::requests::CacheLine;

const WAYS: usize = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Way {
    /// The line's number plus one, or 0 for none.
    tag: u32,
    /// A bit for each granule.
    pub(super) present: u8,
    pub(super) dirty: u8,
}

pub(super) struct Cache {
    /// Each set has its newest line first.
    ways: Vec<Way>,
    sets: u32,
    set_ways: usize,
    /// The lines that have come in, with those that were only owed.
    pub(super) fills: u64,
    /// The lines that the iterations of a loop which were not run would have brought in.
    owed_lines: f32,
    next_set_to_age: u32,
}

/// Scatters the bits of a number (Fibonacci hashing).
pub(super) fn scatter(number: u32) -> u32 {
    let product = number.wrapping_mul(0x9e37_79b9);
    (product ^ product >> 15).wrapping_mul(0x9e37_79b9)
}

impl Cache {
    pub(super) fn new(lines: u64) -> Self {
        let set_ways = (lines as usize).clamp(1, WAYS);
        let sets = (lines as usize / set_ways).max(1);
        let ways = vec![Way::default(); sets * set_ways];
        Self { ways, sets: sets as u32, set_ways, fills: 0, owed_lines: 0.0, next_set_to_age: 0 }
    }

    pub(super) fn lines(&self) -> u64 {
        self.ways.len() as u64
    }

    fn set_mut(&mut self, set: u32) -> &mut [Way] {
        &mut self.ways[set as usize * self.set_ways..][..self.set_ways]
    }

    /// Neighbouring lines fill all sets evenly, and a stride of a power of two does not crowd into few.
    fn set_of(&self, line: CacheLine) -> u32 {
        let rotation = (u64::from(scatter(line.number() / self.sets)) * u64::from(self.sets)) >> u32::BITS;
        let set = line.number() % self.sets + rotation as u32;
        if set >= self.sets { set - self.sets } else { set }
    }

    /// The place of `line`, which is brought in empty if need be. The access stands for `weight` of its kind.
    #[inline(always)]
    pub(super) fn touch(&mut self, line: CacheLine, weight: f32) -> &mut Way {
        let tag = line.number() + 1;
        let set = self.set_of(line);
        let mut moving = Way { tag, present: 0, dirty: 0 };
        let ways = self.set_mut(set);
        for way in ways.iter_mut() {
            std::mem::swap(way, &mut moving);
            if moving.tag == tag {
                break;
            }
        }
        if moving.tag == tag {
            ways[0] = moving;
        } else {
            self.fills += 1;
            self.owed_lines += weight - 1.0;
        }
        &mut self.set_mut(set)[0]
    }

    /// Gives what it lacked of `line`, and has all of it afterwards.
    #[inline(always)]
    pub(super) fn read(&mut self, line: CacheLine, weight: f32) -> CacheLine {
        let way = self.touch(line, weight);
        let missing = line.granules() & !way.present;
        way.present |= missing;
        line.with(missing)
    }

    /// Gives what was not yet dirty of `line`, and so is now due to be written back.
    pub(super) fn write(&mut self, line: CacheLine, weight: f32) -> CacheLine {
        let way = self.touch(line, weight);
        let newly_dirty = line.granules() & !way.dirty;
        way.present |= newly_dirty;
        way.dirty |= newly_dirty;
        line.with(newly_dirty)
    }

    /// Evicts as much as the lines that are owed would have.
    pub(super) fn age(&mut self) {
        let owed = std::mem::take(&mut self.owed_lines) as u64;
        self.fills += owed;
        if owed >= self.lines() {
            return self.clear();
        }
        for _ in 0..owed {
            self.next_set_to_age = (self.next_set_to_age + 1) % self.sets;
            let ways = self.set_mut(self.next_set_to_age);
            ways.rotate_right(1);
            ways[0] = Way::default();
        }
    }

    pub(super) fn clear(&mut self) {
        self.ways.fill(Way::default());
    }

    pub(super) fn dirty_granules(&self) -> u64 {
        self.ways.iter().map(|way| u64::from(way.dirty.count_ones())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn misses_in_second_lap(cache: &mut Cache, lines: u32, stride: u32) -> usize {
        let mut lap =
            || (0..lines).filter(|index| cache.read(CacheLine::new(index * stride, 1), 1.0).granules() != 0).count();
        lap();
        lap()
    }

    #[test]
    fn what_fits_stays_and_what_does_not_is_all_missed() {
        assert_eq!(misses_in_second_lap(&mut Cache::new(1600), 1600, 1), 0);
        assert_eq!(misses_in_second_lap(&mut Cache::new(1600), 1800, 1), 1800);
        assert_eq!(misses_in_second_lap(&mut Cache::new(1024), 256, 4096), 0);
    }

    #[test]
    fn sectors_are_fetched_apart_and_dirtied_once() {
        let mut cache = Cache::new(64);
        assert_eq!(
            [0b0011, 0b0110].map(|wanted| cache.read(CacheLine::new(5, wanted), 1.0).granules()),
            [0b0011, 0b0100]
        );
        assert_eq!(
            [0b1001, 0b1100].map(|given| cache.write(CacheLine::new(5, given), 1.0).granules()),
            [0b1001, 0b0100]
        );
        assert_eq!((cache.read(CacheLine::new(5, 0b1111), 1.0).granules(), cache.dirty_granules()), (0, 3));
    }

    #[test]
    fn lines_that_are_owed_evict_as_real_ones_would() {
        for (weight, misses) in [(3.0, 0), (5.0, 64)] {
            let mut cache = Cache::new(256);
            (0..64).for_each(|number| _ = cache.read(CacheLine::new(number, 1), weight));
            cache.age();
            assert_eq!(
                (0..64).filter(|number| cache.read(CacheLine::new(*number, 1), 1.0).granules() != 0).count(),
                misses
            );
        }
    }
}
