//! Typed access to a GGUF file's metadata.

use std::collections::HashMap;

use gguf_rs_lib::format::metadata::MetadataValue;

use crate::error::Error;

/// Reading a key removes it, so those that are left have not been understood.
pub struct Metadata(pub HashMap<String, MetadataValue>);

impl Metadata {
    pub fn optional<T: FromValue>(&mut self, key: &str) -> Result<Option<T>, Error> {
        let convert = |value| T::from_value(value).ok_or_else(|| Error::Metadata(key.into()));
        self.0.remove(key).map(convert).transpose()
    }

    pub fn required<T: FromValue>(&mut self, key: &str) -> Result<T, Error> {
        self.optional(key)?.ok_or_else(|| Error::Metadata(key.into()))
    }

    /// Rejects any value at `key` but these.
    pub fn allow<T>(&mut self, key: &str, supported: &[T]) -> Result<(), Error>
    where
        T: FromValue + PartialEq + ToString,
    {
        match self.optional(key)? {
            Some(found) if !supported.contains(&found) => {
                Err(Error::unsupported_setting(key, found))
            }
            _ => Ok(()),
        }
    }

    /// Rejects any key with this prefix that has not been read.
    pub fn reject_unread(&self, prefix: &str) -> Result<(), Error> {
        let unread = self.0.iter().filter(|(key, _)| key.starts_with(prefix));
        unread.min_by_key(|(key, _)| *key).map_or(Ok(()), |(key, value)| {
            Err(Error::unsupported_setting(key, value.to_string_representation()))
        })
    }
}

pub trait FromValue: Sized {
    fn from_value(value: MetadataValue) -> Option<Self>;
}

impl FromValue for usize {
    fn from_value(value: MetadataValue) -> Option<usize> {
        value.as_u64().or_else(|| value.as_i64()?.try_into().ok())?.try_into().ok()
    }
}

impl FromValue for f32 {
    fn from_value(value: MetadataValue) -> Option<f32> {
        value.as_f64().map(|it| it as f32)
    }
}

impl FromValue for bool {
    fn from_value(value: MetadataValue) -> Option<bool> {
        value.as_bool()
    }
}

impl FromValue for String {
    fn from_value(value: MetadataValue) -> Option<String> {
        if let MetadataValue::String(text) = value { Some(text) } else { None }
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: MetadataValue) -> Option<Vec<T>> {
        let MetadataValue::Array(array) = value else { return None };
        array.values.into_iter().map(T::from_value).collect()
    }
}
