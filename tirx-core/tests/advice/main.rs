//! Each error is on the line that causes it, and its advice works when it is followed.
//!
//! The `.txt` files beside this one hold cases, with a blank line between them:
//!
//! ```text
//! y[0] = [-n-]{+n as f32+}; //~ convert it with `as f32`
//! ```
//!
//! | Written | Means |
//! |---|---|
//! | `//~ text` | An error or a note that has this text is on this line. No other line has an error. |
//! | `[-code-]` | Only the program with the mistake has this code. |
//! | `{+code+}` | Only the fixed program has this code. Several in a row are the fixes of one help. |
//!
//! A case with `#[kernel]` is a whole file. Any other is a body, which sees [`PARAMS`] and
//! [`PRELUDE`], and must behave alike in all [`contexts`]. A run puts each body in one of them, or
//! in all if `TIRX_ALL_CONTEXTS` is set.

use tirx_core::Diagnostic;

const PARAMS: &str = "n: usize, x: &[f32], y: &mut [f32], u: &mut [u32], xs: &[&[f32]]";
const ARGUMENTS: &str = "n, x, y, u, xs";
const PRELUDE: &str = "let i = thread_idx(); \
    let (g, out) = (global_view(x, [n, 64]), global_view(y, [n, 64])); \
    let t = load_global(g, [0, 0], [16, 16], fill = 0.0);";

/// `body` in a kernel, a `#[device]` function, a method, a closure, and an iterator's closure.
fn contexts(body: &str) -> [String; 5] {
    let kernel = |options: &str, body: &str| {
        format!("#[kernel(grid = [1], targets = [sm_80]{options})] fn k({PARAMS}) {{ {body} }}")
    };
    let body = format!("{PRELUDE}\n{body}\n");
    let device = format!("#[device] fn outer({PARAMS}) {{ {body} }}");
    let method = format!("struct Outer; impl Outer {{ fn run(&self, {PARAMS}) {{ {body} }} }}");
    [
        kernel("", &body),
        device + &kernel(", uses(outer)", &format!("outer({ARGUMENTS})")),
        kernel("", &format!("{method} Outer.run({ARGUMENTS})")),
        kernel("", &format!("let mut run = || {{ {body} }}; run()")),
        kernel("", &format!("(0..1).for_each(|_| {{ {body} }})")),
    ]
}

/// `text` with each run of parts between `open` and `close` replaced by what `pick` takes of it.
fn resolve<'a>(
    mut text: &'a str,
    [open, close]: [&str; 2],
    mut pick: impl FnMut(&[&'a str]) -> &'a str,
) -> String {
    let mut resolved = String::new();
    while let Some(start) = text.find(open) {
        resolved += &text[..start];
        text = &text[start..];
        let mut parts = Vec::new();
        while let Some(rest) = text.strip_prefix(open) {
            let (part, rest) = rest.split_once(close).expect("each edit is closed");
            parts.push(part);
            text = rest;
        }
        resolved += pick(&parts);
    }
    resolved + text
}

const REMOVED: [&str; 2] = ["[-", "-]"];
const ADDED: [&str; 2] = ["{+", "+}"];

/// The program with the mistake, and the programs that follow its advice.
fn programs(case: &str) -> (String, Vec<String>) {
    let mut fixes = usize::from(case.contains(REMOVED[0]));
    let wrong = resolve(case, ADDED, |parts| {
        fixes = fixes.max(parts.len());
        ""
    });
    let kept = resolve(case, REMOVED, |_| "");
    let fixed = |at: usize| resolve(&kept, ADDED, |parts| parts[at.min(parts.len() - 1)]);
    (resolve(&wrong, REMOVED, |parts| parts[0]), (0..fixes).map(fixed).collect())
}

fn errors(source: &str) -> Vec<Diagnostic> {
    tirx_core::compile_file(source, "case.rs", None).err().unwrap_or_default()
}

/// The line of `span` in the case, or 0 if it is in another file.
fn line(span: proc_macro2::Span) -> usize {
    if tirx_core::file_of(span) == "case.rs" { span.start().line } else { 0 }
}

/// What is wrong with the errors and the advice for `case`, which is a whole file.
fn faults(case: &str) -> Vec<String> {
    let (wrong, fixed) = programs(case);
    let marks =
        wrong.lines().zip(1..).filter_map(|(text, at)| Some((at, text.split_once("//~")?.1)));
    let marks = Vec::from_iter(marks);
    let found = errors(&wrong);
    let is_reported = |&(at, text): &(usize, &str)| {
        let notes = found.iter().flat_map(|it| &it.labels).map(|it| (it.span, it.to_string()));
        let mut all = found.iter().map(|it| (it.span, it.to_string())).chain(notes);
        all.any(|(span, said)| line(span) == at && said.contains(text.trim()))
    };
    let is_marked = |error: &Diagnostic| marks.iter().any(|mark| mark.0 == line(error.span));
    let show = |error: &Diagnostic| format!("line {}: {error}", line(error.span));

    let mut faults = Vec::new();
    if found.is_empty() {
        faults.push("there is no error".to_owned());
    } else if !(marks.iter().all(is_reported) && found.iter().all(is_marked)) {
        faults.extend(found.iter().map(show));
    }
    let remaining = fixed.iter().flat_map(|source| errors(source));
    faults.extend(remaining.map(|error| format!("after the fix, {}", show(&error))));
    faults
}

fn check(cases: &'static str) {
    // Recursion is inlined up to the limit on depth. This is half of what rustc gives a macro.
    let thread = std::thread::Builder::new().stack_size(4 << 20);
    let report = thread.spawn(|| report(cases)).unwrap().join().unwrap();
    assert!(report.is_empty(), "{report}");
}

/// Each of the `cases` that has faults, with those.
fn report(cases: &str) -> String {
    let in_all_contexts = std::env::var_os("TIRX_ALL_CONTEXTS").is_some();
    let mut report = String::new();
    // The first paragraph says what the file holds.
    for (at, case) in cases.split("\n\n").skip(1).enumerate() {
        let contexts = contexts(case);
        let files = match case.contains("#[kernel") {
            true => &[case.to_owned()],
            false if in_all_contexts => &contexts[..],
            false => std::slice::from_ref(&contexts[at % contexts.len()]),
        };
        let mut outcomes = files.iter().map(|file| faults(file));
        if let Some(faults) = outcomes.find(|faults| !faults.is_empty()) {
            report += &format!("\n{case}\n=> {}\n", faults.join("\n=> "));
        }
    }
    report
}

#[test]
fn numbers_and_types() {
    check(include_str!("types.txt"));
}

#[test]
fn names_items_and_patterns() {
    check(include_str!("items.txt"));
}

#[test]
fn iterators_and_calls() {
    check(include_str!("locations.txt"));
}

#[test]
fn tiles_memory_and_threads() {
    check(include_str!("tiles.txt"));
}

#[test]
fn signatures_and_options() {
    check(include_str!("kernels.txt"));
}

#[test]
fn instructions_of_one_target() {
    check(include_str!("instructions.txt"));
}
