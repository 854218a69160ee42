//! How deep a TOML text is, found without building it.
//!
//! The parser limits brackets and the parts of a key separately, and their product overflows the
//! stack.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

/// The deepest nesting that is parsed. No key of ours lies deeper than four.
pub const MAX_DEPTH: usize = 32;

/// The offset at which one line's brackets and dotted keys pass [`MAX_DEPTH`].
pub fn too_deep_at(text: &str) -> Option<usize> {
    // For each open bracket: what closes it, and the depth just inside.
    let (mut open, mut depth) = (Vec::new(), 0);
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket => {
                depth += 1;
                open.push((TokenKind::RightSquareBracket, depth));
            }
            TokenKind::LeftCurlyBracket => {
                depth += 1;
                open.push((TokenKind::RightCurlyBracket, depth));
            }
            TokenKind::Comma => depth = open.last().map_or(depth, |(_, inside)| *inside),
            TokenKind::Newline if open.is_empty() => depth = 0,
            kind => {
                if let Some((_, inside)) = open.pop_if(|(closer, _)| *closer == kind) {
                    depth = inside - 1;
                }
            }
        }
        if depth > MAX_DEPTH {
            return Some(token.span().start());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_dotted_keys_add_up() {
        assert!(too_deep_at(&"a.a.a.a.a.a = {\n".repeat(6)).is_some());
        assert!(too_deep_at(&format!("a = {}", "[".repeat(33))).is_some());
        assert!(too_deep_at(&format!("[{}a]", "a.".repeat(33))).is_some());
    }

    #[test]
    fn width_strings_and_comments_do_not_count() {
        let many = |text: &str| text.repeat(100);
        for text in [
            many("[a.b]\nc.d = [1.5]\n"),
            format!("a = [{}]", many("{ b.c = 1.5, d.e = [] },")),
            format!("a = '{0}' # {0}", many("[{.")),
        ] {
            assert_eq!(too_deep_at(&text), None, "{text}");
        }
    }
}
