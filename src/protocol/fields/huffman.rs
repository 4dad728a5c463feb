//! Decodes the Huffman code of RFC 7541, appendix B.
//!
//! The code is canonical: when the symbols are sorted by the length of their code, and then by
//! value, the codes count upwards. The lengths alone therefore define it.

use super::Undecodable;

/// The length in bits of the code for each byte.
#[rustfmt::skip]
const LENGTHS: [u8; 256] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28,
    28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 28,
     6, 10, 10, 12, 13,  6,  8, 11, 10, 10,  8, 11,  8,  6,  6,  6,
     5,  5,  5,  6,  6,  6,  6,  6,  6,  6,  7,  8, 15,  6, 12, 10,
    13,  6,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,  7,
     7,  7,  7,  7,  7,  7,  7,  7,  8,  7,  8, 13, 19, 13, 14,  6,
    15,  5,  6,  5,  6,  5,  6,  6,  6,  5,  7,  7,  6,  6,  6,  5,
     6,  7,  6,  5,  5,  6,  7,  7,  7,  7,  7, 15, 11, 14, 13, 28,
    20, 22, 20, 20, 22, 22, 22, 23, 22, 23, 23, 23, 23, 23, 24, 23,
    24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24,
    22, 21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23,
    21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23,
    26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25,
    19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27,
    20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23,
    26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
];

/// Every symbol's code, in the top bits of a `u32`, in ascending order.
static CODES: [(u32, u8); 256] = {
    let (mut codes, mut filled, mut next_code) = ([(0, 0); 256], 0, 0_u32);
    let mut length = 1;
    while filled < codes.len() {
        let mut symbol = 0;
        while symbol < LENGTHS.len() {
            if LENGTHS[symbol] == length {
                codes[filled] = (next_code, symbol as u8);
                (filled, next_code) = (filled + 1, next_code + (1 << (32 - length)));
            }
            symbol += 1;
        }
        length += 1;
    }
    codes
};

/// The one code that is not in [`CODES`]. It must not appear in a string.
const END_OF_STRING: u32 = u32::MAX << 2;

/// The symbol and the length of each code of up to eight bits, by the byte that starts with it.
/// Letters, digits and the usual punctuation all have such codes.
static SHORT_CODES: [(u8, u8); 254] = {
    let (mut table, mut byte, mut at) = ([(0, 0); 254], 0, 0);
    while byte < table.len() {
        if (CODES[at + 1].0 >> 24) as usize <= byte {
            at += 1;
        }
        table[byte] = (CODES[at].1, LENGTHS[CODES[at].1 as usize]);
        byte += 1;
    }
    table
};

/// Appends the decoded string to `out`.
pub fn decode(mut coded: &[u8], out: &mut Vec<u8>) -> Result<(), Undecodable> {
    // The next `available` bits of the string are at the top of `bits`, and the rest are zero.
    let (mut bits, mut available) = (0_u64, 0);
    loop {
        if available < 32 {
            while available <= 56
                && let Some(&byte) = coded.split_off_first()
            {
                bits |= u64::from(byte) << (56 - available);
                available += 8;
            }
        }
        let (symbol, length) = match SHORT_CODES.get((bits >> 56) as usize) {
            Some(&short) => short,
            None => long_code((bits >> 32) as u32)?,
        };
        if length > available {
            // A string is padded to a whole byte with ones.
            let is_padding = available < 8 && bits.leading_ones() == u32::from(available);
            return if is_padding { Ok(()) } else { Err(Undecodable) };
        }
        out.push(symbol);
        (bits, available) = (bits << length, available - length);
    }
}

fn long_code(bits: u32) -> Result<(u8, u8), Undecodable> {
    if bits >= END_OF_STRING {
        return Err(Undecodable);
    }
    let (_, symbol) = CODES[CODES.partition_point(|&(code, _)| code <= bits) - 1];
    Ok((symbol, LENGTHS[usize::from(symbol)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(coded: &[u8]) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        decode(coded, &mut out).ok().map(|()| out)
    }

    fn encoded(text: &[u8]) -> Vec<u8> {
        let mut bits = String::new();
        for byte in text {
            let (code, _) = CODES.iter().find(|(_, symbol)| symbol == byte).unwrap();
            bits += &format!("{code:032b}")[..LENGTHS[usize::from(*byte)].into()];
        }
        bits += &"1".repeat(bits.len().next_multiple_of(8) - bits.len());
        (0..bits.len())
            .step_by(8)
            .map(|at| u8::from_str_radix(&bits[at..][..8], 2).unwrap())
            .collect()
    }

    #[test]
    fn the_example_of_the_rfc_is_decoded() {
        let coded = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
        assert_eq!(decoded(coded).unwrap(), b"www.example.com");
    }

    #[test]
    fn every_byte_is_decoded_at_every_alignment() {
        // If the lengths were wrong, the codes would not fill the space up to the last one.
        assert_eq!(CODES[255].0 + 4, END_OF_STRING);
        for (byte, shift) in (0..=u8::MAX).flat_map(|byte| (0..8).map(move |it| (byte, it))) {
            let text = [vec![b'0'; shift], vec![byte; 3]].concat();
            assert_eq!(decoded(&encoded(&text)), Some(text));
        }
    }

    #[test]
    fn wrong_padding_and_the_end_of_string_code_are_refused() {
        for coded in [&b"\x00"[..], b"\x07\xff", b"\xff", b"\xff\xff\xff\xff", b"\x06"] {
            assert_eq!(decoded(coded), None, "{coded:?}");
        }
        assert_eq!([decoded(b""), decoded(b"\x07")], [Some(vec![]), Some(vec![b'0'])]);
    }
}
