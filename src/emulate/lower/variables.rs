//! Giving variables and builtins their places.

use std::rc::Rc;

use naga::{AddressSpace, BuiltIn, Expression, Function, GlobalVariable, Handle, Scalar, Type, TypeInner};

use super::pointer::Pointer;
use super::{Lowered, Lowering, Value, unsupported};
use crate::emulate::facts::{CONSTANT, Dependence, NON_UNIFORM};
use crate::emulate::functions;
use crate::emulate::program::{Instruction, Marking, Operation, Preset};
use crate::emulate::resources::Binding;
use crate::emulate::sites::{MemorySpace, Storage, TrackedVariable};
use crate::gpu::Result;

/// Variables start on the widest access's boundary.
const VARIABLE_ALIGNMENT_BYTES: u64 = 16;

/// What is the same variable in every call of its function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum LocalKey {
    Variable(Option<Handle<Function>>, Handle<naga::LocalVariable>),
    /// A value that is indexed.
    Value(Option<Handle<Function>>, Handle<Expression>),
    Constant(Handle<naga::Constant>),
}

/// Takes `bytes` from the end of a memory of `total_bytes`, and gives their offset.
fn reserve(total_bytes: &mut u64, bytes: u64) -> u64 {
    let offset_bytes = *total_bytes;
    *total_bytes += bytes.next_multiple_of(VARIABLE_ALIGNMENT_BYTES);
    offset_bytes
}

impl Lowering<'_> {
    pub(super) fn track(&mut self, name: &str, space: MemorySpace, storage: Storage, bytes: u64) -> usize {
        self.program.variables.push(TrackedVariable {
            name: name.into(),
            space,
            storage,
            bytes,
            texels: None,
            steers: false,
        });
        let contents = self.graph.node([], Dependence::Contents);
        self.graph.contents.push(contents);
        self.program.variables.len() - 1
    }

    pub(super) fn size_bytes(&self, inner: &TypeInner) -> u64 {
        if let TypeInner::CooperativeMatrix { .. } = inner { 0 } else { inner.size(self.module.to_ctx()).into() }
    }

    pub(super) fn declare_globals(&mut self) -> Result<()> {
        let module = self.module;
        let uses = self.frame.typed.info;
        for (handle, global) in module.global_variables.iter() {
            let is_used = !uses[handle].is_empty() || self.binding_of(global).is_some();
            let lowered = match global.space {
                // Only a pointer that is never followed can name it.
                _ if !is_used => {
                    let variable = self.track("", MemorySpace::Local, Storage::Registers, 0);
                    Lowered::Pointer(Pointer::to_memory(variable, module.types[global.ty].inner.clone()).into())
                }
                AddressSpace::Private => {
                    let initial = global.init.map(|init| self.global_constant(init)).transpose()?;
                    let variable = self.track_own(global.name.as_deref(), global.ty);
                    Lowered::Pointer(self.own_variable(variable, global.ty, initial.as_deref())?)
                }
                _ if let TypeInner::BindingArray { base, .. } = module.types[global.ty].inner => {
                    Lowered::Bindings(self.shared_variable(global, base)?.into())
                }
                _ => self.shared_variable(global, global.ty)?,
            };
            self.globals.push(lowered);
        }
        Ok(())
    }

    fn binding_of(&self, global: &GlobalVariable) -> Option<Binding> {
        let index = self.entry.variables.iter().position(|variable| Some(&variable.name) == global.name.as_ref())?;
        Some(self.resources.bindings[index])
    }

    fn shared_variable(&mut self, global: &GlobalVariable, ty: Handle<Type>) -> Result<Lowered> {
        let name = global.name.as_deref().unwrap_or_default();
        let inner = &self.module.types[ty].inner;
        let variable = match (global.space, self.binding_of(global)) {
            (AddressSpace::WorkGroup, _) => {
                let bytes = self.size_bytes(inner);
                let offset_bytes = reserve(&mut self.program.workgroup_bytes, bytes);
                self.track(name, MemorySpace::Shared, Storage::Workgroup { offset_bytes }, bytes)
            }
            (_, Some(Binding::Sampler(sampling))) => return Ok(Lowered::Sampler(sampling)),
            (_, Some(Binding::Texture { memory, shape })) => {
                return self.texture(name, inner, memory, shape);
            }
            (space, Some(Binding::Buffer { memory, offset_bytes, bytes })) => {
                let space = if matches!(space, AddressSpace::Storage { .. }) {
                    MemorySpace::Global
                } else {
                    MemorySpace::Constant
                };
                self.track(name, space, Storage::Bound { memory, offset_bytes }, bytes)
            }
            _ => return Err(unsupported(&format!("a variable such as `{name}`"))),
        };
        let mut pointer = Pointer::to_memory(variable, inner.clone());
        pointer.may_differ = match global.space {
            AddressSpace::Storage { access } => access.contains(naga::StorageAccess::STORE),
            space => space == AddressSpace::WorkGroup,
        };
        Ok(Lowered::Pointer(pointer.into()))
    }

    fn holds_array(&self, ty: Handle<Type>) -> bool {
        match &self.module.types[ty].inner {
            TypeInner::Array { .. } => true,
            TypeInner::Struct { members, .. } => members.iter().any(|member| self.holds_array(member.ty)),
            _ => false,
        }
    }

    /// A variable that each invocation has its own of. Arrays go to memory, and all else to registers.
    fn track_own(&mut self, name: Option<&str>, ty: Handle<Type>) -> usize {
        let bytes = self.size_bytes(&self.module.types[ty].inner);
        let storage = match self.holds_array(ty) {
            true => Storage::Invocation { offset_bytes: reserve(&mut self.program.invocation_bytes, bytes) },
            false => Storage::Registers,
        };
        self.track(name.unwrap_or("a temporary"), MemorySpace::Local, storage, bytes)
    }

    /// Starts the life of an invocation's own variable, as `initial` or as zero.
    fn own_variable(&mut self, variable: usize, ty: Handle<Type>, initial: Option<&[Value]>) -> Result<Rc<Pointer>> {
        let inner = &self.module.types[ty].inner;
        let is_in_memory = self.program.variables[variable].storage != Storage::Registers;
        let pointer = match is_in_memory {
            true => Pointer::to_memory(variable, inner.clone()),
            false => Pointer::to_registers(variable, inner.clone(), self.variable_registers(inner)),
        };
        match initial {
            Some(values) => self.store(&pointer, values)?,
            None if is_in_memory => self.push(Instruction::Clear { variable }),
            None => {
                let zeros = self.zeros(inner);
                self.store(&pointer, &zeros)?;
            }
        }
        Ok(pointer.into())
    }

    pub(super) fn declare_locals(&mut self) -> Result<()> {
        for (handle, local) in self.frame.typed.function.local_variables.iter() {
            let key = LocalKey::Variable(self.frame.handle, handle);
            let variable = match self.local_variables.get(&key) {
                Some(known) => *known,
                None => self.track_own(local.name.as_deref(), local.ty),
            };
            self.local_variables.insert(key, variable);
            let initial = local.init.map(|init| self.data(init)).transpose()?;
            let pointer = self.own_variable(variable, local.ty, initial.as_deref())?;
            self.frame.locals.push(pointer);
        }
        Ok(())
    }

    /// The name and space under which an index into the value `root` is reported.
    pub(super) fn track_value(&mut self, root: Handle<Expression>) -> usize {
        let function = self.frame.typed.function;
        let (key, name, space) = match function.expressions[root] {
            Expression::Constant(constant) => {
                (LocalKey::Constant(constant), self.module.constants[constant].name.as_ref(), MemorySpace::Constant)
            }
            Expression::FunctionArgument(index) => (
                LocalKey::Value(self.frame.handle, root),
                function.arguments[index as usize].name.as_ref(),
                MemorySpace::Local,
            ),
            _ => (LocalKey::Value(self.frame.handle, root), function.named_expressions.get(&root), MemorySpace::Local),
        };
        if let Some(known) = self.local_variables.get(&key) {
            return *known;
        }
        let bytes = self.size_bytes(self.type_of(root));
        let variable = self.track(name.map_or("a temporary", String::as_str), space, Storage::Registers, bytes);
        self.local_variables.insert(key, variable);
        variable
    }

    pub(super) fn builtin_arguments(&mut self) -> Result<Vec<Lowered>> {
        let mut arguments = Vec::new();
        for argument in &self.frame.typed.function.arguments {
            let bindings = match &self.module.types[argument.ty].inner {
                TypeInner::Struct { members, .. } => members.iter().map(|member| &member.binding).collect(),
                _ => vec![&argument.binding],
            };
            let mut values = Vec::new();
            for binding in bindings {
                let Some(naga::Binding::BuiltIn(builtin)) = binding else { return Err(unsupported("this argument")) };
                values.extend(self.builtin(*builtin)?);
            }
            arguments.push(values.into());
        }
        Ok(arguments)
    }

    pub(super) fn by_lane(&mut self, preset: Preset) -> Value {
        self.preset(preset, Scalar::U32, NON_UNIFORM)
    }

    fn builtin(&mut self, builtin: BuiltIn) -> Result<Vec<Value>> {
        let size = self.program.workgroup_size;
        let width = self.program.subgroup_size;
        let group_id = |this: &mut Self, axis| this.preset(Preset::WorkgroupId { axis }, Scalar::U32, CONSTANT);
        Ok(match builtin {
            BuiltIn::LocalInvocationIndex => vec![self.by_lane(Preset::LocalIndex)],
            BuiltIn::LocalInvocationId => (0..3).map(|axis| self.by_lane(Preset::LocalId { axis })).collect(),
            BuiltIn::WorkGroupId => (0..3).map(|axis| group_id(self, axis)).collect(),
            BuiltIn::NumWorkGroups => self.resources.groups.map(|count| self.word(count)).into(),
            BuiltIn::WorkGroupSize => size.map(|extent| self.word(extent)).into(),
            BuiltIn::GlobalInvocationId => {
                let mut id = Vec::new();
                for (axis, extent) in size.into_iter().enumerate() {
                    let operands = [group_id(self, axis), self.word(extent), self.by_lane(Preset::LocalId { axis })];
                    let function = functions::MULTIPLY_ADD;
                    id.push(self.compute(Operation::MultiplyAdd, function, &operands, Scalar::U32, Marking::Drop));
                }
                id
            }
            BuiltIn::SubgroupSize => vec![self.word(width as u32)],
            BuiltIn::NumSubgroups => vec![self.word(self.program.invocations().div_ceil(width) as u32)],
            BuiltIn::SubgroupId => vec![self.by_lane(Preset::SubgroupId)],
            BuiltIn::SubgroupInvocationId => vec![self.by_lane(Preset::SubgroupLane)],
            other => return Err(unsupported(&format!("the builtin {other:?}"))),
        })
    }
}
