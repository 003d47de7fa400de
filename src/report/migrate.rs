//! Bringing what an earlier release saved up to date.

use super::kinds::Report;
use crate::hardware::{GIB, KIB, MIB};
use crate::probe::{Map, Measurement};

pub(super) fn migrate(report: &mut Report) {
    match report {
        Report::Probe(map) => migrate_map(map),
        Report::Compare(comparison) => {
            comparison.results.iter_mut().filter_map(|result| result.map.as_mut()).for_each(migrate_map);
        }
        _ => {}
    }
}

/// Release 0.1 had a kernel's shape and the size of its arrays only in the words of `method`.
fn migrate_map(map: &mut Map) {
    for Measurement { method, shape, array_bytes, .. } in &mut map.measurements {
        if shape.is_none()
            && let Some((shape_text, size)) = method.as_ref().and_then(|method| method.split_once(", over arrays of "))
        {
            *shape = Some(shape_text.into());
            *array_bytes = bytes_in(size);
        }
    }
}

fn bytes_in(size: &str) -> Option<u64> {
    let (count, unit) = size.split_once(' ')?;
    let (_, unit_bytes) = [("KiB", KIB), ("MiB", MIB), ("GiB", GIB)].into_iter().find(|(name, _)| *name == unit)?;
    Some((count.parse::<f64>().ok()? * unit_bytes as f64) as u64)
}
