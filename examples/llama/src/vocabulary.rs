//! From prompts to tokens, and from tokens to text.

use tokenizers::{Model, OffsetType, PreTokenizer, Tokenizer};

use crate::chat::Template;
use crate::error::Error;

pub struct Vocabulary {
    pub(crate) tokenizer: Tokenizer,
    pub(crate) template: Option<Template>,
}

impl Vocabulary {
    /// The tokens of a text to continue, after the start token if the model has one. The name of a
    /// special token stands for that token.
    pub fn raw(&self, text: &str) -> Result<Vec<u32>, Error> {
        Ok(self.tokenizer.encode(text, true).map_err(Error::Tokenizer)?.get_ids().to_vec())
    }

    /// The tokens of a conversation. Only the template makes special tokens: their names in the
    /// messages are plain text, so a message cannot end its own turn.
    pub fn chat(&self, system: Option<&str>, user: &str) -> Result<Vec<u32>, Error> {
        let template = self.template.as_ref().ok_or(Error::NoTemplate)?;
        let texts = [&template.source, system.unwrap_or_default(), user];
        let mark = ('\u{F0000}'..=char::MAX)
            .find(|&mark| !texts.iter().any(|text| text.contains(mark)))
            .ok_or_else(|| Error::Tokenizer("the prompt has every private-use character".into()))?;
        let system = system.map(|text| self.break_special_names(text, mark));
        let text = template.render(system.as_deref(), &self.break_special_names(user, mark))?;
        self.encode_without(&text, mark).map_err(Error::Tokenizer)
    }

    /// Puts `mark` into each name of a special token, so that the tokenizer does not find it.
    fn break_special_names(&self, text: &str, mark: char) -> String {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let mut broken = String::new();
        for (at, character) in text.char_indices() {
            broken.push(character);
            if added.values().any(|token| token.special && text[at..].starts_with(&token.content)) {
                broken.push(mark);
            }
        }
        broken
    }

    /// The steps of [`Tokenizer::encode`], with `mark` removed once the special tokens are found.
    fn encode_without(&self, text: &str, mark: char) -> tokenizers::Result<Vec<u32>> {
        let tokenizer = &self.tokenizer;
        let mut pieces = tokenizer
            .get_added_vocabulary()
            .extract_and_normalize(tokenizer.get_normalizer(), text);
        pieces.normalize(|piece| piece.replace(mark, ""))?;
        if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
            pre_tokenizer.pre_tokenize(&mut pieces)?;
        }
        pieces.tokenize(|piece| tokenizer.get_model().tokenize(piece.get()))?;
        Ok(pieces.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
    }

    /// A stream of the text that follows the tokens `before`.
    pub fn stream(&self, before: &[u32]) -> TextStream<'_> {
        TextStream { tokenizer: &self.tokenizer, ids: before.to_vec(), shown: before.len() }
    }
}

/// Turns tokens into text as they come. It leaves out special tokens.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The last piece that was returned, which decides whether a space follows, and what has come
    /// since.
    ids: Vec<u32>,
    /// The tokens of that piece.
    shown: usize,
}

impl TextStream<'_> {
    /// The text that `id` completes. A token can be a part of a character, which is held back.
    pub fn push(&mut self, id: u32) -> Result<String, Error> {
        self.ids.push(id);
        let text = self.pending()?;
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.ids.drain(..self.shown);
        self.shown = self.ids.len();
        Ok(text)
    }

    /// What is held back, with U+FFFD for a character that is not whole.
    pub fn pending(&self) -> Result<String, Error> {
        let decode = |ids| self.tokenizer.decode(ids, true).map_err(Error::Tokenizer);
        let (shown, fresh) = self.ids.split_at(self.shown);
        match decode(&self.ids)?.strip_prefix(&decode(shown)?) {
            Some(text) => Ok(text.into()),
            // SentencePiece's decoder replaces a whole run of bytes if one of them is invalid.
            None => decode(fresh),
        }
    }
}
