//! The records of bound memory, which all workgroups share.
//!
//! They take twice the bytes that they describe. So they are kept in pages, which are made when first touched, and
//! packed between rounds of workgroups: neighbouring records mostly differ by one invocation.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rayon::prelude::*;

use super::record::Record;
use super::watch::Watch;

const PAGE_GRAINS: usize = 1 << 13;
const WORD_GRAINS: usize = u64::BITS as usize;
/// Pages are packed once more than this many are open, which is 64 MiB.
const MOST_OPEN_PAGES: usize = 1 << 10;
/// A page with more runs than this would shrink too little.
const MOST_RUNS: usize = PAGE_GRAINS / 6;

/// Records that each exceed the one before by `step`.
struct Run {
    first: u64,
    step: u64,
    len: u32,
}

#[derive(Default)]
struct Page {
    open: OnceLock<Box<[AtomicU64; PAGE_GRAINS]>>,
    /// What it opens with. Empty for no records.
    packed: Vec<Run>,
    is_irregular: bool,
}

impl Page {
    fn unpacked(&self) -> Box<[AtomicU64; PAGE_GRAINS]> {
        let mut records: Box<[AtomicU64; PAGE_GRAINS]> = bytemuck::zeroed_box();
        let values = self
            .packed
            .iter()
            .flat_map(|run| (0..run.len).map(|index| run.first.wrapping_add(run.step.wrapping_mul(index.into()))));
        // Fresh memory that is read before it is written faults twice, and the second time stops every other thread.
        std::hint::black_box(&mut *records).iter_mut().for_each(|record| *record.get_mut() = 0);
        records.iter_mut().zip(values).for_each(|(record, value)| *record.get_mut() = value);
        records
    }

    /// One that was opened again is likely to be in every round, as in a transpose, and packing it would only take time.
    fn is_worth_packing(&self) -> bool {
        self.open.get().is_some() && !self.is_irregular && self.packed.is_empty()
    }

    fn pack(&mut self) {
        if !self.is_worth_packing() {
            return;
        }
        let Some(records) = self.open.get_mut() else { return };
        let mut runs: Vec<Run> = Vec::new();
        let mut previous = 0;
        for record in records.iter_mut() {
            let value = *record.get_mut();
            let step = value.wrapping_sub(std::mem::replace(&mut previous, value));
            if let Some(run) = runs.last_mut().filter(|run| run.len == 1 || run.step == step) {
                run.step = step;
                run.len += 1;
            } else if runs.len() < MOST_RUNS {
                runs.push(Run { first: value, step: 0, len: 1 });
            } else {
                self.is_irregular = true;
                return;
            }
        }
        runs.shrink_to_fit();
        self.packed = runs;
        self.open.take();
    }
}

/// One record for each grain of one memory.
pub(super) struct Records(Vec<Page>);

impl Records {
    #[inline(always)]
    pub(super) fn cell(&self, grain: usize) -> &AtomicU64 {
        let page = &self.0[grain / PAGE_GRAINS];
        &page.open.get_or_init(|| page.unpacked())[grain % PAGE_GRAINS]
    }

    /// A bit for each grain that has a record.
    fn touched(&self) -> Vec<u64> {
        let mut words = vec![0; self.0.len() * PAGE_GRAINS / WORD_GRAINS];
        words.par_chunks_mut(PAGE_GRAINS / WORD_GRAINS).zip(&self.0).for_each(|(words, page)| {
            let records = match page.open.get() {
                Some(open) => open,
                None if page.packed.is_empty() => return,
                None => &page.unpacked(),
            };
            for (word, records) in words.iter_mut().zip(records.chunks(WORD_GRAINS)) {
                *word = records.iter().rev().fold(0, |bits, record| bits << 1 | u64::from(record.load(Relaxed) != 0));
            }
        });
        words
    }
}

pub(in crate::profile) struct LaunchRecords {
    /// By shadow; those of workgroup memory are empty.
    pub(super) shadows: Vec<Records>,
    is_shared_by_threads: bool,
}

impl LaunchRecords {
    pub(in crate::profile) fn new(watch: &Watch, is_shared_by_threads: bool) -> Self {
        let pages =
            watch.shadows.iter().map(|shadow| if shadow.is_bound { shadow.grains.div_ceil(PAGE_GRAINS) } else { 0 });
        let shadows = pages.map(|pages| Records((0..pages).map(|_| Page::default()).collect())).collect();
        Self { shadows, is_shared_by_threads }
    }

    pub(in crate::profile) fn pack_if_large(&mut self) {
        let pages = self.shadows.iter().flat_map(|records| &records.0);
        if pages.filter(|page| page.is_worth_packing()).count() > MOST_OPEN_PAGES {
            self.shadows.iter_mut().for_each(|records| records.0.par_iter_mut().for_each(Page::pack));
        }
    }

    /// Fails if another thread has changed the cell since it held `old`.
    #[inline(always)]
    pub(super) fn exchange(&self, cell: &AtomicU64, old: Record, new: Record) -> bool {
        if self.is_shared_by_threads {
            return cell.compare_exchange(old.0, new.0, SeqCst, SeqCst).is_ok();
        }
        cell.store(new.0, Relaxed);
        true
    }

    /// Of `elements` that lie `stride_bytes` apart in the variable of the store `site`, those that nothing touched.
    pub(in crate::profile) fn untouched(
        &self,
        watch: &Watch,
        site: usize,
        stride_bytes: u64,
        elements: u64,
    ) -> impl Iterator<Item = u64> {
        watch.sites[site].iter().flat_map(move |watched| {
            let touched = self.shadows[watched.shadow].touched();
            let is_touched = move |grain: usize| {
                touched.get(grain / WORD_GRAINS).is_some_and(|word| word >> (grain % WORD_GRAINS) & 1 == 1)
            };
            let first = watched.first_grain(0);
            let grains = stride_bytes.div_ceil(1 << watched.grain_bits) as usize;
            (0..elements)
                .filter(move |element| !(0..grains).any(|grain| is_touched(first + *element as usize * grains + grain)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_opens_again_with_the_records_that_it_had() {
        let regular = |grain: u64| {
            if grain % 700 < 9 { 0 } else { Record::new(1 + grain as u32 / 96, 95 - grain as usize % 96, 3).0 }
        };
        let scattered = |grain: u64| grain.wrapping_mul(grain);
        for (record, is_packed) in [(regular as fn(u64) -> u64, true), (scattered, false)] {
            let mut records = Records(vec![Page::default()]);
            (0..PAGE_GRAINS).for_each(|grain| records.cell(grain).store(record(grain as u64), Relaxed));
            records.0[0].pack();
            assert_eq!(records.0[0].open.get().is_none(), is_packed);
            let touched = records.touched();
            assert!(
                (0..PAGE_GRAINS)
                    .all(|grain| (touched[grain / 64] >> (grain % 64) & 1 == 1) == (record(grain as u64) != 0))
            );
            assert!((0..PAGE_GRAINS).all(|grain| records.cell(grain).load(Relaxed) == record(grain as u64)));
        }
    }
}
