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
mod options;
mod padding;
mod races;
mod replay;
mod result;
mod scratch;
mod subject;
mod tracer;
mod traffic;

pub use options::Options;
pub use result::{Counts, Finding, KernelSummary, Position, Profile, RequestShape, Rule, Severity, Site, SourceLine};

use crate::dispatch::{BoundResource, Dispatch, Grid, volume};
use crate::gpu::{AdapterInfo, Error, Gpu, KernelResources, Result, kernel_resources};
use crate::hardware::{Architecture, Block, Bytes, Occupancy};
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
