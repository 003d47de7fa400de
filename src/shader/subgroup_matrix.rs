//! Chromium's subgroup matrices, written as naga's cooperative ones. The text keeps its length, so spans still fit.

use std::ops::Range;

use naga::Span;

use super::tokens::{Token, tokens, without_comments};

const EXTENSION: &str = "chromium_experimental_subgroup_matrix";
/// The rows and columns that naga's matrices may have.
const SIDES: [u32; 2] = [8, 16];

/// What has no counterpart in naga.
pub(super) struct Refusal {
    pub(super) message: &'static str,
    pub(super) span: Span,
}

const ODD_SHAPE: &str = "a subgroup matrix must be 8 × 8 or 16 × 16 here, by numbers or by constants that are numbers";
const ODD_CALL: &str = "a subgroup matrix must be loaded or stored here with `&array`, an offset, `true` or `false` for \
    column-major, and a stride";

/// `text` as naga takes it.
pub(super) fn translate(text: &str) -> Result<String, Refusal> {
    if !text.contains(EXTENSION) {
        return Ok(text.into());
    }
    let code = without_comments(text);
    let mut translation = Translation { tokens: tokens(&code), text: text.into() };
    // From the end, so that the arguments of a store are done before they are moved.
    for index in (0..translation.tokens.len()).rev() {
        let name = translation.tokens[index];
        let refusal = |message| Refusal { message, span: (name.start..name.end()).into() };
        match name.text {
            EXTENSION => translation.replace(name, "wgpu_cooperative_matrix"),
            // naga's one rule covers all that must be uniform.
            "subgroup_matrix_uniformity" if let Some(start) = code[..name.start].rfind("chromium") => {
                translation.overwrite(start..name.end(), "derivative_uniformity");
            }
            "subgroupMatrixMultiplyAccumulate" => translation.replace(name, "coopMultiplyAdd"),
            "subgroup_matrix_left" => translation.matrix_type(index, 'A').ok_or_else(|| refusal(ODD_SHAPE))?,
            "subgroup_matrix_right" => translation.matrix_type(index, 'B').ok_or_else(|| refusal(ODD_SHAPE))?,
            "subgroup_matrix_result" => translation.matrix_type(index, 'C').ok_or_else(|| refusal(ODD_SHAPE))?,
            "subgroupMatrixLoad" => translation.load(index).ok_or_else(|| refusal(ODD_CALL))?,
            "subgroupMatrixStore" => translation.store(index).ok_or_else(|| refusal(ODD_CALL))?,
            _ => {}
        }
    }
    Ok(translation.text)
}

struct Translation<'a> {
    /// Of the text as it was.
    tokens: Vec<Token<'a>>,
    text: String,
}

/// One argument of a call.
struct Argument<'a> {
    first: Token<'a>,
    bytes: Range<usize>,
    /// The comma or bracket after it.
    end: Token<'a>,
}

impl Argument<'_> {
    /// naga's row-major functions end in `T`.
    fn as_layout_suffix(&self) -> Option<&'static str> {
        match self.first.text {
            _ if self.bytes.end != self.first.end() => None,
            "true" => Some(""),
            "false" => Some("T"),
            _ => None,
        }
    }
}

impl<'a> Translation<'a> {
    fn overwrite(&mut self, bytes: Range<usize>, shorter: &str) {
        let padding = " ".repeat(bytes.len() - shorter.len());
        self.text.replace_range(bytes, &(shorter.to_owned() + &padding));
    }

    fn replace(&mut self, token: Token<'_>, shorter: &str) {
        self.overwrite(token.start..token.end(), shorter);
    }

    /// The value of a literal, or of a constant that is one.
    fn number(&self, word: &str) -> Option<u32> {
        let literal = |text: &str| text.trim_end_matches(['u', 'i']).parse().ok();
        literal(word).or_else(|| {
            let start =
                self.tokens.array_windows().position(|[first, next]| [first.text, next.text] == ["const", word])?;
            let mut declaration = self.tokens[start..].iter().map(|token| token.text);
            declaration.find(|text| *text == "=")?;
            literal(declaration.next()?).filter(|_| declaration.next() == Some(";"))
        })
    }

    /// `name<T, columns, rows>`.
    fn matrix_type(&mut self, index: usize, role: char) -> Option<()> {
        let [name, _, _, _, columns, _, rows, close] = *self.tokens[index..].first_chunk()?;
        let side = self.number(columns.text)?;
        let is_square = self.number(rows.text)? == side;
        (is_square && SIDES.contains(&side) && close.text.starts_with('>')).then_some(())?;
        self.replace(name, &format!("coop_mat{side}x{side}"));
        self.overwrite(columns.start..rows.end(), &role.to_string());
        Some(())
    }

    /// Those of the call whose name is at `index`.
    fn arguments<const N: usize>(&self, index: usize) -> Option<[Argument<'a>; N]> {
        let open = index + self.tokens[index..].iter().position(|token| token.text == "(")?;
        let mut arguments = Vec::new();
        let mut first = open + 1;
        let mut depth = 0;
        let mut is_in_matrix_type = false;
        for (place, token) in self.tokens.iter().enumerate().skip(first) {
            let is_last = depth == 0 && token.text == ")";
            if is_last || (depth == 0 && token.text == "," && !is_in_matrix_type) {
                let bytes = self.tokens[first].start..self.tokens[place - 1].end();
                // A list may end in a comma.
                arguments.extend((first < place).then(|| Argument { first: self.tokens[first], bytes, end: *token }));
                first = place + 1;
            }
            match token.text {
                _ if is_last => return arguments.try_into().ok(),
                "(" | "[" => depth += 1,
                ")" | "]" => depth -= 1,
                text if text.starts_with("subgroup_matrix_") => is_in_matrix_type = true,
                text if text.starts_with('>') => is_in_matrix_type = false,
                _ => {}
            }
        }
        None
    }

    /// `name<T>(&array, offset, is_column_major, stride)` becomes `name<T>(&array[offset], stride)`.
    fn load(&mut self, index: usize) -> Option<()> {
        let [array, offset, layout, _] = self.arguments(index)?;
        let suffix = layout.as_layout_suffix().filter(|_| array.first.text == "&")?;
        self.replace(self.tokens[index], &format!("coopLoad{suffix}"));
        self.replace(array.end, "[");
        self.replace(offset.end, "]");
        self.replace(layout.first, "");
        Some(())
    }

    /// `name(&array, offset, matrix, is_column_major, stride)` becomes `name(matrix, &array[offset], stride)`.
    fn store(&mut self, index: usize) -> Option<()> {
        let [array, offset, matrix, layout, _] = self.arguments(index)?;
        let suffix = layout.as_layout_suffix().filter(|_| array.first.text == "&")?;
        let all = array.bytes.start..layout.bytes.end;
        let [array, offset, matrix] = [array, offset, matrix].map(|argument| &self.text[argument.bytes]);
        let reordered = format!("{matrix},{array}[{offset}]");
        self.replace(self.tokens[index], &format!("coopStore{suffix}"));
        self.overwrite(all, &reordered);
        Some(())
    }
}
