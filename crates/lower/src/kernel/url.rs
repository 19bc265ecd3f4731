//! Kernels on URLs. Most only cut the text at its delimiters, and so accept anything.

use super::string::{find, percent_decode, percent_encode, rewrite};
use super::{Call, nested};
use arrow::array::{ArrayRef, BinaryViewArray};
use itertools::Itertools;
use std::sync::Arc;
use url::Url;
use weir_types::{Result, YqlType};
use weir_yql::UrlFn::{self, *};

const HOSTLESS_SCHEMES: [&str; 7] = ["mailto", "tel", "data", "urn", "file", "about", "javascript"];

/// The text before the first of these bytes, and the rest from that byte on.
fn cut<'t>(text: &'t [u8], delimiters: &[u8]) -> (&'t [u8], &'t [u8]) {
    text.split_at(text.iter().position(|byte| delimiters.contains(byte)).unwrap_or(text.len()))
}

/// The scheme with its `://`, the host with its port, and the rest.
fn sections(url: &[u8]) -> [&[u8]; 3] {
    let (name, rest) = cut(url, b":/?#");
    let unnamed = if url.starts_with(b"//") { 2 } else { 0 };
    let (scheme, rest) = url.split_at(if rest.starts_with(b"://") { name.len() + 3 } else { unnamed });
    let (authority, tail) = cut(rest, b"/?#");
    [scheme, authority.rsplit(|byte| *byte == b'@').next().unwrap_or(authority), tail]
}

/// The host, and the port with its colon.
fn host_and_port(url: &[u8]) -> (&[u8], &[u8]) {
    let both = sections(url)[1];
    let bracketed = if both.starts_with(b"[") { cut(both, b"]").0.len() } else { 0 };
    both.split_at(bracketed + cut(&both[bracketed..], b":").0.len())
}

fn parameters<'t>(query: &'t [u8], separator: &'t [u8]) -> impl Iterator<Item = [Vec<u8>; 2]> {
    let mut rest = Some(query);
    let fields = std::iter::from_fn(move || {
        let text = rest?;
        let end = find(text, separator, None, false).filter(|_| !separator.is_empty());
        rest = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    });
    fields.filter(|field| !field.is_empty()).map(|field| {
        let (name, value) = cut(field, b"=");
        [name, value.get(1..).unwrap_or_default()].map(|text| {
            let mut decoded = Vec::new();
            percent_decode(text, &mut decoded);
            decoded
        })
    })
}

fn parse(url: &[u8]) -> std::result::Result<Url, url::ParseError> {
    let added = match (sections(url), cut(url, b":").0) {
        ([b"//", ..], _) => "http:",
        ([_, b"", _], _) => "",
        ([b"", ..], name) if !HOSTLESS_SCHEMES.iter().any(|own| own.as_bytes().eq_ignore_ascii_case(name)) => "http://",
        _ => "",
    };
    Url::parse(&format!("{added}{}", String::from_utf8_lossy(url)))
}

pub fn run(call: &Call, function: UrlFn) -> Result<ArrayRef> {
    let urls = call.args[0].bytes();
    let slice = |part: fn(&[u8]) -> Option<&[u8]>| call.each_slice(|row| part(urls.get(row)?));
    let joined = |parts: fn(&[u8]) -> [&[u8]; 2]| rewrite(call, |url, out| out.extend(parts(url).concat()));
    match function {
        Scheme => slice(|url| Some(sections(url)[0]).filter(|scheme| scheme != b"//").or(Some(b""))),
        Host => slice(|url| Some(host_and_port(url).0)),
        HostPort => slice(|url| Some(sections(url)[1])),
        SchemeHost => joined(|url| [sections(url)[0], host_and_port(url).0]),
        SchemeHostPort => joined(|url| [sections(url)[0], sections(url)[1]]),
        Path => slice(|url| Some(cut(sections(url)[2], b"?#").0).filter(|path| !path.is_empty()).or(Some(b"/"))),
        Tail => joined(|url| [if sections(url)[2].starts_with(b"/") { b"" } else { b"/" }, sections(url)[2]]),
        Fragment => slice(|url| cut(url, b"#").1.get(1..)),
        CutScheme => slice(|url| Some(&url[sections(url)[0].len()..])),
        CutWww => slice(|url| {
            Some(
                url.split_at_checked(4)
                    .filter(|(start, _)| start.eq_ignore_ascii_case(b"www."))
                    .map_or(url, |(_, rest)| rest),
            )
        }),
        CutQuery => slice(|url| Some(cut(url, b"?#").0)),
        Port => call.each_integer(|row| {
            match (host_and_port(urls.get(row)?).1, &sections(urls.get(row)?)[0].to_ascii_lowercase()[..]) {
                ([_, digits @ ..], _) => str::from_utf8(digits).ok()?.parse::<u16>().ok().map(i64::from),
                (_, b"" | b"//" | b"http://") => Some(80),
                (_, scheme) => (scheme == b"https://").then_some(443),
            }
        }),
        Domain => {
            let levels = call.args[1].integers()?;
            call.each_slice(|row| {
                let (host, level) = (host_and_port(urls.get(row)?).0, levels.get(row)? as usize);
                Some(
                    level
                        .checked_sub(1)
                        .and_then(|skipped| memchr::memrchr_iter(b'.', host).nth(skipped))
                        .map_or(host, |dot| &host[dot + 1..]),
                )
            })
        }
        Parameter => {
            let names = call.args[1].bytes();
            call.each_string(|row, out| {
                let (query, wanted) = (cut(cut(urls.get(row)?, b"#").0, b"?").1.get(1..)?, names.get(row)?);
                parameters(query, b"&").find(|[name, _]| name == wanted).map(|[_, value]| *out = value)
            })
        }
        Encode => rewrite(call, |url, out| percent_encode(url, b"-_.~*!$'(),/:;=?@&#[]", out)),
        Normalize => {
            call.each_string(|row, out| parse(urls.get(row)?).ok().map(|url| out.extend(url.as_str().bytes())))
        }
        Parse => parts(call),
        QueryToList => {
            let (separators, keeps_blank) = (call.args[1].bytes(), call.args[2].bools());
            let pairs = |row| {
                let keeps_blank = keeps_blank.get(row)?;
                Some(
                    parameters(urls.get(row)?, separators.get(row)?)
                        .filter(|[_, value]| keeps_blank || !value.is_empty())
                        .collect_vec(),
                )
            };
            let lists = (0..call.rows).map(pairs).collect_vec();
            let column = |part: usize| {
                Arc::new(BinaryViewArray::from_iter_values(lists.iter().flatten().flatten().map(|pair| &pair[part])))
                    as ArrayRef
            };
            let (names, values) = (column(0), column(1));
            let pairs = nested::struct_of(
                nested::item_field(call.layout)?.data_type(),
                vec![names.clone(), values],
                None,
                names.len(),
            )?;
            nested::list_of(
                call.layout,
                lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
                pairs,
                Some(lists.iter().map(Option::is_some).collect()),
            )
        }
    }
}

fn parts(call: &Call) -> Result<ArrayRef> {
    let urls = call.args[0].bytes();
    let parsed = (0..call.rows).map(|row| urls.get(row).map(parse)).collect_vec();
    let part = |name: &str, url: &std::result::Result<Url, url::ParseError>| match (name, url) {
        ("ParseError", _) => url.as_ref().err().map(ToString::to_string),
        ("Scheme", Ok(url)) => Some(url.scheme().into()),
        ("User", Ok(url)) => Some(url.username().to_owned()).filter(|name| !name.is_empty()),
        ("Pass", Ok(url)) => url.password().map(Into::into),
        ("Host", Ok(url)) => url.host_str().map(Into::into),
        ("Port", Ok(url)) => url.port().map(|port| port.to_string()),
        ("Path", Ok(url)) => Some(url.path().into()),
        ("Query", Ok(url)) => url.query().map(Into::into),
        (_, url) => url.as_ref().ok()?.fragment().map(Into::into),
    };
    let column = |name: &str| {
        Arc::new(parsed.iter().map(|url| part(name, url.as_ref()?)).collect::<BinaryViewArray>()) as ArrayRef
    };
    let columns = if let YqlType::Struct(members) = call.ty {
        members.iter().map(|member| column(&member.name)).collect()
    } else {
        Vec::new()
    };
    nested::struct_of(call.layout, columns, Some(parsed.iter().map(Option::is_some).collect()), call.rows)
}
