//! What a grain of memory remembers of the accesses to it.

/// From the top: a time, an invocation, a site and flags. For bound memory the time is the workgroup's number plus
/// one, and for workgroup memory a count of barriers. All zeros is no record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Record(pub(super) u64);

const SITE_SHIFT: u32 = 5;
const INVOCATION_SHIFT: u32 = 22;
const TIME_SHIFT: u32 = 32;
pub(in crate::profile) const MAX_SITES: usize = 1 << (INVOCATION_SHIFT - SITE_SHIFT);

impl Record {
    /// It stands for accesses by more than one invocation.
    pub(super) const SEVERAL: u64 = 1;
    /// And those were of several workgroups, or for workgroup memory of several subgroups.
    pub(super) const WIDELY: u64 = 2;
    /// Its grain has held several values, or was read first, so writing the last value again is no excuse.
    pub(super) const MIXED: u64 = 4;
    /// It is of a load that a `select` discards.
    pub(super) const DISCARDED: u64 = 8;
    /// It is of a plain load.
    pub(super) const READ: u64 = 16;

    pub(super) fn new(time: u32, invocation: usize, site: usize) -> Self {
        Self(u64::from(time) << TIME_SHIFT | (invocation as u64) << INVOCATION_SHIFT | (site as u64) << SITE_SHIFT)
    }

    pub(super) fn time(self) -> u32 {
        (self.0 >> TIME_SHIFT) as u32
    }

    pub(super) fn invocation(self) -> usize {
        (self.0 as u32 >> INVOCATION_SHIFT) as usize
    }

    pub(super) fn site(self) -> usize {
        (self.0 >> SITE_SHIFT) as usize % MAX_SITES
    }

    pub(super) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// Whether it stands for nothing but loads by this one invocation, at any site.
    pub(super) fn is_lone_read(self, time: u32, invocation: usize) -> bool {
        let any_site = (MAX_SITES as u64 - 1) << SITE_SHIFT;
        self.0 & !any_site == Self::new(time, invocation, 0).0 | Self::READ
    }

    pub(super) fn is_read_by_several(self) -> bool {
        self.0 & (Self::READ | Self::SEVERAL | Self::DISCARDED) == Self::READ | Self::SEVERAL
    }

    pub(super) fn with(self, flags: u64, is_set: bool) -> Self {
        Self(self.0 | if is_set { flags } else { 0 })
    }

    /// With those of `flags` that `other` has.
    pub(super) fn inheriting(self, other: Self, flags: u64) -> Self {
        Self(self.0 | other.0 & flags)
    }
}
