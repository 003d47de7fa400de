//! What the head of a SPIR-V module declares. The Vulkan layer compiles this file too.

use std::collections::{BTreeMap, HashMap, HashSet};

use spirv::{Decoration, ExecutionMode, Op, SourceLanguage, StorageClass};

use super::binding::Slot;

const HEADER_WORDS: usize = 5;

#[derive(Default)]
pub(crate) struct Reflection {
    /// By descriptor set and binding.
    pub(crate) variables: BTreeMap<Slot, Variable>,
    pub(crate) has_push_constants: bool,
    pub(crate) workgroup_size: Option<[u32; 3]>,
    /// The file's name and its text, which naga adds under wgpu's debug flag.
    pub(crate) wgsl: Option<(String, String)>,
    /// By name. wgpu has made each override one.
    pub(crate) constants: HashMap<String, Constant>,
}

pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) is_read_only: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Constant {
    Integer(i64),
    Half(u16),
    Float(f64),
}

/// Each one's opcode and operands.
fn instructions(words: &[u32]) -> impl Iterator<Item = (Option<Op>, &[u32])> {
    let mut rest = words.get(HEADER_WORDS..).unwrap_or_default();
    std::iter::from_fn(move || {
        let head = *rest.first()?;
        let (instruction, later) = rest.split_at_checked((head >> u16::BITS).max(1) as usize)?;
        rest = later;
        Some((Op::from_u32(head & u32::from(u16::MAX)), &instruction[1..]))
    })
}

fn text_bytes(words: &[u32]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).take_while(|byte| *byte != 0)
}

fn text(words: &[u32]) -> String {
    String::from_utf8_lossy(&Vec::from_iter(text_bytes(words))).into()
}

/// `ty` is the instruction that declares its type.
fn constant(ty: (Op, &[u32]), words: &[u32]) -> Option<Constant> {
    Some(match (ty, words) {
        ((Op::TypeInt, [_, 0]), [bits]) => Constant::Integer((*bits).into()),
        ((Op::TypeInt, _), [bits]) => Constant::Integer(bits.cast_signed().into()),
        ((Op::TypeFloat, [16, ..]), [bits]) => Constant::Half(*bits as u16),
        ((Op::TypeFloat, _), [bits]) => Constant::Float(f32::from_bits(*bits).into()),
        ((Op::TypeFloat, _), [low, high]) => {
            Constant::Float(f64::from_bits(u64::from(*high) << u32::BITS | u64::from(*low)))
        }
        _ => return None,
    })
}

pub(crate) fn reflect(words: &[u32]) -> Reflection {
    let mut reflection = Reflection::default();
    // All by id. Equal constants share one, and so it may have several names.
    let mut names: HashMap<u32, Vec<String>> = HashMap::new();
    let mut strings = HashMap::new();
    let mut sets = HashMap::new();
    let mut bindings = HashMap::new();
    let mut read_only = HashSet::new();
    let mut types = HashMap::new();
    let mut constants = HashMap::new();
    let mut wgsl: Option<(u32, Vec<u8>)> = None;
    for (op, operands) in instructions(words) {
        match (op, operands) {
            (Some(Op::Function), _) => break,
            (Some(Op::Name), [id, name @ ..]) => names.entry(*id).or_default().push(text(name)),
            (Some(Op::String), [id, string @ ..]) => drop(strings.insert(*id, text(string))),
            // Older versions of naga leave the language unknown.
            (Some(Op::Source), [language, _version, file, source @ ..])
                if [SourceLanguage::WGSL as u32, SourceLanguage::Unknown as u32].contains(language) =>
            {
                wgsl = Some((*file, text_bytes(source).collect()));
            }
            (Some(Op::SourceContinued), more) => {
                wgsl.iter_mut().for_each(|(_, source)| source.extend(text_bytes(more)))
            }
            (Some(Op::ExecutionMode), &[_, mode, x, y, z]) if mode == ExecutionMode::LocalSize as u32 => {
                reflection.workgroup_size = Some([x, y, z]);
            }
            (Some(Op::Decorate), [id, decoration, rest @ ..]) => match (Decoration::from_u32(*decoration), rest) {
                (Some(Decoration::DescriptorSet), [set]) => _ = sets.insert(*id, *set),
                (Some(Decoration::Binding), [binding]) => _ = bindings.insert(*id, *binding),
                (Some(Decoration::NonWritable), _) => _ = read_only.insert(*id),
                _ => {}
            },
            (Some(op @ (Op::TypeInt | Op::TypeFloat)), [id, rest @ ..]) => _ = types.insert(*id, (op, rest)),
            (Some(Op::Constant), [ty, id, value @ ..]) => {
                constants.extend(types.get(ty).and_then(|ty| Some((*id, constant(*ty, value)?))));
            }
            (Some(op @ (Op::ConstantTrue | Op::ConstantFalse)), [_, id]) => {
                constants.insert(*id, Constant::Integer((op == Op::ConstantTrue).into()));
            }
            (Some(Op::ConstantNull), [_, id]) => _ = constants.insert(*id, Constant::Integer(0)),
            (Some(Op::Variable), [_, _, class, ..]) => {
                reflection.has_push_constants |= *class == StorageClass::PushConstant as u32;
            }
            _ => {}
        }
    }
    for (id, binding) in bindings {
        let name = names.get(&id).map(|names| names[0].clone()).unwrap_or_default();
        let slot = (sets.get(&id).copied().unwrap_or(0), binding);
        reflection.variables.insert(slot, Variable { name, is_read_only: read_only.contains(&id) });
    }
    for (id, constant) in constants {
        reflection.constants.extend(names.remove(&id).into_iter().flatten().map(|name| (name, constant)));
    }
    reflection.wgsl =
        wgsl.map(|(file, source)| (strings.remove(&file).unwrap_or_default(), String::from_utf8_lossy(&source).into()));
    reflection
}
