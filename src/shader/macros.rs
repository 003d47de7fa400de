//! The macros that a shader tests, and those that it needs and was not given.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::tokens::{mentions, tokens, without_comments};
use super::{Location, ShaderError, Source, choices};

#[derive(Clone, Debug, Default)]
pub(crate) struct MacroUse {
    /// The names in conditions, whichever arm they lie in.
    pub(crate) tested: BTreeSet<String>,
    /// Those whose value is asked for, each with its first use if that is known.
    pub(super) lacking: BTreeMap<String, Option<Location>>,
}

impl MacroUse {
    pub(super) fn note_condition(&mut self, condition: &str) {
        let names = mentions(&tokens(condition)).into_iter().map(|mention| mention.name.text);
        let is_macro = |name: &&str| !["defined", "true", "false", "if", "ifdef", "ifndef"].contains(name);
        self.tested.extend(names.filter(is_macro).map(String::from));
    }
}

/// None of WGSL's own names is in capitals, but for the ray flags of naga.
fn looks_like_macro(name: &str) -> bool {
    name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase) && !name.starts_with("RAY_")
}

impl Source {
    /// The macros that were asked for by name, and the words in capitals that nothing declares.
    pub(crate) fn lacking_macros(&self) -> BTreeSet<String> {
        let code = without_comments(self.text());
        let all = mentions(&tokens(&code));
        let declared: HashSet<&str> =
            all.iter().filter(|mention| mention.is_declaration).map(|mention| mention.name.text).collect();
        let names = all.iter().map(|mention| mention.name.text);
        let undeclared = names.filter(|name| looks_like_macro(name) && !declared.contains(name));
        undeclared.map(String::from).chain(self.macros.lacking.keys().cloned()).collect()
    }

    /// What to tell of [`Self::lacking_macros`], if there are any.
    pub(super) fn lack_of_macros(&self) -> Option<String> {
        let lacking = self.lacking_macros();
        let names = choices(lacking.iter().map(String::as_str));
        match lacking.len() {
            0 => None,
            1 => Some(format!("{names} is not defined; define it")),
            _ => Some(format!("{names} are not defined; define them")),
        }
    }

    pub(crate) fn with_every_macro_defined(self) -> Result<Self, ShaderError> {
        let Some(first) = self.macros.lacking.values().next() else { return Ok(self) };
        let message = self.lack_of_macros().unwrap_or_default();
        Err(match self.lines().find(|(location, _)| Some(*location) == first.as_ref()) {
            Some((location, text)) => ShaderError::on_line(message, location.clone(), text),
            None => self.error(message),
        })
    }
}
