//! Finding the file of a WESL module.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use wesl::Resolver;
use wesl::error::ResolveError;
use wesl::syntax::{GlobalDeclaration, GlobalDeclarationNode, ModulePath, PathOrigin, Span, TranslationUnit};
use wesl::toml_cfg::WeslToml;

use crate::shader::preprocess::MAX_FILES;
use crate::shader::{Preprocessor, ShaderError, Source, limits};

const MANIFEST: &str = "wesl.toml";
/// The package through which `wesl` and Bevy give macros' values.
const CONSTANTS: &str = "constants";
/// Where a Rust crate keeps its modules.
const SOURCES: &str = "src";

pub(super) struct ModuleFile {
    /// As messages show it.
    pub(super) name: String,
    /// The macros' module has none.
    pub(super) path: Option<PathBuf>,
    /// With plain line ends.
    pub(super) text: String,
    /// As they were written, with those in `@if(…) { … }` blocks, by where they start.
    pub(super) declarations: BTreeMap<usize, GlobalDeclarationNode>,
}

impl ModuleFile {
    fn new(name: &str, path: Option<&Path>, text: &str) -> Result<Rc<Self>, ShaderError> {
        let source = Source::new(name, text);
        limits::check_text(&source)?;
        let refuse = |message: String, span: Span| source.error_at(message, [(naga::Span::from(span.range()), "")]);
        let parsed = source.text().parse::<TranslationUnit>();
        let mut open = parsed.map_err(|error| refuse(error.to_string(), error.span))?.global_declarations;
        let mut declarations = BTreeMap::new();
        while let Some(declaration) = open.pop() {
            match declaration.node() {
                GlobalDeclaration::Compound(block) => match &block.attributes[..] {
                    [only] if only.is_condcomp() => open.extend(block.body.iter().cloned()),
                    // `wesl` would panic.
                    _ => {
                        return Err(refuse(
                            "a block here takes one `@if`, `@elif` or `@else`".into(),
                            declaration.span(),
                        ));
                    }
                },
                _ => drop(declarations.insert(declaration.span().start, declaration)),
            }
        }
        Ok(Rc::new(Self { name: name.into(), path: path.map(Into::into), text: source.text().into(), declarations }))
    }

    fn of_file(path: &Path, text: &str) -> Result<Rc<Self>, ShaderError> {
        Self::new(&path.display().to_string(), Some(path), text)
    }
}

pub(super) struct Packages<'a> {
    options: &'a Preprocessor,
    /// What `package::` stands for.
    own_root: PathBuf,
    pub(super) main: ModulePath,
    /// Constants that were asked for, and are not defined.
    pub(super) lacking: BTreeSet<String>,
    files: RefCell<HashMap<ModulePath, Rc<ModuleFile>>>,
    /// Why a module could not be given, in our own words.
    refusal: RefCell<Option<ShaderError>>,
}

pub(super) fn is_constants(module: &ModulePath) -> bool {
    matches!(&module.origin, PathOrigin::Package(name) if name == CONSTANTS) && module.components.is_empty()
}

fn real(folder: &Path) -> PathBuf {
    folder.join(".").canonicalize().unwrap_or_else(|_| folder.into())
}

/// The folder of the modules of the package in `folder`.
fn root_of(folder: &Path) -> Result<PathBuf, ShaderError> {
    let manifest = folder.join(MANIFEST);
    if manifest.is_file() {
        let read = WeslToml::from_file(&manifest);
        let read = read.map_err(|error| ShaderError::plain(format!("{}: {error}", manifest.display())))?;
        return Ok(folder.join(read.package.root).components().collect());
    }
    Ok(Some(folder.join(SOURCES)).filter(|sources| sources.is_dir()).unwrap_or_else(|| folder.into()))
}

/// The root of the package that the file in `folder` belongs to: the nearest that a manifest or an include folder names.
fn own_root(folder: &Path, includes: &[PathBuf]) -> Result<PathBuf, ShaderError> {
    let folder_really = real(folder);
    for ancestor in folder_really.ancestors() {
        let is_its_own = |include: &&PathBuf| real(include) == ancestor;
        let as_crate = |include: &PathBuf| {
            let is_crate = ancestor.parent() == Some(&real(include)) && ancestor.join(SOURCES).is_dir();
            is_crate.then_some(include.join(ancestor.file_name()?))
        };
        let included = includes.iter().find(is_its_own).cloned().or_else(|| includes.iter().find_map(as_crate));
        let package = included.or_else(|| ancestor.join(MANIFEST).is_file().then(|| ancestor.into()));
        if let Some(root) = package.as_deref().map(root_of).transpose()?
            && folder_really.starts_with(real(&root))
        {
            return Ok(root);
        }
    }
    Ok(folder.into())
}

impl<'a> Packages<'a> {
    pub(super) fn new(options: &'a Preprocessor, path: &Path, text: &str) -> Result<Self, ShaderError> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let own_root = own_root(folder, &options.folders)?;
        let folder_really = real(folder);
        let within = folder_really.strip_prefix(real(&own_root)).unwrap_or(Path::new(""));
        let components = within.iter().chain(path.file_stem()).map(|name| name.to_string_lossy().into_owned());
        let main = ModulePath::new(PathOrigin::Absolute, components.collect());
        let files = HashMap::from([(main.clone(), ModuleFile::of_file(path, text)?)]);
        Ok(Self { options, own_root, main, lacking: BTreeSet::new(), files: files.into(), refusal: None.into() })
    }

    /// Of a module that has been loaded.
    pub(super) fn file(&self, module: &ModulePath) -> Rc<ModuleFile> {
        self.files.borrow()[&self.canonical_path(module)].clone()
    }

    pub(super) fn take_refusal(&self) -> Option<ShaderError> {
        self.refusal.take()
    }

    /// A package is an include folder, or a folder in one, of that name.
    fn package_folder(&self, name: &str) -> Option<PathBuf> {
        let is_named =
            |folder: &Path| folder.file_name().is_some_and(|own| own.to_string_lossy().replace('-', "_") == name);
        let in_include = |include: &PathBuf| {
            let include_really = real(include);
            let package = if include_really.ends_with(SOURCES) { include_really.parent()? } else { &include_really };
            let inner = [name.to_owned(), name.replace('_', "-")].map(|spelling| include.join(spelling));
            is_named(package).then(|| include.clone()).or_else(|| inner.into_iter().find(|inner| inner.is_dir()))
        };
        self.options.folders.iter().find_map(in_include)
    }

    fn constants(&self) -> Result<Rc<ModuleFile>, ShaderError> {
        let stand_ins = self.lacking.iter().map(|name| (name.as_str(), "1"));
        let defined = self.options.defines.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let lines = defined.chain(stand_ins).map(|(name, value)| format!("const {name} = {value};\n"));
        // A macro that only conditions test may have any value.
        let lines = BTreeSet::from_iter(lines.filter(|line| line.parse::<TranslationUnit>().is_ok()));
        ModuleFile::new(CONSTANTS, None, &String::from_iter(lines))
    }

    fn load(&self, module: &ModulePath) -> Result<Rc<ModuleFile>, ShaderError> {
        let refuse = |problem: String| {
            ShaderError::plain(format!("{}: cannot import `{module}`: {problem}", self.file(&self.main).name))
        };
        if self.files.borrow().len() > MAX_FILES {
            return Err(refuse(format!("more than {MAX_FILES} files are imported")));
        }
        let root = match &module.origin {
            PathOrigin::Absolute => self.own_root.clone(),
            PathOrigin::Relative(_) => return Err(refuse("add the root of this package as an include folder".into())),
            PathOrigin::Package(name) => match self.package_folder(name) {
                Some(folder) => root_of(&folder)?,
                None if is_constants(module) => return self.constants(),
                None => return Err(refuse(format!("add the folder of the package `{name}` as an include folder"))),
            },
        };
        let names = if module.components.is_empty() { &["package".to_owned()][..] } else { &module.components };
        let stem = root.join(PathBuf::from_iter(names));
        let candidates = ["wesl", "wgsl"].map(|extension| stem.with_added_extension(extension));
        let Some(path) = candidates.iter().find(|path| path.is_file()) else {
            let sought = candidates[0].display();
            return Err(refuse(format!("there is no {sought}; add the root of its package as an include folder")));
        };
        let text = (self.options.read)(path).map_err(|error| refuse(format!("{}: {error}", path.display())))?;
        ModuleFile::of_file(path, &text)
    }
}

impl Resolver for Packages<'_> {
    fn resolve_source(&self, module: &ModulePath) -> Result<Cow<'_, str>, ResolveError> {
        let module = self.canonical_path(module);
        let known = self.files.borrow().get(&module).filter(|file| file.path.is_some()).cloned();
        match known.map_or_else(|| self.load(&module), Ok) {
            Ok(file) => Ok(self.files.borrow_mut().entry(module).insert_entry(file).get().text.clone().into()),
            Err(refusal) => {
                self.refusal.replace(Some(refusal));
                Err(ResolveError::ModuleNotFound(module, String::new()))
            }
        }
    }

    /// One module has one path, whichever package imports it. Otherwise its bindings would be there twice.
    fn canonical_path(&self, module: &ModulePath) -> ModulePath {
        let PathOrigin::Package(chain) = &module.origin else { return module.clone() };
        let name = chain.rsplit('/').next().unwrap_or(chain);
        let root = self.package_folder(name).and_then(|folder| root_of(&folder).ok());
        let is_own = root.is_some_and(|root| real(&root) == real(&self.own_root));
        let origin = if is_own { PathOrigin::Absolute } else { PathOrigin::Package(name.into()) };
        ModulePath::new(origin, module.components.clone())
    }
}
