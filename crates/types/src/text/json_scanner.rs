//! Checks JSON against RFC 8259, 16 bytes at a time, and builds nothing.
//!
//! Each rule takes the position where its token starts, and gives the one after it, or `None` if the token is
//! malformed. The rules are quickest when the text goes on for 16 bytes past the document.

use wide::i8x16;

pub struct JsonScanner<'t> {
    text: &'t [u8],
    is_ascii: bool,
    /// Whether any string so far has a backslash.
    pub has_escapes: bool,
}

impl<'t> JsonScanner<'t> {
    #[inline]
    pub fn new(text: &'t [u8]) -> Self {
        Self { text, is_ascii: true, has_escapes: false }
    }

    /// Zero past the end.
    #[inline(always)]
    pub fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn block(&self, at: usize) -> i8x16 {
        let bytes = match self.text.get(at..at + 16) {
            Some(bytes) => bytes.try_into().unwrap_or([0; 16]),
            None => self.last_block(at),
        };
        i8x16::from(bytes.map(|byte| byte as i8))
    }

    #[cold]
    fn last_block(&self, at: usize) -> [u8; 16] {
        let (mut bytes, rest) = ([0; 16], self.text.get(at..).unwrap_or_default());
        bytes[..rest.len()].copy_from_slice(rest);
        bytes
    }

    #[inline(always)]
    pub fn skip_space(&self, mut at: usize) -> usize {
        while matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    /// Whether a document of `length` bytes, whose value ends at `end`, has nothing more, and is valid UTF-8.
    #[inline]
    pub fn ends_at(&self, end: usize, length: usize) -> bool {
        let is_unicode = || self.is_ascii || simdutf8::basic::from_utf8(&self.text[..length]).is_ok();
        (end == length || end < length && self.skip_space(end) >= length) && is_unicode()
    }

    #[inline(always)]
    pub fn value(&mut self, at: usize) -> Option<usize> {
        if matches!(self.byte(at), b'[' | b'{') { self.container(at) } else { self.scalar(at) }
    }

    /// A key and its colon, with the space after each.
    #[inline]
    pub fn key(&mut self, at: usize) -> Option<usize> {
        let end = if self.byte(at) == b'"' { self.string(at)? } else { return None };
        let colon = self.skip_space(end);
        (self.byte(colon) == b':').then(|| self.skip_space(colon + 1))
    }

    #[inline(always)]
    fn scalar(&mut self, at: usize) -> Option<usize> {
        let word = |word: &[u8]| self.text[at..].starts_with(word).then_some(at + word.len());
        match self.byte(at) {
            b'"' => self.string(at),
            b't' => word(b"true"),
            b'f' => word(b"false"),
            b'n' => word(b"null"),
            first => self.number(at + usize::from(first == b'-')),
        }
    }

    #[inline(always)]
    fn string(&mut self, mut at: usize) -> Option<usize> {
        at += 1;
        loop {
            // As signed bytes, those of other scripts are below a space, as control characters are.
            let block = self.block(at);
            let marks = block.simd_eq(i8x16::splat(b'"' as i8)) | block.simd_eq(i8x16::splat(b'\\' as i8));
            let stops = (marks | block.simd_lt(i8x16::splat(b' ' as i8))).to_bitmask();
            let (others, own) = (block.to_bitmask(), stops & !block.to_bitmask());
            self.is_ascii &= others & own.wrapping_sub(1) & !own == 0;
            if own == 0 {
                at += 16;
                continue;
            }
            at += own.trailing_zeros() as usize;
            match self.byte(at) {
                b'"' => return Some(at + 1),
                b'\\' => at = self.escape(at)?,
                _ => return None,
            }
        }
    }

    fn escape(&mut self, at: usize) -> Option<usize> {
        self.has_escapes = true;
        match self.byte(at + 1) {
            b'u' => self.text.get(at + 2..at + 6)?.iter().all(u8::is_ascii_hexdigit).then_some(at + 6),
            letter => b"\"\\/bfnrt".contains(&letter).then_some(at + 2),
        }
    }

    /// One or more.
    #[inline(always)]
    fn digits(&self, start: usize) -> Option<usize> {
        let mut at = start;
        loop {
            let block = self.block(at);
            let digits = block.simd_gt(i8x16::splat(b'0' as i8 - 1)) & block.simd_lt(i8x16::splat(b'9' as i8 + 1));
            let count = digits.to_bitmask().trailing_ones() as usize;
            at += count;
            if count < 16 {
                return (at > start).then_some(at);
            }
        }
    }

    #[inline(always)]
    fn number(&self, at: usize) -> Option<usize> {
        let mut at = self.digits(at).filter(|end| self.byte(at) != b'0' || *end == at + 1)?;
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if self.byte(at) | 0x20 == b'e' {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Some(at)
    }

    fn container(&mut self, mut at: usize) -> Option<usize> {
        // A bit for each open container, set for an object. Each full word of them moves to `outer`.
        let (mut objects, mut depth, mut outer) = (0u64, 0usize, Vec::new());
        loop {
            let (first, mut needs_comma) = (self.byte(at), true);
            if matches!(first, b'[' | b'{') {
                outer.extend((depth > 0 && depth.is_multiple_of(64)).then_some(objects));
                (objects, depth, needs_comma) = (objects << 1 | u64::from(first == b'{'), depth + 1, false);
                at = self.skip_space(at + 1);
            } else {
                at = self.scalar(at).map(|end| self.skip_space(end))?;
            }
            while self.byte(at) == if objects & 1 == 1 { b'}' } else { b']' } {
                (depth, needs_comma) = (depth - 1, true);
                if depth == 0 {
                    return Some(at + 1);
                }
                objects = if depth.is_multiple_of(64) { outer.pop()? } else { objects >> 1 };
                at = self.skip_space(at + 1);
            }
            if needs_comma {
                at = (self.byte(at) == b',').then(|| self.skip_space(at + 1))?;
            }
            if objects & 1 == 1 {
                at = self.key(at)?;
            }
        }
    }
}
