//! ksqlDB's functions of URLs, which take them apart as `java.net.URI` does, by RFC 2396.
//!
//! Nothing is normalized: case, dot segments and default ports stay as they were written.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use weir_types::native::{Int4, Nullable, Text};
use weir_types::text::{check_size, from_utf8};
use weir_types::{Result, SqlError};

use crate::functions::registry::Registry;

/// What a form escapes. A space is left, to become a plus.
const FORM: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*').remove(b' ');

pub fn register(registry: &mut Registry) {
    registry.f1::<Text, Text>("ksql.url_encode_param", |text| {
        let encoded = utf8_percent_encode(text, FORM).to_string().replace(' ', "+");
        check_size(encoded.len()).map(|()| encoded)
    });
    registry.f1::<Text, Text>("ksql.url_decode_param", |text| {
        if !has_whole_escapes(text) {
            return Err(SqlError::invalid_parameter(format!("invalid escape in \"{text}\""))
                .with_hint("Two hexadecimal digits must follow each %."));
        }
        decode(&text.replace('+', " "))
    });

    registry.f1::<Text, Nullable<Text>>("ksql.url_extract_protocol", |url| {
        Ok(parse(url)?.scheme.map(str::to_owned))
    });
    registry.f1::<Text, Nullable<Text>>("ksql.url_extract_host", |url| {
        Ok(parse(url)?.host.map(str::to_owned))
    });
    registry.f1::<Text, Nullable<Int4>>("ksql.url_extract_port", |url| Ok(parse(url)?.port));
    registry.f1::<Text, Nullable<Text>>("ksql.url_extract_path", |url| {
        parse(url)?.path.map(decode).transpose()
    });
    registry.f1::<Text, Nullable<Text>>("ksql.url_extract_query", |url| {
        parse(url)?.query.map(decode).transpose()
    });
    registry.f1::<Text, Nullable<Text>>("ksql.url_extract_fragment", |url| {
        parse(url)?.fragment.map(decode).transpose()
    });
    registry.f2::<Text, Text, Nullable<Text>>("ksql.url_extract_parameter", |url, name| {
        // The query is decoded before it is split, so an escaped & or = separates too.
        let Some(query) = parse(url)?.query.map(decode).transpose()? else { return Ok(None) };
        let mut pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Ok(pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    });
}

#[derive(Default)]
struct Uri<'a> {
    scheme: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<i32>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

fn parse(url: &str) -> Result<Uri<'_>> {
    split_uri(url).ok_or_else(|| {
        SqlError::invalid_parameter(format!("invalid URL \"{url}\""))
            .with_hint("Escape spaces and other special characters, as in %20.")
    })
}

fn split_uri(url: &str) -> Option<Uri<'_>> {
    let (rest, fragment) = split_off(url, '#');
    let (scheme, rest) = match rest.split_once(':') {
        Some((scheme, rest)) if !scheme.contains(['/', '?']) => (Some(scheme), rest),
        _ => (None, rest),
    };
    let is_free_text = |text: &str| is_made_of(text, "/?:@[]");
    if !(scheme.is_none_or(is_scheme) && is_free_text(rest) && fragment.is_none_or(is_free_text)) {
        return None;
    }
    // An opaque URI, such as `mailto:a@b.c`, has no further parts.
    if scheme.is_some() && !rest.starts_with('/') {
        return (!rest.is_empty()).then_some(Uri { scheme, fragment, ..Uri::default() });
    }
    let (rest, query) = split_off(rest, '?');
    let (authority, path) = match rest.strip_prefix("//") {
        Some("") if query.is_none() && fragment.is_none() => return None,
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    // An authority that names no server, such as one with an underscore, is valid but has no host.
    let (host, port) = match server(authority) {
        Some((host, port)) => (Some(host), port),
        None if is_made_of(authority, ":@") => (None, None),
        None => return None,
    };
    is_made_of(path, "/:@").then_some(Uri { scheme, host, port, path: Some(path), query, fragment })
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The host and the port in `user@host:port`.
fn server(authority: &str) -> Option<(&str, Option<i32>)> {
    let (user, address) = authority.split_once('@').unwrap_or(("", authority));
    let end = if address.starts_with('[') {
        address.find(']')? + 1
    } else {
        address.find(':').unwrap_or(address.len())
    };
    let (host, port) = address.split_at(end);
    let port = match port {
        "" | ":" => None,
        _ => Some(port.strip_prefix(':').filter(|digits| is_digits(digits))?.parse::<i32>().ok()?),
    };
    (is_made_of(user, ":") && is_host(host)).then_some((host, port))
}

fn is_scheme(text: &str) -> bool {
    starts_with_letter(text) && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return split_off(address, '%').0.parse::<Ipv6Addr>().is_ok();
    }
    let is_byte = |part: &str| is_digits(part) && part.parse::<u8>().is_ok();
    if host.split('.').count() == 4 && host.split('.').all(is_byte) {
        return true;
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    name.split('.').all(is_label)
        && name.rsplit_once('.').is_none_or(|(_, last)| starts_with_letter(last))
}

fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether text holds only `marks` and what every part may: visible letters of any script, too.
fn is_made_of(text: &str, marks: &str) -> bool {
    let allowed = |c: char| {
        if c.is_ascii() {
            c.is_ascii_alphanumeric() || "_-!.~'()*;&=+$,%".contains(c) || marks.contains(c)
        } else {
            !c.is_control() && !c.is_whitespace()
        }
    };
    text.chars().all(allowed) && has_whole_escapes(text)
}

fn has_whole_escapes(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}

/// Bytes that are not UTF-8 become U+FFFD. `%00` fails, since text can't hold it.
fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    from_utf8(decoded.as_bytes()).map(str::to_owned)
}
