//! Reflection: one entry point with its overrides fixed, and the variables that it needs bound.

use naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use naga::valid::{Capabilities, GlobalUse, ModuleInfo, ValidationFlags, Validator};
use naga::{
    AddressSpace, Binding, BuiltIn, Expression, Function, Handle, ScalarKind, Span, Statement, StorageAccess, TypeInner,
};

use wgpu::TextureViewDimension;

use super::access::Typed;
use super::flow::{root, walk};
use super::{Layout, Shader, ShaderError, choices, on_deep_stack, stack, with_causes};

/// A compute entry point, ready to become a pipeline.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The function's name.
    pub name: String,
    /// CUDA's `blockDim`.
    pub workgroup_size: [u32; 3],
    /// Shared memory that one workgroup takes.
    pub workgroup_bytes: u64,
    /// The variables that it uses and a launch must bind.
    pub variables: Vec<Variable>,
    /// Holds this entry point alone.
    pub(crate) module: naga::Module,
    pub(crate) info: ModuleInfo,
    pub(crate) samplings: Vec<Sampling>,
    pub(super) nests_deeply: bool,
}

/// A texture and a sampler that are used together, by their indices among the variables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampling {
    pub(crate) texture: usize,
    pub(crate) sampler: usize,
}

/// A module-scope variable that the host supplies.
#[derive(Clone, Debug)]
pub struct Variable {
    /// Its name in the source.
    pub name: String,
    /// `@group` and `@binding`; an immediate has neither.
    pub slot: Option<(u32, u32)>,
    /// What must be bound to it.
    pub resource: Resource,
    /// Whether this entry point can change it, whatever its declaration allows.
    pub written: bool,
    /// Whether it holds atomics.
    pub atomic: bool,
    pub(crate) is_read: bool,
    /// Whether it is a buffer that is declared `read_write`.
    pub(crate) is_writable: bool,
    /// Whether it is a `binding_array`, every element of which is the one resource that is bound.
    pub(crate) is_binding_array: bool,
}

/// The kind of thing that a [`Variable`] stands for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Resource {
    /// Linear memory.
    Buffer {
        /// Where the kernel sees it.
        space: Space,
        /// Its type.
        layout: Layout,
    },
    /// A sampled or storage texture.
    #[non_exhaustive]
    Texture {
        /// 1, 2 or 3. A cube is six layers of 2.
        dimensions: u32,
        /// Its sample type or storage format.
        class: naga::ImageClass,
        /// Whether it is an array, a cube or both.
        view: TextureViewDimension,
    },
    /// A `sampler`.
    Sampler,
    /// A `sampler_comparison`.
    ComparisonSampler,
}

/// The address space of a buffer variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// CUDA's global memory.
    Storage,
    /// CUDA's constant memory.
    Uniform,
    /// CUDA's kernel parameters.
    Immediate,
}

impl Shader {
    /// The entry point `name`, or the only one, with `overrides` applied.
    pub fn entry(&self, name: Option<&str>, overrides: &[(String, f64)]) -> Result<Entry, ShaderError> {
        on_deep_stack(|| self.entry_here(name, overrides))
    }

    fn entry_here(&self, name: Option<&str>, overrides: &[(String, f64)]) -> Result<Entry, ShaderError> {
        let name = self.entry_name(name)?;
        let constants = overrides.iter().map(|(name, value)| Ok((self.override_key(name, *value)?, *value)));
        let constants = constants.collect::<Result<_, ShaderError>>()?;
        let stage = Some((naga::ShaderStage::Compute, name));
        let (module, info) = process_overrides(&self.module, &self.info, stage, &constants).map_err(|error| {
            self.source.error(match error {
                PipelineConstantError::MissingValue(key) => {
                    let by_id = self.module.overrides.iter().find(|(_, o)| o.id.is_some() && o.id == key.parse().ok());
                    let name = by_id.and_then(|(_, o)| o.name.clone()).unwrap_or(key);
                    let is_unset = |other: &&super::Override| {
                        other.default.is_none()
                            && other.name != name
                            && overrides.iter().all(|(set, _)| *set != other.name)
                    };
                    let declared = self.overrides();
                    let others = Vec::from_iter(declared.iter().filter(is_unset).map(|other| other.name.as_str()));
                    let others =
                        if others.is_empty() { String::new() } else { format!(", and for {}", choices(others)) };
                    format!("override `{name}` has no default; set a value for it{others}")
                }
                other => format!("the overrides do not fit: {}", with_causes(&other)),
            })
        })?;

        let entry = Entry::new(module.into_owned(), info.into_owned()).map_err(|span| {
            let message =
                "acceleration structures, external textures and binding arrays that are written cannot be bound";
            self.source.error_at(message.into(), [(span, "")])
        })?;
        super::rewrite::whole_pointers(entry)
    }

    fn entry_name<'a>(&'a self, wanted: Option<&str>) -> Result<&'a str, ShaderError> {
        let names: Vec<&str> = self.entry_names().collect();
        let all = || choices(names.iter().copied());
        match (wanted, &names[..]) {
            (_, []) => Err("there is no `@compute` entry point".to_owned()),
            (None, [only]) => Ok(*only),
            (None, _) => Err(format!("there are several entry points; choose one of {}", all())),
            (Some(wanted), _) => (names.iter().copied().find(|name| *name == wanted))
                .ok_or_else(|| format!("there is no entry point `{wanted}`; it has {}", all())),
        }
        .map_err(|message| self.source.error(message))
    }

    /// An override's name and value, from a key and a number as WebGPU takes them: the key may be an `@id`, and the
    /// number is converted to the override's type.
    pub(crate) fn override_as_webgpu_sets_it(&self, key: &str, value: f64) -> (String, f64) {
        let mut declared = self.module.overrides.iter().map(|(_, declared)| declared);
        let found = declared.find(|o| o.name.as_deref() == Some(key) || o.id.is_some_and(|id| id.to_string() == key));
        let value = match found.and_then(|found| self.module.types[found.ty].inner.scalar_kind()) {
            Some(ScalarKind::Bool) => f64::from(value != 0.0),
            Some(ScalarKind::Uint | ScalarKind::Sint) => value.trunc(),
            _ => value,
        };
        (found.and_then(|found| found.name.clone()).unwrap_or_else(|| key.into()), value)
    }

    /// The key by which naga knows an override, once `value` is known to fit its type.
    fn override_key(&self, name: &str, value: f64) -> Result<String, ShaderError> {
        let mut declared = self.module.overrides.iter();
        let Some((handle, declared)) = declared.find(|(_, o)| o.name.as_deref() == Some(name)) else {
            let all = choices(self.override_names());
            return Err(self.source.error(format!("there is no override `{name}`; it has {all}")));
        };
        // naga would truncate in silence.
        let fits = match self.module.types[declared.ty].inner.scalar_kind() {
            Some(ScalarKind::Bool) => value == 0.0 || value == 1.0,
            Some(ScalarKind::Uint) => value.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&value),
            Some(ScalarKind::Sint) => value.fract() == 0.0 && (i32::MIN.into()..=i32::MAX.into()).contains(&value),
            _ => value.is_finite(),
        };
        if !fits {
            let span = self.module.overrides.get_span(handle);
            return Err(self.source.error_at(format!("override `{name}` cannot hold {value}"), [(span, "")]));
        }
        Ok(declared.id.map_or_else(|| name.to_owned(), |id| id.to_string()))
    }
}

fn reflect(module: &naga::Module, global: &naga::GlobalVariable, usage: GlobalUse) -> Option<Variable> {
    let written = usage.intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
    let ty = match module.types[global.ty].inner {
        // With one resource for all elements, writes would seem to race.
        TypeInner::BindingArray { .. } if written => return None,
        TypeInner::BindingArray { base, .. } => base,
        _ => global.ty,
    };
    let buffer = |space| Some(Resource::Buffer { space, layout: Layout::of(module, ty)? });
    let resource = match (global.space, &module.types[ty].inner) {
        (AddressSpace::Storage { .. }, _) => buffer(Space::Storage)?,
        (AddressSpace::Uniform, _) => buffer(Space::Uniform)?,
        (AddressSpace::Immediate, _) => buffer(Space::Immediate)?,
        (_, TypeInner::Sampler { comparison: false }) => Resource::Sampler,
        (_, TypeInner::Sampler { comparison: true }) => Resource::ComparisonSampler,
        (_, TypeInner::Image { class: naga::ImageClass::External, .. }) => return None,
        (_, &TypeInner::Image { dim, arrayed, class }) => {
            let (dimensions, view) = match dim {
                naga::ImageDimension::D1 => (1, TextureViewDimension::D1),
                naga::ImageDimension::D2 if arrayed => (2, TextureViewDimension::D2Array),
                naga::ImageDimension::D2 => (2, TextureViewDimension::D2),
                naga::ImageDimension::D3 => (3, TextureViewDimension::D3),
                naga::ImageDimension::Cube if arrayed => (2, TextureViewDimension::CubeArray),
                naga::ImageDimension::Cube => (2, TextureViewDimension::Cube),
            };
            Resource::Texture { dimensions, class, view }
        }
        _ => return None,
    };
    Some(Variable {
        name: global.name.clone()?,
        slot: global.binding.map(|slot| (slot.group, slot.binding)),
        written,
        atomic: has_atomics(module, ty),
        is_binding_array: ty != global.ty,
        is_read: usage.intersects(GlobalUse::READ | GlobalUse::ATOMIC),
        is_writable: matches!(global.space, AddressSpace::Storage { access } if access != StorageAccess::LOAD),
        resource,
    })
}

fn has_atomics(module: &naga::Module, ty: Handle<naga::Type>) -> bool {
    match &module.types[ty].inner {
        TypeInner::Atomic(_) => true,
        TypeInner::Array { base, .. } => has_atomics(module, *base),
        TypeInner::Struct { members, .. } => members.iter().any(|member| has_atomics(module, member.ty)),
        _ => false,
    }
}

impl Entry {
    /// Invocations in one workgroup.
    pub fn invocations(&self) -> u32 {
        self.workgroup_size.into_iter().fold(1, u32::saturating_mul)
    }

    /// Fails with the span of a variable that cannot be bound.
    fn new(module: naga::Module, info: ModuleInfo) -> Result<Self, Span> {
        let mut variables = Vec::new();
        let mut workgroup_bytes = 0;
        for (handle, global) in module.global_variables.iter() {
            let usage = info.get_entry_point(0)[handle];
            match global.space {
                _ if usage.is_empty() => {}
                AddressSpace::Private => {}
                AddressSpace::WorkGroup => {
                    let bytes = module.types[global.ty].inner.try_size(module.to_ctx());
                    // WebGPU charges each variable in units of 16 bytes.
                    workgroup_bytes += u64::from(bytes.unwrap_or(u32::MAX)).next_multiple_of(16);
                }
                _ => variables.push(reflect(&module, global, usage).ok_or(module.global_variables.get_span(handle))?),
            }
        }
        let index_of = |global: Handle<naga::GlobalVariable>| {
            variables.iter().position(|variable| Some(&variable.name) == module.global_variables[global].name.as_ref())
        };
        let samplings = (info.get_entry_point(0).sampling_set.iter())
            .filter_map(|pair| Some(Sampling { texture: index_of(pair.image)?, sampler: index_of(pair.sampler)? }))
            .collect();
        Ok(Self {
            name: module.entry_points[0].name.clone(),
            workgroup_size: module.entry_points[0].workgroup_size,
            workgroup_bytes,
            samplings,
            variables,
            nests_deeply: stack::nests_deeply(&module),
            module,
            info,
        })
    }

    /// With its public fields as its module has them, whatever a caller has done to them.
    pub(crate) fn reflected_again(&self) -> Result<Self, ShaderError> {
        self.rewritten(self.module.clone())
    }

    /// What a pass has made of this entry point.
    pub(super) fn rewritten(&self, module: naga::Module) -> Result<Self, ShaderError> {
        let refuse = |cause: String| ShaderError::plain(format!("`{}` cannot be rewritten: {cause}", self.name));
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
        Self::new(module, info.map_err(|error| refuse(with_causes(error.as_inner())))?)
            .map_err(|_| refuse("a variable cannot be bound".into()))
    }

    /// The variable called `name`.
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.variables.iter().find(|variable| variable.name == name)
    }

    /// A helper, or with `None` the entry point.
    pub(crate) fn typed(&self, function: Option<Handle<Function>>) -> Typed<'_> {
        let module = &self.module;
        match function {
            Some(handle) => Typed { module, function: &module.functions[handle], info: &self.info[handle] },
            None => Typed { module, function: &module.entry_points[0].function, info: self.info.get_entry_point(0) },
        }
    }

    pub(crate) fn nests_deeply(&self) -> bool {
        self.nests_deeply
    }

    /// Callees before callers, and last the entry point, which has no handle.
    pub(super) fn functions(&self) -> impl Iterator<Item = (Option<Handle<Function>>, Typed<'_>)> {
        let helpers = self.module.functions.iter().map(|(handle, _)| Some(handle));
        helpers.chain([None]).map(|handle| (handle, self.typed(handle)))
    }

    fn any_statement(&self, wanted: impl Fn(&Statement) -> bool) -> bool {
        let mut found = false;
        self.functions().for_each(|(_, typed)| {
            walk(&typed.function.body, false, &mut |statement, _, _| found |= wanted(statement))
        });
        found
    }

    pub(crate) fn has_atomic_updates(&self) -> bool {
        self.any_statement(|statement| matches!(statement, Statement::Atomic { .. } | Statement::ImageAtomic { .. }))
    }

    pub(crate) fn has_loops(&self) -> bool {
        self.any_statement(|statement| matches!(statement, Statement::Loop { .. }))
    }

    /// Whether it can tell one row of a grid from another.
    pub(crate) fn reads_y_or_z(&self) -> bool {
        let function = &self.module.entry_points[0].function;
        let info = self.info.get_entry_point(0);
        let is_position = |binding: &Option<Binding>| {
            matches!(binding, Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId | BuiltIn::WorkGroupId)))
        };
        let parts_of = |whole: Handle<Expression>| {
            function.expressions.iter().filter_map(move |(part, expression)| match *expression {
                Expression::AccessIndex { base, index } if base == whole => Some((part, index as usize)),
                _ => None,
            })
        };
        let is_read_past_x = |vector: Handle<Expression>| {
            info[vector].ref_count > parts_of(vector).filter(|(_, axis)| *axis == 0).count()
        };
        function.expressions.iter().any(|(value, expression)| {
            let Expression::FunctionArgument(index) = *expression else { return false };
            let argument = &function.arguments[index as usize];
            let TypeInner::Struct { members, .. } = &self.module.types[argument.ty].inner else {
                return is_position(&argument.binding) && is_read_past_x(value);
            };
            let is_passed_on = info[value].ref_count > parts_of(value).count();
            is_passed_on || parts_of(value).any(|(part, at)| is_position(&members[at].binding) && is_read_past_x(part))
        })
    }

    /// Whether what it does can depend on the size of a subgroup.
    pub(crate) fn uses_subgroups(&self) -> bool {
        let is_builtin = |binding: &Option<Binding>| {
            use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
            matches!(binding, Some(Binding::BuiltIn(NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize)))
        };
        let takes_builtin = self.module.entry_points[0].function.arguments.iter().any(|argument| {
            match &self.module.types[argument.ty].inner {
                TypeInner::Struct { members, .. } => members.iter().any(|member| is_builtin(&member.binding)),
                _ => is_builtin(&argument.binding),
            }
        });
        takes_builtin
            || self.any_statement(|statement| match statement {
                Statement::ControlBarrier(orders) => *orders == naga::Barrier::SUB_GROUP,
                other => matches!(
                    other,
                    Statement::SubgroupBallot { .. }
                        | Statement::SubgroupGather { .. }
                        | Statement::SubgroupCollectiveOperation { .. }
                ),
            })
    }

    /// Whether a loop reads a storage atomic, and so may be waiting for another workgroup.
    pub(crate) fn may_spin(&self) -> bool {
        // By function, callees first.
        let mut readers = Vec::new();
        let mut spins = false;
        for (_, typed) in self.functions() {
            let mut reads_any = false;
            walk(&typed.function.body, false, &mut |statement, _, in_loop| {
                let reads = match statement {
                    Statement::Call { function, .. } => readers[function.index()],
                    other => reads_storage_atomic(typed, other),
                };
                reads_any |= reads;
                spins |= reads && in_loop;
            });
            readers.push(reads_any);
        }
        spins
    }
}

fn reads_storage_atomic(typed: Typed<'_>, statement: &Statement) -> bool {
    let expressions = &typed.function.expressions;
    let is_storage_atomic = |pointer| {
        let Expression::GlobalVariable(global) = expressions[root(typed.function, pointer)] else { return false };
        matches!(typed.module.global_variables[global].space, AddressSpace::Storage { .. })
            && matches!(typed.pointee(pointer), TypeInner::Atomic(_))
    };
    let loads_one = |value| matches!(expressions[value], Expression::Load { pointer } if is_storage_atomic(pointer));
    match *statement {
        Statement::Emit(ref values) => values.clone().any(loads_one),
        Statement::Atomic { pointer, result: Some(result), .. } => {
            typed.info[result].ref_count > 0 && is_storage_atomic(pointer)
        }
        _ => false,
    }
}
