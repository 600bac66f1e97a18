//! A model's chat template, rendered as transformers does.

use minijinja::{Environment, Error, ErrorKind, Value, context, syntax::SyntaxConfig};

pub struct Template {
    pub source: String,
    pub bos_token: String,
    pub eos_token: String,
}

impl Template {
    /// The text of a conversation, up to where the assistant's answer starts.
    pub fn render(&self, system: Option<&str>, user: &str) -> Result<String, Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        jinja.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(&format, &jiff::ZonedDateTime::now())
                .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        let turns = system.map(|text| ("system", text)).into_iter().chain([("user", user)]);
        let messages: Vec<Value> =
            turns.map(|(role, content)| context! { role, content }).collect();
        let variables = context! {
            messages,
            add_generation_prompt => true,
            bos_token => self.bos_token.as_str(),
            eos_token => self.eos_token.as_str(),
            tools => (),
            documents => (),
        };
        jinja.render_named_str("chat template", &self.source, variables)
    }
}
