//! WESL: the `wesl` crate links the modules, and its output is put back on the lines that it came from.

mod names;
mod packages;
mod placing;

use std::collections::BTreeSet;
use std::path::Path;

use wesl::error::UsageError;
use wesl::syntax::{GlobalDeclaration, GlobalDeclarationNode};
use wesl::{CompileOptions, CompileResult, Error, Features};

use self::packages::{ModuleFile, Packages, is_constants};
use self::placing::PlacedLine;
use super::macros::MacroUse;
use super::preprocess::blank_comments;
use super::tokens::{tokens, without_comments};
use super::{Location, Preprocessor, ShaderError, Source, choices, on_deep_stack};

/// One declaration that the entry points use.
struct Linked {
    /// As `wesl` prints it.
    printed: String,
    /// With its conditions settled.
    syntax: GlobalDeclarationNode,
    /// As it was written.
    original: GlobalDeclarationNode,
    /// Its place among the modules.
    module: usize,
}

fn name_of(declaration: &GlobalDeclaration) -> Option<String> {
    let ident = match declaration {
        GlobalDeclaration::Declaration(value) => &value.ident,
        GlobalDeclaration::TypeAlias(alias) => &alias.ident,
        GlobalDeclaration::Struct(structure) => &structure.ident,
        GlobalDeclaration::Function(function) => &function.ident,
        _ => return None,
    };
    Some(ident.to_string())
}

/// Links `text`, the contents of the file at `path`, with what it imports.
pub(super) fn link(options: &Preprocessor, path: &Path, text: &str) -> Result<Source, ShaderError> {
    on_deep_stack(|| {
        let mut packages = Packages::new(options, path, text)?;
        let result = compile(options, &mut packages, path)?;
        Ok(source_of(&result, &packages, path))
    })
}

/// A constant that is not defined gets a stand-in, so that one run finds all that are lacking.
fn compile(options: &Preprocessor, packages: &mut Packages<'_>, path: &Path) -> Result<CompileResult, ShaderError> {
    let mut features = Features::new();
    for (name, value) in &options.defines {
        features.set(name, !["0", "false"].contains(&value.trim()));
    }
    // naga validates the result, and knows more built-ins.
    let compiling =
        CompileOptions { features, validate: false, visibility: false, sourcemap: false, ..Default::default() };
    loop {
        let diagnostic = match wesl::compile(&packages.main, &compiling, packages) {
            Ok(result) => return Ok(result),
            Err(error) => error.diagnostic(),
        };
        if let Some(refusal) = packages.take_refusal() {
            return Err(refusal);
        }
        if let Error::UsageError(UsageError::NotFound(module, name)) = &*diagnostic.error
            && is_constants(module)
            && packages.lacking.insert(name.clone())
        {
            continue;
        }
        let mut message = diagnostic.error.to_string();
        if let Error::UsageError(UsageError::NotFound(module, _)) = &*diagnostic.error {
            let mut macros = MacroUse::default();
            note_conditions(&packages.file(module), &mut macros);
            if !macros.tested.is_empty() {
                let tested = choices(macros.tested.iter().map(String::as_str));
                message += &format!("; it may need one of the macros that it tests: {tested}");
            }
        }
        return Err(ShaderError::plain(format!("{}: {message}", path.display())));
    }
}

fn source_of(result: &CompileResult, packages: &Packages<'_>, path: &Path) -> Source {
    // `wesl` finds the modules in no fixed order. The main one is first.
    let mut modules = Vec::from_iter(&result.modules);
    modules[1..].sort_by_key(|module| module.path.to_string());
    let files = Vec::from_iter(modules.iter().map(|module| packages.file(&module.path)));

    let mut declarations = Vec::new();
    for (index, (module, file)) in modules.iter().zip(&files).enumerate() {
        for syntax in wesl::pass::link(std::slice::from_ref(module), Some(&result.used_items)).global_declarations {
            let original = file.declarations.get(&syntax.span().start).unwrap_or(&syntax).clone();
            declarations.push(Linked { printed: syntax.node().to_string(), syntax, original, module: index });
        }
    }
    names::restore(&mut declarations, &files);

    let directives = BTreeSet::from_iter(result.syntax.global_directives.iter().map(ToString::to_string));
    let mut directives = String::from_iter(directives);
    let mut source = Source::empty(&path.display().to_string());
    for (index, file) in files.iter().enumerate() {
        let own = Vec::from_iter(declarations.iter().filter(|declaration| declaration.module == index));
        let placed = placing::lines(&file.text, &own);
        let name: std::sync::Arc<str> = file.name.as_str().into();
        let mut comment_depth = 0;
        for ((code, written), line) in placed.into_iter().zip(file.text.lines()).zip(1..) {
            let written_code = blank_comments(written, &mut comment_depth);
            // Of an imported module, only what is used is listed.
            let Some(PlacedLine { code, substitutions }) = code.or_else(|| (index == 0).then(PlacedLine::default))
            else {
                continue;
            };
            let code = std::mem::take(&mut directives) + &code;
            let location = Location { file: name.clone(), line };
            if code.is_empty() && !written_code.trim().is_empty() {
                source.leave_out(written, location);
            } else {
                source.push_line(&code, written, location, substitutions);
            }
        }
        source.files.extend(file.path.clone());
        note_conditions(file, &mut source.macros);
    }
    source.macros.lacking.extend(packages.lacking.iter().map(|name| (name.clone(), None)));
    source
}

/// Notes what stands in the brackets of each `@if` and `@elif`.
fn note_conditions(file: &ModuleFile, macros: &mut MacroUse) {
    let code = without_comments(&file.text);
    let all = tokens(&code);
    let is_attribute = |index: &usize| all[index - 1].text == "@" && ["if", "elif"].contains(&all[*index].text);
    let condition = |index: usize| {
        let mut depth = 0;
        let inside = all[index + 1..].iter().map(|token| token.text).take_while(|text| {
            depth += i32::from(*text == "(") - i32::from(*text == ")");
            depth > 0
        });
        Vec::from_iter(inside).join(" ")
    };
    (1..all.len()).filter(is_attribute).for_each(|index| macros.note_condition(&condition(index)));
}
