//! Turns a kernel's tokens into data that any thread or a later run can read, and back.
//!
//! Spans cannot be made from numbers. So each file is stood in for by one string literal with the
//! same lines and columns, and a token's span is a part of that literal's.

use proc_macro2::{Delimiter, Group, Ident, Literal, Punct, Spacing, Span, TokenStream, TokenTree};
use tirx_abi::{KernelSource, Token, TokenKind, TokenPlace};

use crate::source::{file_of, tokenise};

const BRACKETS: [(Delimiter, char); 3] =
    [(Delimiter::Parenthesis, '('), (Delimiter::Bracket, '['), (Delimiter::Brace, '{')];

/// The source of the function `item` under `#[kernel(options)]`.
pub fn snapshot(options: TokenStream, item: TokenStream) -> KernelSource {
    let mut files = Vec::new();
    let [options, item] = [options, item].map(|tokens| record(tokens, &mut files));
    KernelSource { files, options, item }
}

fn record(tokens: TokenStream, files: &mut Vec<String>) -> Vec<Token> {
    let each = |token: TokenTree| {
        let place = place_of(token.span(), files);
        let kind = match token {
            TokenTree::Ident(it) => TokenKind::Ident(it.to_string()),
            TokenTree::Punct(it) => TokenKind::Punct(it.as_char(), it.spacing() == Spacing::Joint),
            TokenTree::Literal(it) => TokenKind::Literal(it.to_string()),
            TokenTree::Group(it) => {
                let bracket = BRACKETS.iter().find(|pair| pair.0 == it.delimiter());
                TokenKind::Group(bracket.map(|pair| pair.1), record(it.stream(), files))
            }
        };
        Token(kind, place)
    };
    tokens.into_iter().map(each).collect()
}

fn place_of(span: Span, files: &mut Vec<String>) -> Option<TokenPlace> {
    let [start, end] = [span.start(), span.end()].map(|it| [it.line, it.column]);
    (start[0] > 0 && start < end).then(|| {
        let name = file_of(span);
        let file = files.iter().position(|known| *known == name).unwrap_or(files.len());
        files.extend((file == files.len()).then_some(name));
        TokenPlace(file, [start, end])
    })
}

/// The options and the function of `source`, with their spans.
pub fn restore(source: &KernelSource) -> [TokenStream; 2] {
    let mut lines = vec![Vec::new(); source.files.len()];
    [&source.options, &source.item].into_iter().for_each(|tokens| draw(tokens, &mut lines));
    let files =
        Vec::from_iter(source.files.iter().zip(lines).map(|(name, lines)| File::new(name, lines)));
    [&source.options, &source.item].map(|tokens| rebuild(tokens, &files))
}

/// Makes the `lines` of each file long enough for `tokens`, and writes in their punctuation, which
/// some advice reads back.
fn draw(tokens: &[Token], lines: &mut [Vec<Vec<u8>>]) {
    for Token(kind, place) in tokens {
        if let TokenKind::Group(_, inner) = kind {
            draw(inner, lines);
        }
        let Some(TokenPlace(file, ends)) = *place else { continue };
        let lines = &mut lines[file];
        lines.resize(lines.len().max(ends[1][0]), Vec::new());
        for [line, column] in ends {
            let text = &mut lines[line - 1];
            text.resize(text.len().max(column + 1), b' ');
        }
        if let (&TokenKind::Punct(character, _), [line, column]) = (kind, ends[0]) {
            lines[line - 1][column] = character as u8;
        }
    }
}

struct File {
    literal: Option<Literal>,
    /// Where each line starts in the literal.
    line_starts: Vec<usize>,
}

impl File {
    fn new(name: &str, lines: Vec<Vec<u8>>) -> File {
        let (mut text, mut line_starts) = (String::new(), Vec::new());
        for line in lines {
            line_starts.push(text.len());
            // The space gives even an empty first line a place for the opening quote.
            text.extend(line.into_iter().map(char::from).chain([' ', '\n']));
        }
        let quoted = format!("\"{}\"", text.get(1..).unwrap_or_default());
        let literal = match tokenise(&quoted, name).ok().and_then(|it| it.into_iter().next()) {
            Some(TokenTree::Literal(literal)) => Some(literal),
            _ => None,
        };
        File { literal, line_starts }
    }

    fn span(&self, ends: [[usize; 2]; 2]) -> Option<Span> {
        let [start, end] = ends.map(|[line, column]| self.line_starts[line - 1] + column);
        self.literal.as_ref()?.subspan(start..end)
    }
}

fn rebuild(tokens: &[Token], files: &[File]) -> TokenStream {
    let each = |Token(kind, place): &Token| {
        let span = place.and_then(|TokenPlace(file, ends)| files[file].span(ends));
        let span = span.unwrap_or_else(Span::call_site);
        let mut token = match kind {
            TokenKind::Ident(name) => TokenTree::from(match name.strip_prefix("r#") {
                Some(raw) => Ident::new_raw(raw, span),
                None => Ident::new(name.trim_start_matches('$'), span),
            }),
            &TokenKind::Punct(character, is_joint) => {
                Punct::new(character, if is_joint { Spacing::Joint } else { Spacing::Alone }).into()
            }
            TokenKind::Literal(text) => text.parse::<Literal>().expect("it was a literal").into(),
            TokenKind::Group(bracket, inner) => {
                let pair = BRACKETS.iter().find(|pair| Some(pair.1) == *bracket);
                Group::new(pair.map_or(Delimiter::None, |pair| pair.0), rebuild(inner, files))
                    .into()
            }
        };
        token.set_span(span);
        token
    };
    tokens.iter().map(each).collect()
}
