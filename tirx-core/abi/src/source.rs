//! The tokens of a kernel, from which it can be compiled again at run time.

use serde::{Deserialize, Serialize};

/// A `#[kernel]` function, with the `#[device]` items that it uses put into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelSource {
    /// The files that its tokens are in.
    pub files: Vec<String>,
    /// The arguments of the attribute.
    pub options: Vec<Token>,
    /// The function.
    pub item: Vec<Token>,
}

/// A token or a group of them, with its place unless a macro has made it up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token(pub TokenKind, pub Option<TokenPlace>);

/// What a [`Token`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenKind {
    /// A name or a keyword.
    Ident(String),
    /// A character of punctuation, and whether it is joined to the next.
    Punct(char, bool),
    /// A literal, as it is written.
    Literal(String),
    /// What a pair of brackets holds, with the opening one. A fragment of a macro has none.
    Group(Option<char>, Vec<Token>),
}

/// A position in [`KernelSource::files`], and the line and column of a token's start and end.
/// Lines count from 1, and columns from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenPlace(pub usize, pub [[usize; 2]; 2]);
