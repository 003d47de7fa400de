//! Results get shared. A home folder names its user, so their paths are made relative, or to start with `~`. What a
//! captured program was given may be secret, so it is left out.

use std::path::{Path, PathBuf};

use crate::capture::public_address;
use crate::report::Saved;
use serde_json::Value;

/// How Windows may start a full path.
const VERBATIM: &str = r"\\?\";

/// A folder, and what to write in its place.
struct Abbreviation {
    folder: String,
    short: &'static str,
    /// Windows takes either slash, and either case.
    is_windows: bool,
}

impl Abbreviation {
    /// `None` for a root, which names nobody.
    fn new(folder: PathBuf, short: &'static str) -> Option<Self> {
        folder.parent()?;
        let folder = folder.to_string_lossy().trim_start_matches(VERBATIM).trim_end_matches(['/', '\\']).to_owned();
        Some(Self { folder, short, is_windows: cfg!(windows) })
    }

    fn is_separator(&self, c: char) -> bool {
        c == '/' || (self.is_windows && c == '\\')
    }

    /// What follows the folder, if `text` starts with the whole of it.
    fn strip_from<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut rest = text.strip_prefix(VERBATIM).unwrap_or(text).chars();
        for wanted in self.folder.chars() {
            let found = rest.next()?;
            let is_other_spelling = self.is_windows
                && (found.eq_ignore_ascii_case(&wanted) || (self.is_separator(found) && self.is_separator(wanted)));
            if found != wanted && !is_other_spelling {
                return None;
            }
        }
        let rest = rest.as_str();
        rest.chars().next().is_none_or(|next| self.is_separator(next)).then_some(rest)
    }

    /// Shortens each path in `text` that starts at the folder.
    fn apply(&self, text: &str) -> String {
        let mut shortened = String::new();
        let mut rest = text;
        let mut may_start_a_path = true;
        while let Some(next) = rest.chars().next() {
            let (kept, after) = match self.strip_from(rest).filter(|_| may_start_a_path) {
                // `k.wgsl`, and not `./k.wgsl`.
                Some(inside) if self.short == "." && inside.len() > 1 => ("", &inside[1..]),
                Some(inside) => (self.short, inside),
                None => rest.split_at(next.len_utf8()),
            };
            shortened += kept;
            rest = after;
            may_start_a_path = kept.ends_with([' ', '=', ',', '`', '\'', '"', '(']);
        }
        shortened
    }
}

/// Returns whether anything changed.
fn shorten(value: &mut Value, abbreviations: &[Abbreviation]) -> bool {
    let mut changed = false;
    match value {
        Value::String(text) => {
            for abbreviation in abbreviations {
                let shortened = abbreviation.apply(text);
                changed |= shortened != *text;
                *text = shortened;
            }
        }
        Value::Array(items) => {
            for item in items {
                changed |= shorten(item, abbreviations);
            }
        }
        Value::Object(fields) => {
            // A line of the user's source stays as it was written.
            for (_, field) in fields.iter_mut().filter(|(key, _)| *key != "text") {
                changed |= shorten(field, abbreviations);
            }
        }
        _ => {}
    }
    changed
}

/// Without a command's folder and arguments, a browser's flags, and an address's login, query and fragment.
pub fn public_arguments(mut arguments: impl Iterator<Item = String>) -> Vec<String> {
    const BROWSER_FLAG: &str = "--browser-arg";
    let mut public = Vec::new();
    while let Some(argument) = arguments.next() {
        let is_address =
            !argument.starts_with('-') && argument.contains(':') && super::capture::url_of(argument.as_ref()).is_some();
        match argument.as_str() {
            "--" => {
                let program = arguments.next().unwrap_or_default();
                public.extend([argument, Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into()]);
                break;
            }
            BROWSER_FLAG => _ = arguments.next(),
            _ if argument.starts_with(BROWSER_FLAG) => {}
            _ if is_address => public.push(public_address(&argument)),
            _ => public.push(argument),
        }
    }
    public
}

/// `None` if there is nothing to change.
pub fn without_home(saved: &Saved) -> Option<Saved> {
    let here = std::env::current_dir().ok().and_then(|here| Abbreviation::new(here, "."));
    let home = std::env::home_dir().and_then(|home| Abbreviation::new(home, "~"));
    let abbreviations: Vec<Abbreviation> = here.into_iter().chain(home).collect();
    let mut value = serde_json::to_value(saved).ok()?;
    shorten(&mut value, &abbreviations).then(|| serde_json::from_value(value).ok())?
}

#[cfg(test)]
mod tests {
    use super::Abbreviation;

    #[test]
    fn a_saved_command_holds_nothing_that_a_captured_program_was_given() {
        let public = |line: &str| super::public_arguments(line.split(' ').map(String::from)).join(" ");
        assert_eq!(public("profile --all -- /home/ann/app --token=S"), "profile --all -- app");
        assert_eq!(public("profile https://ann:S@a.test/?key=S --browser-arg S --browser-arg=S"), "profile a.test");
        assert_eq!(public("profile localhost:80/?S --html out/p.html"), "profile localhost:80 --html out/p.html");
    }

    #[test]
    fn windows_folders_are_found_however_they_are_spelt() {
        let home = Abbreviation { folder: r"C:\Users\Ann".into(), short: "~", is_windows: true };
        let paths = [r"C:\Users\Ann\k.wgsl", "x=c:/users/ann/x.npy", r"\\?\C:\Users/Ann", r"C:\Users\Anna\k.wgsl"];
        assert_eq!(paths.map(|path| home.apply(path)), [r"~\k.wgsl", "x=~/x.npy", "~", paths[3]]);
    }

    #[test]
    fn only_a_whole_folder_at_the_start_of_a_path_is_cut() {
        let here = Abbreviation { folder: "/app".into(), short: ".", is_windows: false };
        let paths = ["/app/é/app/k.wgsl", "see `/app/a` and /app/b", "/app", "crates/app/k.wgsl", "/apps/k", "/App/k"];
        let expected = ["é/app/k.wgsl", "see `a` and b", ".", paths[3], paths[4], paths[5]];
        assert_eq!(paths.map(|path| here.apply(path)), expected);
    }
}
