//! The size of a grid as callers give it.

use crate::gpu::{Error, Result};

/// One to three dimensions of a grid: made from a number, or an array of two or three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent([i128; 3]);

macro_rules! extents {
    ($($number:ty),*) => {$(
        impl From<$number> for Extent {
            fn from(x: $number) -> Self {
                [x, 1, 1].into()
            }
        }
        impl From<[$number; 2]> for Extent {
            fn from([x, y]: [$number; 2]) -> Self {
                [x, y, 1].into()
            }
        }
        impl From<[$number; 3]> for Extent {
            fn from(extents: [$number; 3]) -> Self {
                Self(extents.map(|extent| extent as i128))
            }
        }
    )*};
}

extents!(i32, u32, u64, usize);

impl Extent {
    /// The workgroups of `size` that cover this many invocations.
    pub(crate) fn covering_groups(self, size: [u32; 3]) -> Result<[u32; 3]> {
        let mut groups = self.0;
        for (count, extent) in groups.iter_mut().zip(size) {
            let threads = u64::try_from(*count).map_err(|_| self.refusal())?;
            *count = threads.div_ceil(extent.into()).into();
        }
        Self(groups).as_groups(size).map_err(|_| self.refusal())
    }

    /// This many workgroups of `size`.
    pub(crate) fn as_groups(self, size: [u32; 3]) -> Result<[u32; 3]> {
        let mut groups = [0; 3];
        for axis in 0..3 {
            groups[axis] = u32::try_from(self.0[axis]).map_err(|_| self.refusal())?;
            if u64::from(groups[axis]) * u64::from(size[axis]) > 1 << u32::BITS {
                return Err(self.refusal());
            }
        }
        Ok(groups)
    }

    fn refusal(self) -> Error {
        Error::Launch(format!("a grid of {:?} is negative or overflows WGSL's 32-bit ids", self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_grids_are_refused() {
        assert!(Extent::from(-1).covering_groups([64, 1, 1]).is_err());
        assert!(Extent::from(1_u64 << 27).as_groups([64, 1, 1]).is_err());
        assert_eq!(Extent::from([65, 3, 0]).covering_groups([64, 2, 1]).unwrap(), [2, 2, 0]);
    }
}
