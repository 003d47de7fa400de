//! Places in a grid, and cutting one into the parts that an adapter allows.

use std::ops::Range;

use crate::gpu::{Error, Result};

/// One dispatch of a larger grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GridPart {
    pub(super) first: [u32; 3],
    pub(super) count: [u32; 3],
}

/// Beyond this, recording the dispatches would itself exhaust memory.
const MAX_PARTS: u64 = 1 << 20;

/// How many workgroups a grid has.
pub(crate) fn volume(groups: [u32; 3]) -> u64 {
    groups.into_iter().fold(1, |all: u64, count| all.saturating_mul(count.into()))
}

/// The id of the workgroup, or invocation, that is `linear` in order with x fastest.
pub(crate) fn position(linear: u64, extents: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = extents.map(u64::from);
    [linear % width, linear / width % height, linear / width / height].map(|along| along as u32)
}

/// The first and last id along each axis of a box around `workgroups`, which must not be empty.
pub(super) fn bounding_box(groups: [u32; 3], workgroups: &Range<u64>) -> [[u32; 3]; 2] {
    let mut first = position(workgroups.start, groups);
    let mut last = position(workgroups.end - 1, groups);
    for axis in (0..2).rev() {
        if first[axis + 1..] != last[axis + 1..] {
            first[axis] = 0;
            last[axis] = groups[axis] - 1;
        }
    }
    [first, last]
}

/// Cuts the workgroups of `range` into parts within `limit`, in ascending linear order, so that a workgroup
/// never waits on one that has yet to be dispatched.
pub(super) fn cut(groups: [u32; 3], mut range: Range<u64>, limit: u32) -> Result<Vec<GridPart>> {
    let mut parts = Vec::new();
    while !range.is_empty() {
        if parts.len() as u64 == MAX_PARTS {
            return Err(Error::Launch(format!(
                "a grid of {groups:?} workgroups needs over {MAX_PARTS} dispatches; use a smaller one"
            )));
        }
        let first = position(range.start, groups);
        let mut count = [1; 3];
        // In units of whole rows, and then of whole planes.
        let mut left = range.end - range.start;
        for axis in 0..3 {
            count[axis] = left.min((groups[axis] - first[axis]).min(limit).into()) as u32;
            if count[axis] < groups[axis] {
                break;
            }
            left /= u64::from(groups[axis]);
        }
        range.start += volume(count);
        parts.push(GridPart { first, count });
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_the_grid_once_in_linear_order() {
        for groups in [[9, 2, 2], [3, 9, 2], [2, 3, 9], [9, 9, 9], [4, 4, 4], [5, 0, 1]] {
            for margin in [0, 7] {
                let mut next = margin.min(volume(groups) as u32);
                let end = (volume(groups) as u32).saturating_sub(margin);
                for GridPart { first, count } in cut(groups, next.into()..end.into(), 4).unwrap() {
                    assert!(count.iter().all(|n| (1..=4).contains(n)));
                    for (z, y, x) in (0..count[2])
                        .flat_map(|z| (0..count[1]).flat_map(move |y| (0..count[0]).map(move |x| (z, y, x))))
                    {
                        assert_eq!(((first[2] + z) * groups[1] + first[1] + y) * groups[0] + first[0] + x, next);
                        next += 1;
                    }
                }
                assert_eq!(next, end);
            }
        }
    }

    #[test]
    fn impossible_grids_are_refused() {
        assert!(cut([u32::MAX; 3], 0..u64::MAX, 65_535).is_err());
    }
}
