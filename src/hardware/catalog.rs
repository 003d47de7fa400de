//! Model files: the built-in ones, and reading and writing others.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use toml::{Table, Value};

use super::architecture::{names_product, words_of};
use super::{Architecture, GpuModel};

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../gpus/", $name, ".toml")))),*] };
}

/// The first of each architecture, and of each maker, stands for it.
const BUILT_IN: &[(&str, &str)] = &files![
    "h100-sxm" "h100-pcie" "gh200" "a100-80" "a100-40" "rtx4090" "l40" "a40" "a6000" "a4500" "rtx3090"
    "rtx2080ti" "rtx2080super" "v100" "gv100"
    "rx7900xt" "w7800" "rx6900xt" "mi300x" "mi300a" "mi210" "mi250x-gcd"
    "m2pro" "m1" "m1max" "m3"
];
const FIT: &str = include_str!("../../gpus/fit.toml");

/// What tells of one GPU, and so does not pass to another that is like it.
const OWN_KEYS: [&str; 3] = ["name", "adapters", "is_validated"];

/// In an adapter's name, these mark another chip than the same name without them.
const OTHER_CHIP_WORDS: [&str; 7] = ["ti", "super", "pro", "max", "ultra", "laptop", "ada"];

/// Every number lies in this range, so that no time comes out infinite.
const PLAUSIBLE: std::ops::Range<f64> = 1e-3..1e12;

/// A model that cannot be found or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub(crate) String);

/// A file's values and their sources, by dotted key.
#[derive(Default)]
struct Figures {
    values: BTreeMap<String, Value>,
    sources: BTreeMap<String, String>,
}

fn flatten(prefix: &str, table: Table, values: &mut BTreeMap<String, Value>) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => flatten(&format!("{prefix}{key}."), inner, values),
            value => drop(values.insert(format!("{prefix}{key}"), value)),
        }
    }
}

/// The source of a figure that another GPU takes from `lender`.
fn borrowed(key: &str, source: &str, lender: &str) -> String {
    let is_shared = key.starts_with("fit.") || source.starts_with("borrowed");
    if is_shared { source.into() } else { format!("borrowed from {lender}: {source}") }
}

fn bare(name: &str) -> String {
    name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
}

/// A file's name may be cut at a hyphen, as `h100` is.
fn built_in_text(name: &str) -> Result<&'static str, ModelError> {
    let wanted = bare(name);
    let whole = BUILT_IN.iter().find(|(known, _)| bare(known) == wanted);
    let cut = || BUILT_IN.iter().find(|(known, _)| known.split('-').next() == Some(&wanted));
    whole.or_else(cut).map(|(_, text)| *text).ok_or_else(|| {
        let names = Vec::from_iter(BUILT_IN.iter().map(|(known, _)| *known)).join(", ");
        ModelError(format!("there is no GPU called `{name}`. There are {names}"))
    })
}

impl Figures {
    fn of_file(text: &str) -> Result<Self, ModelError> {
        let mut table: Table = text.parse().map_err(|error| ModelError(format!("{error}")))?;
        let mut figures = Self::default();
        if let Some(sources) = table.remove("sources") {
            let by_source: BTreeMap<String, Vec<String>> =
                sources.try_into().map_err(|_| ModelError("each of `sources` must be a list of keys".into()))?;
            for (source, keys) in by_source {
                figures.sources.extend(keys.into_iter().map(|key| (key, source.clone())));
            }
        }
        flatten("", table, &mut figures.values);
        Ok(figures)
    }

    /// With all that it takes from the GPU that it is like.
    fn resolved(text: &str) -> Result<Self, ModelError> {
        let mut figures = Self::of_file(text)?;
        let base = match figures.values.remove("like") {
            Some(Value::String(like)) => Self::resolved(built_in_text(&like)?)?,
            Some(_) => return Err(ModelError("`like` must be a GPU's name, in quotes".into())),
            None => Self::of_file(FIT)?,
        };
        let lender = base.values.get("name").and_then(Value::as_str).unwrap_or_default().to_owned();
        for (key, value) in base.values {
            if OWN_KEYS.contains(&key.as_str()) || figures.values.contains_key(&key) {
                continue;
            }
            if let Some(source) = base.sources.get(&key) {
                figures.sources.insert(key.clone(), borrowed(&key, source, &lender));
            }
            figures.values.insert(key, value);
        }
        Ok(figures)
    }

    fn into_model(self) -> Result<GpuModel, ModelError> {
        let mut table = Table::new();
        for (key, value) in self.values {
            let number = value.as_float().or(value.as_integer().map(|number| number as f64));
            if number.is_some_and(|number| !PLAUSIBLE.contains(&number)) {
                return Err(ModelError(format!("`{key}` must be above 0 and within reason, not {value}")));
            }
            match key.split_once('.') {
                Some((outer, inner)) => {
                    let outer_table = table.entry(outer).or_insert_with(|| Table::new().into()).as_table_mut();
                    let clash = || ModelError(format!("`{outer}` has no single value; set a key such as `{key}`"));
                    outer_table.ok_or_else(clash)?.insert(inner.into(), value)
                }
                None => table.insert(key, value),
            };
        }
        let model: GpuModel = table.try_into().map_err(|error: toml::de::Error| {
            let message = error.to_string().trim().replace('\n', " ");
            let is_missing = message.starts_with("missing") && !message.contains("l3");
            let hint = if is_missing { "; `like = \"a40\"` starts from a GPU that is built in" } else { "" };
            ModelError(message + hint)
        })?;
        match model.problem() {
            Some(problem) => Err(ModelError(problem)),
            None => Ok(GpuModel { sources: self.sources, ..model }),
        }
    }
}

impl GpuModel {
    /// Every GPU that comes with gpumem.
    pub fn built_in() -> &'static [Self] {
        static ALL: LazyLock<Vec<GpuModel>> = LazyLock::new(|| {
            BUILT_IN.iter().map(|(name, _)| GpuModel::named(name).expect("a test reads each")).collect()
        });
        &ALL
    }

    /// A built-in GPU. Case and punctuation do not matter.
    pub fn named(name: &str) -> Result<Self, ModelError> {
        Self::from_toml(built_in_text(name)?, name)
    }

    /// Reads a model file. It gets `default_name` if it sets none.
    pub fn from_toml(text: &str, default_name: &str) -> Result<Self, ModelError> {
        let mut figures = Figures::resolved(text)?;
        figures.values.entry("name".into()).or_insert_with(|| default_name.into());
        figures.into_model()
    }

    fn values(&self) -> BTreeMap<String, Value> {
        let mut values = BTreeMap::new();
        flatten("", Table::try_from(self).unwrap_or_default(), &mut values);
        values
    }

    /// A model called `name` that borrows every figure.
    pub(crate) fn lent_to(&self, name: &str) -> Self {
        let sources =
            self.sources.iter().map(|(key, source)| (key.clone(), borrowed(key, source, &self.name))).collect();
        Self { name: name.into(), adapters: Vec::new(), is_validated: false, sources, ..self.clone() }
    }

    /// Credits `source` with every figure that is not as in `base`, and checks them.
    pub(crate) fn with_source_of_changes(self, base: &Self, source: &str) -> Result<Self, ModelError> {
        let before = base.values();
        let mut figures = Figures { values: self.values(), sources: self.sources };
        let changed = figures.values.iter().filter(|(key, value)| before.get(*key) != Some(value));
        let changed = changed.map(|(key, _)| key).filter(|key| !OWN_KEYS.contains(&key.as_str()));
        figures.sources.extend(changed.map(|key| (key.clone(), source.to_owned())));
        figures.into_model()
    }

    /// A file that [`GpuModel::from_toml`] reads, with every figure and, in a comment, its source.
    pub fn to_toml(&self) -> String {
        let values = self.values();
        let mut keys = Vec::from_iter(values.keys());
        keys.sort_by_key(|key| (*key != "name", key.contains('.')));
        let line = |key: &String| match self.sources.get(key) {
            Some(source) => format!("{key} = {} # {}\n", values[key], source.replace(char::is_control, " ")),
            None => format!("{key} = {}\n", values[key]),
        };
        keys.into_iter().map(line).collect()
    }

    /// The built-in model of the adapter called `name`.
    pub fn of_adapter(name: &str) -> Option<&'static Self> {
        let name = name.to_lowercase();
        let words = words_of(&name);
        let named =
            Self::built_in().iter().flat_map(|model| model.adapters.iter().map(move |product| (model, product)));
        let matching = named.filter(|(_, product)| {
            let product = product.to_lowercase();
            // Radeon's "PRO" names a range, and not another chip.
            let is_other_chip =
                |word: &&str| OTHER_CHIP_WORDS.contains(word) && !product.contains(word) && !name.contains("radeon");
            names_product(&words, &product) && !words.iter().any(is_other_chip)
        });
        matching.max_by_key(|(_, product)| product.len()).map(|(model, _)| model)
    }

    /// A built-in GPU of `arch`, or else a recent one of its maker's.
    pub fn typical_of(arch: &Architecture) -> Option<Self> {
        let mut own = Self::built_in().iter().filter(|model| model.architecture().vendor == arch.vendor);
        let same = own.clone().find(|model| model.architecture().with_lanes(arch.lanes).name == arch.name);
        same.or_else(|| own.next()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_is_built_in_and_every_figure_has_a_source() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/gpus")).unwrap();
        assert_eq!(files.count(), BUILT_IN.len() + 1);
        for model in GpuModel::built_in() {
            let text = model.to_toml();
            let unsourced =
                text.lines().filter(|line| !line.contains(" # ")).map(|line| line.split(' ').next().unwrap());
            assert_eq!(Vec::from_iter(unsourced), OWN_KEYS, "{}", model.name);
            let reread = GpuModel::from_toml(&text, "").unwrap();
            assert_eq!(GpuModel { sources: model.sources.clone(), ..reread }, *model);
        }
    }

    #[test]
    fn a_file_takes_what_it_lacks_from_the_gpu_that_it_is_like() {
        let model = GpuModel::from_toml("like = 'A-40'\nsms = 7\n[l2]\nbytes = 1_000_000", "mine").unwrap();
        let a40 = GpuModel::named("a40").unwrap();
        assert_eq!((model.name.as_str(), model.sms, model.l2.bytes), ("mine", 7, 1_000_000));
        assert_eq!((model.l1, model.l2.latency_cycles), (a40.l1, a40.l2.latency_cycles));
        assert!(a40.is_validated && !model.is_validated && model.adapters.is_empty());
        assert!(model.sources["clock_mhz"].starts_with("borrowed from A40") && !model.sources.contains_key("sms"));
    }

    #[test]
    fn a_wrong_file_is_refused_with_the_key() {
        for (line, says) in [
            ("sms = 0", "`sms` must be above 0"),
            ("clock_mhz = nan", "`clock_mhz` must be above 0"),
            ("dram.gb_per_s = 1e-300", "within reason"),
            ("fit.latency_exponent = 0.01", "at least 1"),
            ("smz = 3", "smz"),
            ("l2.byte = 3", "byte"),
            ("l2 = 3", "`l2` has no single value"),
            ("l2.bytes = 6", "`l2.bytes` is in bytes"),
            ("l2.bytes = '6MiB'", "l2.bytes"),
            ("banks = 33", "`banks` must be"),
            ("arch = 'z80'", "`z80` is not a known architecture"),
        ] {
            let error = GpuModel::from_toml(&format!("like = 'a40'\n{line}"), "mine").unwrap_err();
            assert!(error.0.contains(says), "{line}: {error}");
        }
        assert!(GpuModel::from_toml("sms = 3", "").unwrap_err().0.contains("like = "));
    }

    #[test]
    fn an_adapter_gets_only_its_own_model() {
        for (adapter, model) in [
            ("NVIDIA H100 80GB HBM3", Some("H100-SXM")),
            ("NVIDIA H100 PCIe", Some("H100-PCIe")),
            ("NVIDIA A100-SXM4-40GB", Some("A100-40")),
            ("AMD Radeon PRO W7800", Some("W7800")),
            ("Apple M1 Max", Some("M1Max")),
            ("Apple M1 Pro", None),
            ("NVIDIA GeForce RTX 3090 Ti", None),
            ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ] {
            assert_eq!(GpuModel::of_adapter(adapter).map(|model| model.name.as_str()), model, "{adapter}");
        }
    }
}
