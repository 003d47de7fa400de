//! How a kernel uses memory, by source line, and whether it races or strays out of bounds.
//!
//! The kernel is rewritten to record its own accesses, and runs on copies of its buffers on whatever adapter is
//! there. The trace is then read against the rules of an [`Architecture`], so the counts do not depend on the adapter.
//!
//! ```
//! use gpumem::profile::Op;
//!
//! let gpu = gpumem::Gpu::open()?;
//! let saxpy = gpu.kernel(include_str!("../../examples/saxpy.wgsl"))?;
//! let (x, mut y) = (gpu.upload(&[1.0_f32; 1024])?, gpu.alloc::<f32>(1024)?);
//! let profile = saxpy.launch().value("a", 2.0_f32).bind("x", &x).bind("y", &mut y).threads(1024).profile()?;
//! let loads = profile.counts("x", Op::Load);
//! assert!(profile.findings.is_empty() && loads.sectors == loads.ideal_sectors);
//! # Ok::<(), gpumem::Error>(())
//! ```

mod advice;
mod analysis;
mod errors;
#[cfg(test)]
mod generated;
mod padding;
mod races;
mod replay;
mod result;
mod scratch;
mod subject;
mod tracer;
mod traffic;

use std::time::Duration;

pub use result::{Counts, Finding, KernelSummary, Position, Profile, RequestShape, Rule, Severity, Site, SourceLine};

use crate::dispatch::{BoundResource, Dispatch, Grid, volume};
use crate::gpu::{AdapterInfo, Error, Gpu, KernelResources, Result, kernel_resources};
use crate::hardware::{Architecture, Banks, Block, Bytes, Occupancy};
use crate::launch::Launch;
use crate::managed;
use crate::probe::Map;
use crate::shader::rewrite::trace::trace;
use crate::shader::sites::Legend;
pub use crate::shader::sites::{MemorySpace, Op};
use crate::shader::{Entry, Resource, on_deep_stack};
use races::Watch;
use subject::{BoundSize, Subject, counted};
use tracer::{GROUP_LIMIT_BYTES, Traced, Tracer};

/// How to profile.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose rules to count by. By default the adapter's own, or else a recent one of its maker's, or else `sm_90`.
    pub arch: Option<Architecture>,
    /// Trace every workgroup however long it takes, and make whatever is [`Rule::Incomplete`] an error.
    pub exact: bool,
    /// Otherwise, how long tracing may take. A larger launch is sampled.
    pub patience: Duration,
    /// Findings to drop: all of a rule, or only those about one variable.
    pub allow: Vec<(Rule, Option<String>)>,
    /// Rules whose advice counts as an error.
    pub deny: Vec<Rule>,
    /// Variables that hold made-up data, which findings then name as a possible cause.
    pub generated: Vec<String>,
    /// A map of this adapter: it gives the peak rate, and the banks where none are published.
    pub map: Option<Map>,
}

impl Default for Options {
    fn default() -> Self {
        let (arch, allow, deny, generated, map) = Default::default();
        Self { arch, exact: false, patience: Duration::from_secs(5), allow, deny, generated, map }
    }
}

impl Options {
    /// `compiled_lanes` is the warp size that the adapter's driver chose for the kernel, where it tells.
    fn architecture(&self, adapter: &AdapterInfo, compiled_lanes: Option<u32>) -> Architecture {
        let mut arch = self.arch.clone().unwrap_or_else(|| {
            let own =
                Architecture::of_adapter(&adapter.name).unwrap_or_else(|| Architecture::typical_of(adapter.vendor));
            own.with_lanes(compiled_lanes.unwrap_or(0))
        });
        let measured =
            self.map.as_ref().filter(|map| map.adapter.vendor == arch.vendor).and_then(|map| map.value("shared.banks"));
        let measured = measured.map(|count| count as u32).filter(|count| count.is_power_of_two() && *count <= 64);
        arch.banks = arch.banks.or(measured.map(Banks::new));
        arch
    }

    fn judge(&self, findings: &mut Vec<Finding>) {
        let is_allowed = |f: &Finding| {
            self.allow.iter().any(|(rule, variable)| *rule == f.rule && (variable.is_none() || *variable == f.variable))
        };
        findings.retain(|finding| !is_allowed(finding));
        for finding in findings {
            let is_open = finding.rule == Rule::Incomplete;
            if (is_open && self.exact)
                || (self.deny.contains(&finding.rule) && (is_open || finding.severity == Severity::Advice))
            {
                finding.severity = Severity::Error;
            }
        }
    }
}

impl Launch<'_> {
    /// In place of [`Launch::run`]: afterwards, the buffers hold what one plain run leaves.
    pub fn profile(&self) -> Result<Profile> {
        self.profile_with(&Options::default())
    }

    /// As [`Launch::profile`], as `options` say.
    pub fn profile_with(&self, options: &Options) -> Result<Profile> {
        let dispatch = self.dispatch()?;
        let (groups, _) = dispatch.workgroups()?;
        let dispatch = Dispatch { grid: Grid::whole(groups), ..dispatch };
        let gpu = dispatch.gpu();
        let entry = dispatch.entry();
        let source = dispatch.program.shader.source();
        if let Some(map) = options.map.as_ref().filter(|map| map.adapter.name != gpu.info().name) {
            return Err(Error::Unsupported(format!(
                "the map is of {}, but the kernel runs on {}",
                map.adapter.name,
                gpu.info().name
            )));
        }
        let compiled = compiled_for_adapter(gpu, entry, options);
        let arch = options.architecture(gpu.info(), compiled.as_ref().map(|compiled| compiled.lanes));
        // First, as a kernel that is wrong may hang, and then the user's buffers are untouched.
        let (legend, traced, mut gaps) = match gpu.unrecorded(|| trace_grid(&dispatch, &arch, groups, options)) {
            Ok(traced) => traced,
            Err(error @ (Error::Shader(_) | Error::Compile { .. } | Error::Wgpu(_) | Error::Unsupported(_))) => {
                let nothing =
                    Traced { evidence: analysis::Evidence { lanes: arch.lanes, ..Default::default() }, too_long: 0 };
                (Legend::default(), nothing, vec![format!("the kernel cannot be traced: {error}")])
            }
            Err(error) => return Err(error),
        };
        let seconds = managed::time(&dispatch, 1)?.seconds;

        let bound =
            dispatch.slots().map(|(variable, resource)| (variable.name.as_str(), bound_size(resource))).collect();
        let subject = Subject { source, entry, legend: &legend, arch: &arch, options, groups, bound };
        let evidence = &traced.evidence;
        let occupancy = occupancy(gpu.info(), entry, &arch, compiled.as_ref());
        gaps.extend(what_was_missed(&subject, &traced));
        let has_checked_nothing = evidence.groups == 0 && volume(groups) > 0;
        let severity = if has_checked_nothing { Severity::Error } else { Severity::Note };
        let incomplete = |position, message| Finding::new(Rule::Incomplete, severity, position, message);
        let mut findings =
            [errors::findings(&subject, evidence), advice::findings(&subject, &evidence.tallies)].concat();
        findings.extend(occupancy.as_ref().and_then(|occupancy| advice::low_occupancy(&subject, occupancy)));
        findings.extend(gaps.into_iter().map(|gap| incomplete(subject.entry_position(), gap)));
        findings.extend(
            legend
                .untraced
                .iter()
                .map(|(span, what)| incomplete(subject.position(*span), format!("{what} cannot be traced"))),
        );
        options.judge(&mut findings);

        let workgroups_traced = evidence.groups;
        let workgroups_launched = volume(groups);
        let name = entry.name.clone();
        let file = source.name().into();
        let line = |(at, text): (&crate::shader::Location, &str)| SourceLine {
            file: at.file.to_string(),
            line: at.line,
            text: text.into(),
        };
        let mut profile = Profile {
            adapter: gpu.info().clone(),
            tuning: Some(gpu.tuning()),
            arch: arch.name.clone(),
            workgroups_traced,
            workgroups_launched,
            kernel_seconds: seconds,
            peak_rate: options.map.as_ref().and_then(Map::peak_rate),
            kernels: vec![KernelSummary {
                name,
                file,
                fingerprint: dispatch.program.id.fingerprint.clone(),
                seconds,
                workgroups_traced,
                workgroups_launched,
                lanes: evidence.lanes,
                occupancy,
            }],
            sites: sites(&subject, &evidence.tallies),
            findings,
            source: source.lines().map(line).collect(),
            timeline: None,
        };
        profile.put_in_order();
        Ok(profile)
    }
}

fn trace_grid(
    dispatch: &Dispatch,
    arch: &Architecture,
    groups: [u32; 3],
    options: &Options,
) -> Result<(Legend, Traced, Vec<String>)> {
    check_textures(dispatch)?;
    check_aliases(dispatch)?;
    let (traced_entry, legend) = on_deep_stack(|| trace(dispatch.entry()))?;
    let traced_program = dispatch.program.rewritten(traced_entry)?;
    let watch = Watch::of(&legend);
    let traced = Tracer { dispatch, traced_program, legend: &legend, arch, watch: &watch, groups, options }.run()?;
    let gaps = watch.is_partial.then(|| "it has too many accesses for all of them to be checked for races".into());
    Ok((legend, traced, Vec::from_iter(gaps)))
}

/// A trace knows a texel by its coordinates alone.
fn check_textures(dispatch: &Dispatch) -> Result<()> {
    use wgpu::TextureViewDimension::{D1, D2, D3};
    for (variable, resource) in dispatch.slots() {
        if let (Resource::Texture { class, view, .. }, BoundResource::Texture(texture)) = (&variable.resource, resource)
            && (class.is_multisampled() || texture.levels.len() > 1 || ![D1, D2, D3].contains(view))
        {
            return Err(Error::Unsupported(format!("`{}` has several layers, mip levels or samples", variable.name)));
        }
    }
    Ok(())
}

/// A trace knows memory by its variable, and so would miss a race between two that are the same memory.
fn check_aliases(dispatch: &Dispatch) -> Result<()> {
    for (writer, written) in dispatch.slots().filter(|(variable, _)| variable.written) {
        let mut others = dispatch.slots().filter(|(variable, _)| variable.name != writer.name);
        if let Some((alias, _)) = others.find(|(_, resource)| resource.overlaps(written)) {
            return Err(Error::Unsupported(format!("`{}` and `{}` are the same memory", writer.name, alias.name)));
        }
    }
    Ok(())
}

fn bound_size(resource: &BoundResource) -> BoundSize {
    let texels = match resource {
        BoundResource::Texture(texture) => Some((texture.size(), texture.image.texel_bytes)),
        _ => None,
    };
    BoundSize { bytes: resource.bytes(), texels }
}

/// What the adapter's driver makes of the kernel, unless another maker's rules are asked for.
fn compiled_for_adapter(gpu: &Gpu, entry: &Entry, options: &Options) -> Option<KernelResources> {
    let adapter = gpu.info();
    let is_relevant = options.arch.as_ref().is_none_or(|arch| arch.vendor == adapter.vendor);
    (is_relevant && gpu.tells_kernel_resources()).then(|| kernel_resources(entry, Some(&adapter.name)).ok())?
}

/// With the driver's register count where the model is this very adapter.
fn occupancy(
    adapter: &AdapterInfo,
    entry: &Entry,
    arch: &Architecture,
    compiled: Option<&KernelResources>,
) -> Option<Occupancy> {
    let is_own = |compiled: &&KernelResources| {
        let own = Architecture::of_adapter(&adapter.name);
        own.is_some_and(|own| own.name == arch.name || own.with_lanes(compiled.lanes).name == arch.name)
    };
    let compiled = compiled.filter(is_own);
    let block = Block {
        threads: entry.invocations(),
        registers: compiled.and_then(|compiled| compiled.registers),
        shared_bytes: entry.workgroup_bytes as u32,
        carveout_bytes: None,
    };
    arch.clone().with_lanes(compiled.map_or(0, |compiled| compiled.lanes)).occupancy(block)
}

fn what_was_missed(subject: &Subject<'_>, Traced { evidence, too_long }: &Traced) -> Vec<String> {
    let launched = volume(subject.groups);
    let name = &subject.entry.name;
    let is_work = |(index, tally): (usize, &traffic::Tally)| {
        let (site, place) = subject.site(index);
        tally.counts.requests > 0
            && matches!(place.space, MemorySpace::Global | MemorySpace::Texture)
            && (site.is_indexed || site.op != Op::Load)
    };
    let gaps = [
        (evidence.groups + too_long < launched).then(|| {
            format!("only {} of the {launched} workgroups of `{name}` were traced, so the others may race or go out of bounds unseen", evidence.groups)
        }),
        (*too_long > 0).then(|| format!("the trace of {} of `{name}` passed {} each, and was not analysed", counted(*too_long, "workgroup"), Bytes(GROUP_LIMIT_BYTES))),
        ((evidence.groups > 0 || launched == 0) && !evidence.tallies.iter().enumerate().any(is_work))
            .then(|| format!("`{name}` touched no element of any buffer or texture, so nothing was checked; is a size or count left zero?")),
        (evidence.lanes != subject.arch.lanes).then(|| {
            format!("`{name}` uses subgroups and ran in {} lanes, so its counts and races are for that width and not {}'s {}", evidence.lanes, subject.arch.name, subject.arch.lanes)
        }),
    ];
    gaps.into_iter().flatten().collect()
}

fn sites(subject: &Subject<'_>, tallies: &[traffic::Tally]) -> Vec<Site> {
    let in_local_memory = advice::in_local_memory(subject, tallies);
    let ran = tallies.iter().enumerate().filter(|(_, tally)| tally.counts.requests > 0);
    let site = |(index, tally): (usize, &traffic::Tally)| {
        let (site, place) = subject.site(index);
        let mut counts = tally.counts;
        if let Some((_, texel_bytes)) = subject.extent(place).texels {
            counts.asked_bytes = counts.asked_bytes / 4 * u64::from(texel_bytes);
            counts.moved_bytes = counts.addresses * u64::from(texel_bytes);
        }
        // An array in registers has no traffic.
        (place.space != MemorySpace::Local || in_local_memory[index]).then(|| Site {
            kernel: subject.entry.name.clone(),
            position: subject.position(site.span),
            variable: place.name.clone(),
            space: place.space,
            op: site.op,
            counts,
        })
    };
    ran.filter_map(site).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::AdapterKind;
    use crate::hardware::Vendor;

    #[test]
    fn the_default_rules_are_the_adapters_at_the_width_that_its_driver_compiles() {
        let chosen = |name: &str, lanes, arch: Option<&str>| {
            let adapter = AdapterInfo {
                name: name.into(),
                vendor: Vendor::identify(0, name),
                kind: AdapterKind::Discrete,
                backend: "vulkan".into(),
                driver: String::new(),
            };
            let options = Options { arch: arch.map(|arch| arch.parse().unwrap()), ..Options::default() };
            options.architecture(&adapter, lanes).name
        };
        assert_eq!(chosen("AMD Radeon RX 6800 (RADV NAVI21)", Some(64), None), "gfx1030-wave64");
        assert_eq!(chosen("AMD Radeon RX 6800 (RADV NAVI21)", Some(64), Some("rdna2")), "gfx1030");
        assert_eq!(chosen("AMD Radeon 8060S", None, None), "gfx1100");
    }
}
