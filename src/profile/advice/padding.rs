//! Finds a padding of a shared array by replaying its requests with it.

use crate::profile::Op;
use crate::profile::subject::Subject;
use crate::profile::traffic::{Tally, usual_distance_bytes};
use crate::shader::access::Step;

/// A padding is worth its memory if it leaves no more than this share of the conflicts.
const MOST_LEFT: f64 = 0.25;

/// Extra elements after each row.
#[derive(Clone, Copy)]
pub(super) struct Padding {
    element_bytes: u32,
    columns: u32,
    extra: u32,
    /// The rows are the array's own inner arrays.
    is_declared: bool,
    /// The share of the variable's conflicts that remain.
    left: f64,
}

impl Padding {
    fn moved(self, offset_bytes: u32) -> u32 {
        offset_bytes + offset_bytes / (self.columns * self.element_bytes) * self.extra * self.element_bytes
    }

    /// What to do, and how.
    pub(super) fn describe(self, name: &str) -> (String, String) {
        let Self { columns, extra, left, .. } = self;
        let how = match (self.is_declared, extra) {
            (true, _) => format!("declare its inner array with {} elements", columns + extra),
            (false, 1) => format!("lengthen each row by 1, which puts element i at i + i / {columns}"),
            (false, _) => format!("lengthen each row by {extra}, which puts element i at i + i / {columns} * {extra}"),
        };
        (
            format!("pad `{name}` to {} columns", columns + extra),
            format!("{how}; in a replay, that removes {:.0}% of its conflicts", 100.0 - left * 100.0),
        )
    }
}

/// The smallest padding that removes most conflicts of the variable at `site`, counting all its other sites too.
pub(super) fn best(subject: &Subject<'_>, site: usize, tallies: &[Tally]) -> Option<Padding> {
    let about = subject.site(site).0;
    let banks = subject.arch.banks?;
    let mut arrays = about.path.iter().rev().filter_map(|step| match *step {
        Step::Index { stride_bytes, len, is_array: true } => Some((stride_bytes, len?)),
        _ => None,
    });
    let (element_bytes, len) = arrays.next()?;
    let is_declared = arrays.next().is_some();
    let seen = usual_distance_bytes(&tallies[site].worst.as_ref()?.2).filter(|bytes| bytes % element_bytes == 0);
    let declared = is_declared.then_some((len, true));
    // A row's own elements can be spread out too, if they move by the same rule in every row.
    let spans = seen.into_iter().chain([4 * banks.count]).map(|bytes| (bytes / element_bytes, false));
    let spans = spans.filter(|(columns, _)| !is_declared || len.is_multiple_of(*columns));
    let rows = Vec::from_iter(declared.into_iter().chain(spans));
    let conflicts = |moved: &dyn Fn(u32) -> u32| {
        let sites = tallies
            .iter()
            .zip(&subject.program.sites)
            .filter(|(tally, site)| site.variable == about.variable && !tally.kept.is_empty());
        let of_site = |(tally, site): (&Tally, &crate::emulate::AccessSite)| {
            let replayed = tally.kept.iter().map(|(bytes, lanes)| {
                let lanes = lanes.iter().map(|(lane, offset)| (*lane, moved(*offset)));
                f64::from(banks.wavefronts(lanes, bytes.next_power_of_two(), site.op == Op::Load).conflicts)
            });
            replayed.sum::<f64>() * tally.counts.requests as f64 / tally.kept.len() as f64
        };
        sites.map(of_site).sum::<f64>()
    };
    let before = conflicts(&|offset| offset);
    let candidates = [1, 2, 4, 8].into_iter().flat_map(|extra| rows.iter().map(move |row| (*row, extra)));
    let tried =
        candidates.filter(|((columns, _), extra)| 2 * extra <= *columns).map(|((columns, is_declared), extra)| {
            let padding = Padding { element_bytes, columns, extra, is_declared, left: 0.0 };
            Padding { left: conflicts(&|offset| padding.moved(offset)) / before, ..padding }
        });
    tried.filter(|padding| padding.left <= MOST_LEFT).min_by(|a, b| a.left.total_cmp(&b.left))
}
