//! Workgroup memory that is read before anything has written it.

use std::collections::BTreeMap;

use crate::emulate::{MemorySpace, Program, Request, TrackedVariable};
use crate::profile::result::{Finding, Rule, Severity};
use crate::profile::subject::Subject;

/// Which grains of one variable this workgroup has written.
#[derive(Clone, Default)]
struct Written {
    grain_bits: u32,
    grains: Vec<bool>,
    unwritten: usize,
}

struct EarlyRead {
    group: u64,
    invocation: u32,
    offset_bytes: u64,
}

/// The first at each site.
#[derive(Default)]
pub(in crate::profile) struct EarlyReads(BTreeMap<usize, EarlyRead>);

pub(in crate::profile) struct WriteTracker<'a> {
    program: &'a Program,
    /// By variable; empty for those of other spaces.
    variables: Vec<Written>,
    group: u64,
    pub(in crate::profile) early_reads: EarlyReads,
}

impl<'a> WriteTracker<'a> {
    pub(in crate::profile) fn new(program: &'a Program) -> Self {
        let mut alignments = vec![0; program.variables.len()];
        for site in program.sites.iter().filter(|site| program.variables[site.variable].space == MemorySpace::Shared) {
            alignments[site.variable] |= site.grain_bytes;
        }
        let written = |(variable, alignment): (&TrackedVariable, u32)| {
            if alignment == 0 {
                return Written::default();
            }
            let grain_bits = alignment.trailing_zeros();
            Written { grain_bits, grains: vec![false; (variable.bytes >> grain_bits) as usize], unwritten: 0 }
        };
        let variables = program.variables.iter().zip(alignments).map(written).collect();
        Self { program, variables, group: 0, early_reads: EarlyReads::default() }
    }

    pub(in crate::profile) fn start_workgroup(&mut self, group: u64) {
        self.group = group;
        for written in &mut self.variables {
            written.grains.fill(false);
            written.unwritten = written.grains.len();
        }
    }

    pub(in crate::profile) fn request(&mut self, request: &Request<'_>) {
        let site = &self.program.sites[request.site];
        let Written { grain_bits, grains, unwritten } = &mut self.variables[site.variable];
        if *unwritten == 0 {
            return;
        }
        let grains_at = |offset_bytes: u64, bytes: u32| {
            (offset_bytes >> *grain_bits) as usize
                ..(offset_bytes + u64::from(bytes)).div_ceil(1 << *grain_bits) as usize
        };
        if site.is_store {
            request.inside.for_each(|lane| {
                for is_written in &mut grains[grains_at(request.offsets[lane], site.bytes)] {
                    *unwritten -= usize::from(!std::mem::replace(is_written, true));
                }
            });
        } else if !self.early_reads.0.contains_key(&request.site) {
            let mut first_lane = None;
            for piece in &site.pieces {
                request.inside.for_each(|lane| {
                    let read = &grains[grains_at(request.offsets[lane] + u64::from(piece.offset_bytes), piece.bytes)];
                    if read.contains(&false) && !request.discarded.contains(lane) {
                        first_lane.get_or_insert(lane);
                    }
                });
            }
            if let Some(lane) = first_lane {
                let read =
                    EarlyRead { group: self.group, invocation: lane as u32, offset_bytes: request.offsets[lane] };
                self.early_reads.0.insert(request.site, read);
            }
        }
    }
}

impl EarlyReads {
    pub(in crate::profile) fn merge(&mut self, later: Self) {
        for (site, read) in later.0 {
            self.0.entry(site).or_insert(read);
        }
    }

    /// One for each variable, unless `races` already explain it.
    pub(in crate::profile) fn findings(&self, subject: &Subject<'_>, races: &[Finding]) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        for (&site, read) in &self.0 {
            let name = Some(&subject.site(site).1.name);
            let mut told = races.iter().filter(|race| race.severity == Severity::Error).chain(&findings);
            if told.any(|finding| finding.variable.as_ref() == name) {
                continue;
            }
            let message = format!(
                "{} reads `{}` before anything has written it. WGSL makes that zero, but programs may turn the \
                 zeroing off, and CUDA and Metal have none",
                subject.invocation_of(read.invocation, read.group),
                subject.element(site, read.offset_bytes)
            );
            let fix = "write every element that is read, and then call workgroupBarrier()".into();
            findings.push(subject.finding(Rule::Uninitialized, Severity::Advice, site, message, fix));
        }
        findings
    }
}
