//! Estimates the memory that a statement takes to parse and plan, without taking any.
//!
//! That is hundreds of bytes for each token, but little more than its length for a long string.

const TOKEN_BYTES: usize = 512;
const BLANK_BYTES: usize = 192;
/// How many copies of the text there come to be.
const COPIES: usize = 4;

pub fn of(sql: &str) -> usize {
    let (mut rest, mut bytes) = (sql.as_bytes(), COPIES * sql.len());
    while let Some(first) = rest.first() {
        bytes += if first.is_ascii_whitespace() { BLANK_BYTES } else { TOKEN_BYTES };
        rest = &rest[token_length(rest)..];
    }
    bytes
}

fn word_length(text: &[u8]) -> usize {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(**byte, b'_' | 0x80..);
    text.iter().take_while(is_part).count()
}

fn token_length(text: &[u8]) -> usize {
    let until = |start: usize, end: &[u8]| {
        let found = text[start..].windows(end.len()).position(|window| window == end);
        found.map_or(text.len(), |at| start + at + end.len())
    };
    match text {
        [b'e' | b'E', b'\'', ..] => {
            let mut at = 2;
            while at < text.len() && text[at] != b'\'' {
                at += 1 + usize::from(text[at] == b'\\');
            }
            text.len().min(at + 1)
        }
        [b'\'' | b'"', ..] => until(1, &text[..1]),
        [b'-', b'-', ..] => until(2, b"\n"),
        [b'/', b'*', ..] => until(2, b"*/"),
        [b'$', rest @ ..] => match 1 + word_length(rest) {
            end if text.get(end) == Some(&b'$') => until(end + 1, &text[..=end]),
            end => end,
        },
        _ => word_length(text).max(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_quoted_is_one_token() {
        for token in ["'a (\"'", "E'\\' ('", "\"' (\"", "$x$ $$ ( $x$", "/* ' */", "$12", "é_1"] {
            let sql = format!("({token})");
            assert_eq!(of(&sql), COPIES * sql.len() + 3 * TOKEN_BYTES, "{token}");
        }
        assert_eq!(of("E'\\"), COPIES * 3 + TOKEN_BYTES);
    }
}
