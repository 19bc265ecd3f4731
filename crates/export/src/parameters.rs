//! `USING PARAMETERS`, one name at a time.

use crate::options::{Compression, ExportOptions, Format, Target};
use bytesize::ByteSize;
use weir_formats::BinaryStrings;
use weir_types::{Result, bail, error, suggestion};

#[rustfmt::skip]
const NAMES: [&str; 14] = [
    "path", "cmd", "overwrite", "format", "separator", "quote", "header", "excel", "binarystrings", "compression",
    "maxfilesize", "buffersize", "fromcharset", "tocharset",
];

#[derive(Debug, Clone, PartialEq)]
pub enum ParameterValue {
    Text(String),
    Integer(i128),
    Bool(bool),
}

impl ExportOptions {
    /// `name` is in lower case. Underscores in it are left out.
    pub fn set_parameter(&mut self, name: &str, value: ParameterValue) -> Result<()> {
        let parameter = Parameter { name, value };
        let unless_empty = || parameter.text().map(|text| Some(text).filter(|text| !text.is_empty()));
        match &*name.replace('_', "") {
            known @ ("path" | "cmd") => match (unless_empty()?, &self.target) {
                (None, _) => {}
                (Some(text), Target::Stream) if known == "cmd" => self.target = Target::Command(text),
                (Some(text), Target::Stream) => self.target = Target::Path(text.into()),
                (Some(_), _) => bail!(BadRequest, "give `path` or `cmd`, not both"),
            },
            "overwrite" => self.overwrite = parameter.switch()?,
            "format" => self.format = parameter.one_of(&Format::NAMED)?,
            "separator" => self.separator = Some(parameter.text()?),
            "quote" => self.quote = Some(parameter.text()?),
            "header" => self.header = parameter.switch()?,
            "excel" => self.excel = parameter.switch()?,
            "binarystrings" => {
                let named = [("unicode", BinaryStrings::Unicode), ("base64", BinaryStrings::Base64)];
                self.binary_strings = parameter.one_of(&named)?;
            }
            "compression" => self.compression = Some(parameter.one_of(&Compression::NAMED)?),
            "maxfilesize" => self.max_file_bytes = Some(parameter.size()?),
            "buffersize" => self.buffer_bytes = Some(parameter.size()?),
            "fromcharset" => self.from_charset = unless_empty()?,
            "tocharset" => self.to_charset = unless_empty()?,
            unknown => {
                let hint = suggestion(unknown, NAMES);
                let advice = if hint.is_empty() { format!("; there are {}", NAMES.join(", ")) } else { hint };
                bail!(BadRequest, "an export has no parameter `{name}`{advice}");
            }
        }
        Ok(())
    }
}

struct Parameter<'a> {
    name: &'a str,
    value: ParameterValue,
}

impl Parameter<'_> {
    fn text(&self) -> Result<String> {
        match &self.value {
            ParameterValue::Text(text) => Ok(text.clone()),
            _ => bail!(BadRequest, "`{}` takes a string in single quotes", self.name),
        }
    }

    fn switch(&self) -> Result<bool> {
        match self.value {
            ParameterValue::Bool(is_on) => Ok(is_on),
            ParameterValue::Integer(number @ (0 | 1)) => Ok(number == 1),
            _ => self.one_of(&[("true", true), ("false", false)]),
        }
    }

    fn size(&self) -> Result<u64> {
        let bytes = match &self.value {
            ParameterValue::Text(text) => text.parse().ok().map(|size: ByteSize| size.as_u64()),
            ParameterValue::Integer(bytes) => u64::try_from(*bytes).ok(),
            ParameterValue::Bool(_) => None,
        };
        bytes.ok_or_else(|| error!(BadRequest, "`{}` takes a count of bytes, or a size such as '100MB'", self.name))
    }

    fn one_of<T: Copy>(&self, named: &[(&str, T)]) -> Result<T> {
        let given = self.text().unwrap_or_default();
        let found = named.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given)).map(|(_, value)| *value);
        let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
        found.ok_or_else(|| error!(BadRequest, "`{}` must be one of {}", self.name, names.join(", ")))
    }
}
