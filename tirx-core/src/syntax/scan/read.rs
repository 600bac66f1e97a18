//! Reads the declarations of a file, and follows its `mod` items into other files.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use proc_macro2::token_stream::IntoIter;

use super::prelude::*;
use super::{Crate, Found, Linking, Scope};
use crate::source::tokenise;
use crate::syntax::nesting;
use crate::syntax::uses::Import;

/// The most files that are read. Modules can include a file many times over.
const MAX_FILES: usize = 4096;

/// A file or a group whose tokens are being read.
struct Open {
    tokens: IntoIter,
    scope: usize,
    /// The folders that may hold the files of its modules. The first file may or may not be the root
    /// of a crate, so it has two.
    folders: Vec<PathBuf>,
    /// The folder that `#[path]` starts from.
    base: PathBuf,
    /// The file that it is, if it is one.
    file: Option<PathBuf>,
    /// What the attributes of the next item say.
    path_attribute: Option<String>,
    is_for_tests: bool,
    /// The doc comments of the next item, which rustc would pass to its attribute with it.
    docs: TokenStream,
}

struct Reader {
    krate: Crate,
    open: Vec<Open>,
    files: usize,
}

impl Crate {
    /// Reads `source`, which is the text of `file`, and the files of its modules.
    pub fn read(source: &str, file: &str) -> Result<Crate, Diagnostic> {
        let mut reader = Reader { krate: Crate::default(), open: Vec::new(), files: 0 };
        let file = Path::new(file);
        let folders = vec![folder_of(file), file.with_extension("")];
        reader.enter_file(tokenise(source, &file.to_string_lossy())?, file, folders);
        let mut after_hash = false;
        while let Some(open) = reader.open.last_mut() {
            let Some(token) = open.tokens.next() else {
                reader.open.pop();
                continue;
            };
            reader.token(&token, after_hash)?;
            after_hash = is_punct(&token, '#');
        }
        Ok(reader.krate)
    }
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().map(Path::to_owned).unwrap_or_default()
}

impl Reader {
    fn current(&mut self) -> &mut Open {
        self.open.last_mut().expect("a token comes from what is open")
    }

    fn scope(&mut self) -> &mut Scope {
        let scope = self.current().scope;
        &mut self.krate.scopes[scope]
    }

    fn enter(
        &mut self,
        tokens: TokenStream,
        is_module: bool,
        folders: Vec<PathBuf>,
        base: PathBuf,
    ) {
        let (outer, scope) = (self.open.last().map(|it| it.scope), self.krate.scopes.len());
        self.krate.scopes.push(Scope { outer, is_module, ..Scope::default() });
        let tokens = tokens.into_iter();
        self.open.push(Open {
            tokens,
            scope,
            folders,
            base,
            file: None,
            path_attribute: None,
            is_for_tests: false,
            docs: TokenStream::new(),
        });
    }

    fn enter_file(&mut self, tokens: TokenStream, file: &Path, folders: Vec<PathBuf>) {
        self.files += 1;
        self.enter(tokens, true, folders, folder_of(file));
        self.current().file = file.canonicalize().ok();
    }

    fn token(&mut self, token: &TokenTree, after_hash: bool) -> Result<(), Diagnostic> {
        let open = self.current();
        if !after_hash && !is_punct(token, '#') {
            open.docs = TokenStream::new();
        }
        match token {
            TokenTree::Group(group) if after_hash => {
                self.attribute(&Vec::from_iter(group.stream()))
            }
            TokenTree::Group(group) => {
                if group.delimiter() == Delimiter::Brace {
                    (open.path_attribute, open.is_for_tests) = (None, false);
                }
                let (folders, base) = (open.folders.clone(), open.base.clone());
                self.enter(group.stream(), false, folders, base);
            }
            // A kernel in a macro's definition is only a template.
            _ if is_word(token, "macro_rules") => drop(open.tokens.nth(2)),
            _ if is_word(token, "mod") => return self.module(),
            _ if is_word(token, "fn") => {
                let name = open.tokens.next();
                self.scope().functions.extend(name.as_ref().and_then(as_word).cloned());
            }
            _ if is_word(token, "use") => {
                let tree: TokenStream =
                    open.tokens.by_ref().take_while(|it| !is_punct(it, ';')).collect();
                (open.path_attribute, open.is_for_tests) = (None, false);
                nesting::check(tree.clone())?;
                self.scope().imports.extend(Import::parse_list(tree).unwrap_or_default());
            }
            _ if is_punct(token, ';') => (open.path_attribute, open.is_for_tests) = (None, false),
            _ => {}
        }
        Ok(())
    }

    fn attribute(&mut self, tokens: &[TokenTree]) {
        let open = self.current();
        let (name, arguments) = match tokens {
            [name, _, path] if is_word(name, "path") => {
                let path = syn::parse2::<syn::LitStr>(path.to_token_stream());
                return open.path_attribute = path.ok().map(|it| it.value());
            }
            [name, _, _] if is_word(name, "doc") => {
                return open.docs.extend(quote::quote!(#[#(#tokens)*]));
            }
            [.., TokenTree::Ident(name), TokenTree::Group(arguments)] => (name, arguments.stream()),
            [.., TokenTree::Ident(name)] => (name, TokenStream::new()),
            _ => return,
        };
        open.is_for_tests |= name == "cfg" && arguments.to_string() == "test";
        if name == "kernel" || name == "device" {
            let (item, own) = one_item(&mut open.tokens);
            let docs = std::mem::take(&mut open.docs);
            let item = if name == "kernel" { docs.into_iter().chain(item).collect() } else { item };
            open.is_for_tests = false;
            let (scope, linked) = (open.scope, RefCell::new(Linking::NotYet));
            let at = self.krate.found.len();
            self.krate.found.push(Found {
                is_kernel: name == "kernel",
                name: own,
                scope,
                arguments,
                item,
                linked,
            });
            self.scope().items.push(at);
        }
    }

    fn module(&mut self) -> Result<(), Diagnostic> {
        let open = self.current();
        let Some(TokenTree::Ident(name)) = open.tokens.next() else { return Ok(()) };
        let given = open.path_attribute.take().map(|path| open.base.join(path));
        let is_for_tests = std::mem::take(&mut open.is_for_tests);
        let folders = Vec::from_iter(open.folders.iter().map(|folder| folder.join(&*text(&name))));
        let (outer, inner) = (self.current().scope, self.krate.scopes.len());
        match self.current().tokens.next() {
            Some(TokenTree::Group(body)) => {
                let folders = given.map_or(folders, |folder| vec![folder]);
                self.enter(body.stream(), true, folders.clone(), folders[0].clone());
            }
            _ if is_for_tests => return Ok(()),
            _ => {
                let usual = folders.into_iter().flat_map(|it| {
                    [(it.with_extension("rs"), it.clone()), (it.join("mod.rs"), it)]
                });
                let files =
                    given.map_or(usual.collect(), |file| vec![(file.clone(), folder_of(&file))]);
                if !self.follow(&name, files)? {
                    return Ok(());
                }
            }
        }
        self.krate.scopes[outer].modules.push((name, inner));
        Ok(())
    }

    /// Enters the first of these `files` that exists, each of which comes with the folder of its
    /// modules. A module that no kernel needs may lack its file, so that is no error yet.
    fn follow(&mut self, name: &Ident, files: Vec<(PathBuf, PathBuf)>) -> Result<bool, Diagnostic> {
        let (file, folder) = files.iter().find(|it| it.0.is_file()).unwrap_or(&files[0]);
        let source = match std::fs::read_to_string(file) {
            Ok(source) => source,
            Err(cause) => {
                let reason =
                    format!("the module `{name}` cannot be read from {}: {cause}", file.display());
                self.krate.unread.push((name.clone(), reason));
                return Ok(false);
            }
        };
        let canonical = file.canonicalize().ok();
        if self.files == MAX_FILES
            || self.open.iter().any(|it| it.file.is_some() && it.file == canonical)
        {
            return Err(error!(
                name.span(),
                "these modules include one another in a circle, or are too many"
            ));
        }
        let tokens = tokenise(source.trim_start_matches('\u{feff}'), &file.to_string_lossy())?;
        self.enter_file(tokens, file, vec![folder.clone()]);
        Ok(true)
    }
}

/// Takes the tokens of an item, through its block or its `;`, and finds its name.
fn one_item(tokens: &mut impl Iterator<Item = TokenTree>) -> (TokenStream, Option<Ident>) {
    let is_any = |token: &TokenTree, words: &[&str]| words.iter().any(|it| is_word(token, it));
    let mut item = Vec::new();
    let mut has_block = false;
    for token in tokens {
        // In a constant or an alias, `fn` is a type.
        has_block |= is_any(&token, &["fn", "struct", "enum", "mod", "impl", "trait"])
            && !item.iter().any(|it| is_punct(it, ':') || is_punct(it, '='));
        // A block in the generics of a type is followed by more of the signature.
        let is_mark =
            |it: &&TokenTree| is_word(it, "where") || is_punct(it, '<') || is_punct(it, '>');
        let is_argument = item.last().is_some_and(|it| is_punct(it, '<') || is_punct(it, ','))
            && item.iter().rfind(is_mark).is_some_and(|it| is_punct(it, '<'));
        let ends = match &token {
            TokenTree::Group(group) => {
                has_block && group.delimiter() == Delimiter::Brace && !is_argument
            }
            other => is_punct(other, ';'),
        };
        item.push(token);
        if ends {
            break;
        }
    }
    let is_keyword =
        |it: &&TokenTree| is_any(it, &["fn", "const", "struct", "enum", "type", "mod"]);
    let name = item
        .iter()
        .skip_while(|it| !is_keyword(it))
        .find(|it| !is_keyword(it) && !is_word(it, "unsafe"));
    let name = name.and_then(as_word).cloned();
    (item.into_iter().collect(), name)
}
