//! Changing a captured dispatch, to try other inputs or to tune it.

use anyhow::{Result, bail};

use crate::job::notation::override_value;
use crate::job::prepare::{PreparedPass, list};
use crate::job::{Job, PassGrid};
use crate::shader::{Shader, Source};

/// `source` with another value for its module's constant `name`, if it has one. Every line keeps its number.
fn with_constant(shader: &Shader, name: &str, value: &str) -> Option<Source> {
    let source = shader.source();
    let initialiser = shader.constant_initialiser(name)?;
    let mut text = source.text().to_owned();
    let line_ends = "\n".repeat(text[initialiser.clone()].matches('\n').count());
    // `16` would change the type of a constant that was `8u`.
    let old_value = text[initialiser.clone()].trim();
    let suffix = old_value.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let had_type_suffix = ["u", "i", "f", "h"].contains(&suffix);
    let is_bare_number = value.parse::<f64>().is_ok();
    let suffix = if had_type_suffix && is_bare_number { suffix } else { "" };
    text.replace_range(initialiser, &format!(" {value}{suffix}{line_ends}"));
    Some(Source::new(source.name(), &text))
}

impl Job {
    /// Adds the one pass of `captured`, and the inputs that this job lacks. Each of `settings` is an override or, as
    /// generated shaders seldom have those, a constant. Without a `grid`, it launches the invocations that it did.
    pub(crate) fn add_captured(
        &mut self,
        mut captured: Self,
        settings: &[(String, String)],
        grid: Option<PassGrid>,
    ) -> Result<()> {
        let mut pass = captured.passes.remove(0);
        let threads = PreparedPass::new(&pass)?.threads();
        pass.grid = grid.unwrap_or(PassGrid::Threads(threads));
        for (name, value) in settings {
            let shader = Shader::parse(pass.source.clone(), naga::valid::Capabilities::all())?;
            if shader.override_names().any(|known| known == name) {
                pass.overrides.extend([override_value(name, value)?]);
            } else if let Some(source) = with_constant(&shader, name, value) {
                pass.source = source;
            } else {
                bail!(
                    "the kernel has no override or constant `{name}`; its overrides are {}",
                    list(shader.override_names())
                );
            }
        }
        // A variable that is given another input is bound to all of that.
        pass.windows.retain(|variable, _| !self.inputs.contains_key(pass.aliases.get(variable).unwrap_or(variable)));
        for variable in self.inputs.keys() {
            pass.aliases.remove(variable);
            pass.windows.remove(variable);
        }
        for (name, input) in captured.inputs {
            self.inputs.entry(name).or_insert(input);
        }
        self.passes.push(pass);
        Ok(())
    }
}
