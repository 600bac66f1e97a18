//! Prints the texts of a batch in the order of its prompts, each as early as that allows.

use std::io::{self, Write};

pub struct Printer<W> {
    out: W,
    texts: Vec<Text>,
    /// The text that is streaming. Later ones wait until it ends.
    current: usize,
}

struct Text {
    unprinted: String,
    has_ended: bool,
}

impl<W: Write> Printer<W> {
    /// For texts that begin with `starts`. If there are several, each gets its number.
    pub fn new(out: W, starts: &[&str]) -> Self {
        let text = |(index, start): (usize, &&str)| {
            let number = if starts.len() > 1 { format!("[{}] ", index + 1) } else { String::new() };
            Text { unprinted: number + start, has_ended: false }
        };
        Printer { out, texts: starts.iter().enumerate().map(text).collect(), current: 0 }
    }

    pub fn print(&mut self, index: usize, piece: &str, is_last: bool) -> io::Result<()> {
        self.texts[index].unprinted += piece;
        self.texts[index].has_ended = is_last;
        while let Some(text) = self.texts.get_mut(self.current) {
            self.out.write_all(std::mem::take(&mut text.unprinted).as_bytes())?;
            if !text.has_ended {
                break;
            }
            writeln!(self.out)?;
            self.current += 1;
        }
        self.out.flush()
    }
}

#[test]
fn a_text_streams_once_those_before_it_have_ended() {
    let mut printer = Printer::new(Vec::new(), &["", "", ""]);
    printer.print(0, "a", false).unwrap();
    printer.print(1, "b", true).unwrap();
    printer.print(2, "c", false).unwrap();
    assert_eq!(printer.out, b"[1] a");
    printer.print(0, "a", true).unwrap();
    assert_eq!(printer.out, b"[1] aa\n[2] b\n[3] c");
}
