//! Giving imported declarations their own names back, in place of mangled ones.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use super::packages::ModuleFile;
use super::{Linked, name_of};
use crate::shader::tokens::{mentions, tokens};

/// The names in one declaration.
#[derive(Default)]
struct Names {
    all: HashSet<String>,
    /// Locals, parameters and members, unless something of that name is called too.
    only_local: HashSet<String>,
}

impl Names {
    fn of(declaration: &Linked) -> Self {
        let found = mentions(&tokens(&declaration.printed));
        let mut names = Self::default();
        names.all.extend(found.iter().map(|mention| mention.name.text.to_owned()));
        let declared = found.iter().filter(|mention| mention.is_declaration);
        names.only_local.extend(declared.map(|mention| mention.name.text.to_owned()));
        for called in found.iter().filter(|mention| mention.is_call) {
            names.only_local.remove(called.name.text);
        }
        names
    }

    /// Whether it would mean something else if `mangled` were called `wanted`.
    fn would_confuse(&self, mangled: &str, wanted: &str) -> bool {
        self.all.contains(wanted) && (self.all.contains(mangled) || !self.only_local.contains(wanted))
    }
}

/// A name that would clash with another, or be shadowed, gets that of its module before it.
pub(super) fn restore(declarations: &mut [Linked], files: &[Rc<ModuleFile>]) {
    let names = Vec::from_iter(declarations.iter().map(Names::of));
    let mut taken = HashSet::<String>::from_iter(declarations.iter().filter_map(|linked| name_of(&linked.syntax)));
    let mut renamed = HashMap::new();
    for linked in declarations.iter().filter(|linked| linked.module > 0) {
        let Some((mangled, own)) = name_of(&linked.syntax).zip(name_of(&linked.original)) else { continue };
        let module = Path::new(&files[linked.module].name).file_stem().unwrap_or_default();
        let qualified = format!("{}_{own}", module.display());
        let is_free = |wanted: &String| {
            !taken.contains(wanted) && names.iter().all(|names| !names.would_confuse(&mangled, wanted))
        };
        if let Some(wanted) = [own, qualified].into_iter().find(is_free) {
            taken.insert(wanted.clone());
            renamed.insert(mangled, wanted);
        }
    }
    for linked in declarations {
        let printed = linked.printed.clone();
        for token in tokens(&printed).into_iter().rev() {
            if let Some(name) = renamed.get(token.text) {
                linked.printed.replace_range(token.start..token.end(), name);
            }
        }
    }
}
