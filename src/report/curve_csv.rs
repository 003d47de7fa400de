//! Reading a latency curve from CSV, as benchmarks and spreadsheets write it.

/// More than any sweep has; ArchProbe's have about ten thousand.
const MAX_ROWS: usize = 2_000_000;

/// Latency against working set.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct LatencyCurve {
    /// Bytes and latency, in the file's order.
    pub points: Vec<(f64, f64)>,
    /// The unit that the header names for latency; empty if it names none.
    pub unit: String,
}

/// A file that is not a latency curve, or is ambiguous.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CurveError(String);

struct CsvRow {
    line: u64,
    cells: Vec<String>,
}

/// Reads rows of working set and latency.
///
/// Cells may be separated by commas, semicolons, tabs or spaces. A header, after any title rows, finds
/// the columns by name and may give the size's unit; without one they are bytes, then latency.
pub fn read_curve(text: &str) -> Result<LatencyCurve, CurveError> {
    read_curve_from(text, None)
}

/// As [`read_curve`], from the columns of working set and of latency, each given by its name or its number from 1.
pub(crate) fn read_curve_from(text: &str, columns: Option<[&str; 2]>) -> Result<LatencyCurve, CurveError> {
    let rows = rows(text)?;
    let is_data = |row: &CsvRow| {
        row.cells.iter().filter(|cell| cell.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))).count() >= 2
    };
    let header = rows.iter().position(|row| !is_data(row) && named_columns(&row.cells).is_some());
    let first =
        header.map(|header| header + 1).or_else(|| rows.iter().position(is_data)).filter(|first| *first < rows.len());
    let first = first.ok_or_else(|| {
        CurveError("no rows of numbers; expected working set and latency, such as `4096,16.2`".into())
    })?;
    let names = first
        .checked_sub(1)
        .map(|above| &rows[above].cells)
        .filter(|names| header.is_some() || names.len() == rows[first].cells.len());
    let filled: Vec<usize> =
        (0..rows[first].cells.len()).filter(|column| !rows[first].cells[*column].is_empty()).collect();
    let chosen = columns.map(|columns| chosen_columns(columns, names, rows[first].cells.len())).transpose()?;
    let (size_column, latency_column) = match (chosen.or_else(|| named_columns(names?)), &filled[..]) {
        (Some(columns), _) => columns,
        (None, &[size, latency]) => (size, latency),
        (None, _) => {
            let line = rows[first].line;
            let count = filled.len();
            return Err(CurveError(format!(
                "line {line} has {count} columns; choose two by name or number, as in --columns 1,2, \
                 or name them `bytes` and `latency` in a header"
            )));
        }
    };
    let name = |column: usize| names.map(|names| words(&names[column])).unwrap_or_default();
    let scale_bytes = name(size_column).iter().find_map(|word| size_unit(word)).unwrap_or(1.0);
    let unit = name(latency_column)
        .into_iter()
        .find(|word| ["ns", "us", "µs", "ms", "s", "cycles", "clk", "ticks"].contains(&word.as_str()));

    let data: Vec<&CsvRow> = rows[first..].iter().filter(|row| Some(&row.cells) != names).collect();
    if let Some(row) = data.iter().find(|row| row.cells.len() > names.unwrap_or(&rows[first].cells).len()) {
        return Err(CurveError(format!(
            "line {} has more cells than the first row; quote numbers that hold a comma",
            row.line
        )));
    }
    let sizes = column(&data, size_column, Some(scale_bytes))?;
    let latencies = column(&data, latency_column, None)?;
    Ok(LatencyCurve { points: sizes.into_iter().zip(latencies).collect(), unit: unit.unwrap_or_default() })
}

/// The rows that are neither empty nor comments, split at the delimiter that most lines have.
fn rows(text: &str) -> Result<Vec<CsvRow>, CurveError> {
    let lines = || {
        text.split(['\n', '\r'])
            .filter(|line| line.contains(|c: char| c.is_ascii_digit()) && !line.starts_with('#'))
            .take(1000)
    };
    let common = |delimiter: &u8| {
        2 * lines().filter(|line| line.trim().as_bytes().contains(delimiter)).count() > lines().count()
    };
    // Commas come late, as they may be decimal ones.
    let delimiter = b";\t|, ".iter().copied().find(common).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All).comment(Some(b'#'));
    let mut rows = Vec::new();
    for record in reader.from_reader(text.as_bytes()).records() {
        let record = record.map_err(|error| CurveError(error.to_string()))?;
        let mut cells: Vec<String> = record
            .iter()
            .filter(|cell| delimiter != b' ' || !cell.is_empty())
            .map(|cell| cell.trim().to_owned())
            .collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if rows.len() == MAX_ROWS {
            return Err(CurveError(format!("more than {MAX_ROWS} rows")));
        }
        if !cells.is_empty() {
            rows.push(CsvRow { line: record.position().map_or(0, csv::Position::line), cells });
        }
    }
    Ok(rows)
}

fn words(name: &str) -> Vec<String> {
    // `sizeKiB` and `LatencyNs` part where their first word ends.
    let lower = name.to_lowercase().replace("size", "size ").replace("latency", "latency ");
    lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(String::from).collect()
}

fn chosen_columns(wanted: [&str; 2], names: Option<&Vec<String>>, count: usize) -> Result<(usize, usize), CurveError> {
    let find = |wanted: &str| {
        let by_name = names.and_then(|names| names.iter().position(|name| name.eq_ignore_ascii_case(wanted.trim())));
        let by_number = || wanted.trim().parse::<usize>().ok()?.checked_sub(1).filter(|index| *index < count);
        by_name.or_else(by_number).ok_or_else(|| {
            let named = names.map(|names| format!(", or {}", names.join(", "))).unwrap_or_default();
            CurveError(format!("there is no column `{wanted}`; there are 1 to {count}{named}"))
        })
    };
    Ok((find(wanted[0])?, find(wanted[1])?))
}

fn named_columns(names: &[String]) -> Option<(usize, usize)> {
    let find = |wanted: &[&str], except| {
        wanted.iter().find_map(|wanted| {
            (0..names.len())
                .find(|column| Some(*column) != except && words(&names[*column]).iter().any(|word| word == wanted))
        })
    };
    let latency = find(&["latency", "ns", "cycles", "time", "us", "clk"], None)?;
    Some((
        find(&["size", "set", "footprint", "region", "range", "bytes", "kib", "kb", "mib", "mb"], Some(latency))?,
        latency,
    ))
}

/// Cache sizes are binary, however they are spelt.
fn size_unit(word: &str) -> Option<f64> {
    let power = match word {
        "b" | "byte" | "bytes" => 0,
        "k" | "kb" | "kib" | "kilobytes" => 1,
        "m" | "mb" | "mib" | "megabytes" => 2,
        "g" | "gb" | "gib" | "gigabytes" => 3,
        _ => return None,
    };
    Some(1024_f64.powi(power))
}

/// One column's numbers, under whichever decimal mark suits every cell. `scale_bytes` makes it a column of sizes.
fn column(rows: &[&CsvRow], index: usize, scale_bytes: Option<f64>) -> Result<Vec<f64>, CurveError> {
    let cell = |row: &CsvRow| row.cells.get(index).cloned().unwrap_or_default();
    let read = |mark: char| {
        rows.iter().map(|row| number(&cell(row), mark, scale_bytes).ok_or(*row)).collect::<Result<Vec<f64>, &CsvRow>>()
    };
    let what = if scale_bytes.is_some() { "working set" } else { "latency" };
    match (read('.'), read(',')) {
        (Ok(point), Ok(comma)) if point != comma => {
            let row = rows[point.iter().zip(&comma).position(|(a, b)| a != b).unwrap_or(0)];
            // Three decimals on every latency are common; thousands marks on every one are not.
            if !cell(row).contains(',') && (scale_bytes.is_none() || scale_bytes > Some(1.0)) {
                Ok(point)
            } else if scale_bytes == Some(1.0) {
                // Nobody writes fractions of a byte to exactly three places.
                Ok(point.iter().zip(&comma).map(|(a, b)| a.max(*b)).collect())
            } else if rows.iter().all(|row| cell(row).contains(',')) {
                Ok(comma)
            } else {
                Err(CurveError(format!(
                    "line {}: `{}` may hold a decimal or a thousands comma; save it without thousands marks",
                    row.line,
                    cell(row)
                )))
            }
        }
        (Ok(values), _) | (_, Ok(values)) => Ok(values),
        (Err(a), Err(b)) => {
            let row = if a.line > b.line { a } else { b };
            Err(CurveError(format!(
                "line {}: the {what} `{}` is not a positive number like the others",
                row.line,
                cell(row)
            )))
        }
    }
}

fn number(cell: &str, decimal_mark: char, scale_bytes: Option<f64>) -> Option<f64> {
    let digits = cell.trim_end_matches(char::is_alphabetic);
    let scale = match (&cell[digits.len()..], scale_bytes) {
        ("", scale) => scale.unwrap_or(1.0),
        (suffix, Some(_)) => size_unit(&suffix.to_lowercase())?,
        ("ns", None) => 1.0,
        _ => return None,
    };
    let (whole, fraction) = digits.trim().split_once(decimal_mark).unwrap_or((digits.trim(), ""));
    let groups: Vec<&str> = whole.split(['.', ',', ' ', '\'', '’', '_', '\u{a0}', '\u{202f}']).collect();
    let grouped = groups.len() == 1
        || (groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|group| group.len() == 3));
    let plain = if fraction.is_empty() { groups.concat() } else { format!("{}.{fraction}", groups.concat()) };
    plain.parse::<f64>().ok().map(|value| value * scale).filter(|value| grouped && value.is_finite() && *value > 0.0)
}
