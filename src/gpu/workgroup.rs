//! What a device allows of one workgroup.

use super::{Error, Result};
use crate::shader::Entry;

pub(crate) struct WorkgroupLimits {
    pub(crate) shared_bytes: u32,
    pub(crate) invocations: u32,
    pub(crate) size: [u32; 3],
}

impl WorkgroupLimits {
    pub(crate) fn check(&self, entry: &Entry) -> Result<()> {
        if entry.workgroup_bytes > self.shared_bytes.into() {
            return Err(Error::TooLarge {
                what: format!("the shared memory (`var<workgroup>`) of `{}`", entry.name),
                bytes: entry.workgroup_bytes,
                limit_bytes: self.shared_bytes.into(),
                remedy: "Use smaller tiles",
            });
        }
        let is_too_wide = entry.workgroup_size.iter().zip(self.size).any(|(extent, limit)| *extent > limit);
        if is_too_wide || entry.invocations() > self.invocations {
            return Err(Error::Launch(format!(
                "`{}` has workgroups of {:?}, but this adapter allows {:?} and {} invocations in all",
                entry.name, entry.workgroup_size, self.size, self.invocations
            )));
        }
        Ok(())
    }
}
