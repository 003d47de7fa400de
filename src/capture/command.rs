//! Recording a command. It gets every recorder, as it may start anything, and they leave each other's devices alone.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::event::{FOLDER_VARIABLE, SETTINGS_FILE};
use super::processes::{Family, GRACE};
use super::{Outcome, POLL_INTERVAL, Session};
use crate::job::files::extension;
use crate::profile::Ending;

/// `build.rs` links it as a library only there.
const HAS_LAYER: bool = cfg!(vulkan_layer);
const LAYER_FILE: &str = "gpumem-layer";
/// The default of the XDG Base Directory Specification.
const USUAL_DATA_FOLDERS: &str = "/usr/local/share:/usr/share";
const SCRIPT_EXTENSIONS: [&str; 6] = ["py", "js", "mjs", "cjs", "ts", "mts"];
const DEBUG_VARIABLE: &str = "WGPU_DEBUG";

pub(super) fn record(session: &Session<'_>, line: &[OsString], is_stdout_taken: bool) -> Result<Outcome> {
    let (name, arguments) = line.split_first().context("give a command after --")?;
    let program = Path::new(name).file_name().unwrap_or(name).to_string_lossy().into_owned();
    let path = which::which(name).ok().with_context(|| {
        format!(
            "there is no command `{}` to run; check its spelling and PATH, or give its folder, as in ./{program}",
            name.display()
        )
    })?;
    let mut command = Command::new(&path);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, name);
    match path.file_stem().and_then(OsStr::to_str) {
        Some("cargo") => command.args(cargo_arguments(arguments)),
        Some("deno") => command.args(deno_arguments(arguments, session.folder)),
        _ if reads_debug_variable(&path) => command.args(arguments).env(DEBUG_VARIABLE, "1"),
        _ => command.args(arguments),
    };
    if is_stdout_taken {
        command.stdout(std::io::stderr());
    }
    add_hook(session, &mut command)?;
    let remedy = add_layer(session, &mut command)?;
    let mut family = Family::start(&mut command).with_context(|| format!("cannot start {}", path.display()))?;
    let (ending, status) = loop {
        let status = family.wait(POLL_INTERVAL)?;
        match (session.reason_to_end(), status) {
            (Some(Ending::Interrupted), _) => {
                let status = family.wait(GRACE)?;
                break (Ending::Interrupted, if status.is_some() { status } else { family.interrupt()? });
            }
            (_, Some(status)) => {
                break (if status.success() { Ending::Finished } else { Ending::Failed }, Some(status));
            }
            (Some(ending), None) => {
                // Not by Ctrl-C, at which Python prints a traceback.
                break (ending, None);
            }
            (None, None) => {}
        }
    };
    // An interpreter's script is part of the name. Other arguments may be secrets.
    let is_script = |path: &&Path| path.is_file() && SCRIPT_EXTENSIONS.contains(&extension(path).as_str());
    let script = arguments.iter().map(Path::new).find(is_script).and_then(Path::file_name);
    let program = script.map_or(program, |script| script.to_string_lossy().into());
    Ok(Outcome { program, ending, status, remedy })
}

/// Puts `more` before the entries of the variable `name`.
fn with_path_before(name: &str, more: &Path) -> Result<OsString> {
    let known = std::env::var_os(name).filter(|known| !known.is_empty());
    let known = known.iter().flat_map(std::env::split_paths);
    Ok(std::env::join_paths([more.to_owned()].into_iter().chain(known))?)
}

/// Deno reads Node's options too.
fn add_hook(session: &Session<'_>, command: &mut Command) -> Result<()> {
    let hook = session.folder.join("hook.cjs");
    fs::write(&hook, session.hook("recordProcess", &session.folder.to_string_lossy()))?;
    let mut options = OsString::from(format!("--require {} ", json!(hook.to_string_lossy())));
    options.push(std::env::var_os("NODE_OPTIONS").unwrap_or_default());
    command.env("NODE_OPTIONS", options);
    Ok(())
}

fn layer_path() -> Option<PathBuf> {
    let path = std::env::current_exe().ok()?.with_file_name(LAYER_FILE);
    path.is_file().then_some(path)
}

/// Gives what to try if nothing is recorded. The layer is an implicit one, as the loader warns of any that is forced.
fn add_layer(session: &Session<'_>, command: &mut Command) -> Result<String> {
    if !HAS_LAYER {
        return Ok("On this system only Node, Deno and pages can be captured: native programs need Linux, and native \
                   Metal and DX12 cannot be captured anywhere. Capture a build for the web, or one on Linux"
            .into());
    }
    let Some(layer) = layer_path() else {
        return Ok(format!(
            "Native programs need {LAYER_FILE} beside gpumem; `cargo install` and `cargo build` make both"
        ));
    };
    let manifest = json!({
        "file_format_version": "1.2.0",
        "layer": {
            "name": "VK_LAYER_GPUMEM_capture",
            "type": "GLOBAL",
            "library_path": layer.to_string_lossy(),
            "api_version": "1.4.0",
            "implementation_version": "1",
            "description": "gpumem capture",
            "disable_environment": { "GPUMEM_CAPTURE_DISABLE": "1" },
        },
    });
    let layers = session.folder.join("vulkan/implicit_layer.d");
    let python = session.folder.join("python");
    fs::create_dir_all(&layers)?;
    fs::create_dir(&python)?;
    fs::write(layers.join("gpumem.json"), manifest.to_string())?;
    fs::write(python.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
    fs::write(session.folder.join(SETTINGS_FILE), json!(session.selection).to_string())?;
    let data_folders = std::env::var_os("XDG_DATA_DIRS").filter(|folders| !folders.is_empty());
    let data_folders = [data_folders.unwrap_or(USUAL_DATA_FOLDERS.into()), session.folder.into()].join(OsStr::new(":"));
    command.env("XDG_DATA_DIRS", data_folders).env(FOLDER_VARIABLE, session.folder);
    command.env("PYTHONPATH", with_path_before("PYTHONPATH", &python)?);
    Ok("It opened no Vulkan or WebGPU device. Native Metal, DX12 and GL cannot be captured: try WGPU_BACKEND=vulkan. For \
        a web page, give its URL in place of a command"
        .into())
}

/// Whether it is a binary whose wgpu takes its flags from the environment. wgpu-py fails where that one is set.
fn reads_debug_variable(program: &Path) -> bool {
    // SAFETY: the file is only searched, so a change to it meanwhile could at worst give the wrong answer.
    let contents = File::open(program).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    let is_such = |bytes: &[u8]| {
        bytes.starts_with(b"\x7fELF") && memchr::memmem::find(bytes, DEBUG_VARIABLE.as_bytes()).is_some()
    };
    std::env::var_os(DEBUG_VARIABLE).is_none() && contents.is_ok_and(|bytes| is_such(&bytes))
}

/// wgpu keeps WGSL in its SPIR-V where `wgpu-types` has debug assertions.
fn cargo_arguments(arguments: &[OsString]) -> Vec<OsString> {
    let own =
        Vec::from_iter(arguments.iter().map(|argument| argument.to_string_lossy()).take_while(|word| word != "--"));
    let named_profile = own.iter().enumerate().find_map(|(place, word)| match word.strip_prefix("--profile") {
        Some("") => own.get(place + 1).map(|name| &**name),
        rest => rest?.strip_prefix('='),
    });
    let is_release = own.iter().any(|word| ["--release", "-r", "bench"].contains(&&**word));
    let mut arguments = arguments.to_vec();
    if let Some(profile) = named_profile.or(is_release.then_some("release")).filter(|_| HAS_LAYER) {
        let setting = format!("profile.{profile}.package.wgpu-types.debug-assertions=true");
        let after_toolchain = usize::from(own.first().is_some_and(|word| word.starts_with('+')));
        arguments.splice(after_toolchain..after_toolchain, ["--config".into(), setting.into()]);
    }
    arguments
}

/// The hook has only the program's permissions, so it needs one more: to write its stream.
fn deno_arguments(arguments: &[OsString], folder: &Path) -> Vec<OsString> {
    let words = Vec::from_iter(arguments.iter().map(|argument| argument.to_string_lossy()));
    let grants_all = |word: &str| match word.strip_prefix('-') {
        Some("-allow-all" | "-allow-write") => true,
        Some(letters) => letters.chars().all(|letter| letter.is_ascii_alphabetic()) && letters.contains(['A', 'W']),
        None => false,
    };
    let mut arguments = arguments.to_vec();
    let place = words.iter().position(|word| !word.starts_with('-'));
    let place = place.and_then(|place| match &*words[place] {
        "run" | "test" | "bench" | "serve" => Some(place + 1),
        script => script.contains('.').then_some(place),
    });
    if let Some(place) = place.filter(|_| !words.iter().any(|word| grants_all(word))) {
        arguments.insert(place, format!("--allow-write={}", folder.display()).into());
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(line: &str, change: impl Fn(&[OsString]) -> Vec<OsString>) -> String {
        let words = Vec::from_iter(line.split(' ').map(OsString::from));
        change(&words).join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    #[cfg(vulkan_layer)]
    fn only_optimised_profiles_of_cargo_get_debug_assertions() {
        let setting = |profile| format!("--config profile.{profile}.package.wgpu-types.debug-assertions=true");
        assert_eq!(changed("run -- --release", cargo_arguments), "run -- --release");
        assert_eq!(changed("+beta test -r", cargo_arguments), format!("+beta {} test -r", setting("release")));
        assert_eq!(changed("run --profile dist", cargo_arguments), format!("{} run --profile dist", setting("dist")));
        assert_eq!(changed("run --profile=dist", cargo_arguments), format!("{} run --profile=dist", setting("dist")));
    }

    #[test]
    fn deno_may_write_its_stream_and_loses_no_permission() {
        let changed = |line| changed(line, |words| deno_arguments(words, Path::new("/s")));
        assert_eq!(changed("run -R a.ts"), "run --allow-write=/s -R a.ts");
        assert_eq!(changed("-q a.ts"), "-q --allow-write=/s a.ts");
        for line in ["run -A a.ts", "run -RW a.ts", "test --allow-write", "task go"] {
            assert_eq!(changed(line), line);
        }
    }
}
