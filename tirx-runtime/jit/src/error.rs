//! Compile errors as data, and as text with the tokens underlined.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use tirx_core::{Diagnostic, Span, file_of};

/// Rust source, and the name of its file.
#[derive(Debug)]
pub(crate) struct Text {
    pub file: String,
    pub source: String,
}

/// Why a kernel does not compile. It displays as rustc's errors do.
#[derive(Clone, thiserror::Error)]
#[error("{rendered}")]
pub struct CompileError {
    /// The mistakes in the source. There are none if it could not be read.
    pub mistakes: Vec<Mistake>,
    rendered: String,
}

/// One mistake, at the start of the tokens that are at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The file that it is in.
    pub file: String,
    /// Its line, from 1.
    pub line: usize,
    /// Its column, from 1.
    pub column: usize,
    /// What is wrong.
    pub message: String,
    /// How to fix it, where that is known.
    pub help: Option<String>,
}

impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl CompileError {
    pub(crate) fn plain(message: String) -> CompileError {
        CompileError { mistakes: Vec::new(), rendered: message }
    }

    /// The spans of `errors` mean something only on the thread that made them.
    pub(crate) fn new(errors: &[Diagnostic], text: Option<&Text>) -> CompileError {
        let mistake = |error: &Diagnostic| Mistake {
            file: file_name(error.span, text),
            line: error.span.start().line,
            column: error.span.start().column + 1,
            message: error.message.clone(),
            help: error.help.clone(),
        };
        let rendered = Vec::from_iter(errors.iter().map(|error| render(error, text))).join("\n\n");
        CompileError { mistakes: errors.iter().map(mistake).collect(), rendered }
    }
}

/// Tokens that the compiler has made up are in no file, and count as the main one's.
fn file_name(span: Span, text: Option<&Text>) -> String {
    match (file_of(span), text) {
        (name, Some(text)) if name == span.file() => text.file.clone(),
        (name, _) => name,
    }
}

/// The bytes of `source` that `span` covers, if it has them.
fn bytes_of(span: Span, source: &str) -> Option<Range<usize>> {
    let [start, end] = [span.start(), span.end()].map(|at| {
        let before: usize =
            source.split_inclusive('\n').take(at.line.checked_sub(1)?).map(str::len).sum();
        let ends = source[before..].char_indices().map(|(at, _)| at).chain([source.len() - before]);
        ends.map(|offset| before + offset).nth(at.column)
    });
    Some(start?..end?)
}

fn render(error: &Diagnostic, text: Option<&Text>) -> String {
    let mut group = Group::with_title(Level::ERROR.primary_title(&error.message));
    let labels = error.labels.iter().map(|it| (AnnotationKind::Context, it.span, Some(&it.text)));
    for (kind, span, label) in
        [(AnnotationKind::Primary, error.span, None)].into_iter().chain(labels)
    {
        let file = file_name(span, text);
        let source = match text.filter(|text| text.file == file) {
            Some(text) => Cow::from(&text.source),
            None => std::fs::read_to_string(&file).unwrap_or_default().into(),
        };
        group = match bytes_of(span, &source).filter(|_| !source.is_empty()) {
            Some(bytes) => group.element(
                Snippet::source(source).path(file).annotation(kind.span(bytes).label(label)),
            ),
            None => {
                let place = format!("{file}:{}", span.start().line);
                group.element(
                    Level::NOTE
                        .message(format!("{}, at {place}", label.map_or("this is", |it| it))),
                )
            }
        };
    }
    let help = error.help.iter().map(|help| Level::HELP.message(help));
    Renderer::plain().render(&[group.elements(help)])
}
