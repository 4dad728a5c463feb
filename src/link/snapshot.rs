//! The part of a link that a decision needs, and its packed binary form.

use super::{
    HeaderSet, LinkBots, Moment, Status, Target,
    packing::{put, take, take_array},
    routing::Program,
};

/// A link, borrowed from wherever it is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Snapshot<'a> {
    pub target: &'a [u8],
    pub status: Status,
    pub active: bool,
    pub starts_at: Option<Moment>,
    pub expires_at: Option<Moment>,
    pub expired_target: Option<&'a [u8]>,
    pub forward_query: bool,
    pub forward_path: bool,
    /// The source ends in `/*`, so it matches all below its path.
    pub is_wildcard: bool,
    pub bots: LinkBots,
    pub gates: Gates,
    pub program: Program<'a>,
    /// The lines of a [`HeaderSet`].
    pub headers: &'a [u8],
}

/// Which gates a link has. The password's hash and the number of clicks left stay in the database.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gates {
    pub signature: bool,
    pub password: bool,
    pub click_limit: bool,
    pub confirm: bool,
}

impl Gates {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// Whether visitors may be shown a form, which they then POST back to the link.
    pub fn has_form(self) -> bool {
        self.password || self.click_limit || self.confirm
    }
}

const ACTIVE: u16 = 1;
const FORWARD_QUERY: u16 = 1 << 1;
const FORWARD_PATH: u16 = 1 << 2;
const STARTS: u16 = 1 << 3;
const EXPIRES: u16 = 1 << 4;
const EXPIRED_TARGET: u16 = 1 << 5;
const PROGRAM: u16 = 1 << 6;
const SIGNATURE: u16 = 1 << 7;
const PASSWORD: u16 = 1 << 8;
const CLICK_LIMIT: u16 = 1 << 9;
const CONFIRM: u16 = 1 << 10;
/// Two bits.
const BOTS_SHIFT: u32 = 11;
const HEADERS: u16 = 1 << 13;
const WILDCARD: u16 = 1 << 14;
const STATUS_BASE: u16 = 300;

impl<'a> Snapshot<'a> {
    pub const DISABLED: Self = Self {
        target: &[],
        status: Status::Gone,
        active: false,
        starts_at: None,
        expires_at: None,
        expired_target: None,
        forward_query: false,
        forward_path: false,
        bots: LinkBots::Inherit,
        gates: Gates { signature: false, password: false, click_limit: false, confirm: false },
        program: Program(&[]),
        is_wildcard: false,
        headers: &[],
    };

    /// Whether every target that the link needs is present and safe to send in a header, as a
    /// [`Target`] is.
    pub fn is_sound(&self) -> bool {
        let needs_own = self.status != Status::Gone && !self.program.serves_everyone();
        let own = Some(self.target).filter(|target| needs_own || !target.is_empty());
        own.into_iter()
            .chain(self.expired_target)
            .chain(self.program.targets())
            .all(Target::is_encoded)
            && HeaderSet::is_sound(self.headers)
    }

    /// Names a feature of this link that needs the database, so that it cannot be served from a
    /// file. `None` if it uses no such feature.
    pub fn needs_database(&self) -> Option<&'static str> {
        let needs = [
            (self.gates.any(), "a gate"),
            (self.program.rotates(), "a sequential split"),
            (self.program.asks_if_returning(), "the returning condition"),
        ];
        needs.into_iter().find_map(|(applies, what)| applies.then_some(what))
    }

    /// Appends flags, status, the target, and then only the optional fields that are set.
    pub fn pack(&self, out: &mut Vec<u8>) {
        let [program, headers] =
            [self.program.0, self.headers].map(|it| Some(it).filter(|it| !it.is_empty()));
        let flags = [
            (self.active, ACTIVE),
            (self.forward_query, FORWARD_QUERY),
            (self.forward_path, FORWARD_PATH),
            (self.starts_at.is_some(), STARTS),
            (self.expires_at.is_some(), EXPIRES),
            (self.expired_target.is_some(), EXPIRED_TARGET),
            (program.is_some(), PROGRAM),
            (self.gates.signature, SIGNATURE),
            (self.gates.password, PASSWORD),
            (self.gates.click_limit, CLICK_LIMIT),
            (self.gates.confirm, CONFIRM),
            (headers.is_some(), HEADERS),
            (self.is_wildcard, WILDCARD),
        ];
        let flags: u16 = flags.into_iter().filter_map(|(is_set, bit)| is_set.then_some(bit)).sum();
        out.extend_from_slice(&(flags | (self.bots as u16) << BOTS_SHIFT).to_le_bytes());
        out.push((self.status.code() - STATUS_BASE) as u8);
        [Some(self.target), self.expired_target, program, headers]
            .into_iter()
            .flatten()
            .for_each(|bytes| put(bytes, out));
        for Moment(micros) in [self.starts_at, self.expires_at].into_iter().flatten() {
            out.extend_from_slice(&micros.to_le_bytes());
        }
    }

    /// Reads what [`pack`](Self::pack) wrote at the start of `bytes`.
    #[inline(always)]
    pub fn unpack(mut bytes: &'a [u8]) -> Option<Self> {
        let rest = &mut bytes;
        let (flags, [status]) = (u16::from_le_bytes(take_array(rest)?), take_array(rest)?);
        let has = |bit: u16| flags & bit != 0;
        let moment = |rest: &mut &[u8]| take_array(rest).map(i64::from_le_bytes).map(Moment);
        Some(Self {
            target: take(rest)?,
            expired_target: if has(EXPIRED_TARGET) { Some(take(rest)?) } else { None },
            program: Program(if has(PROGRAM) { take(rest)? } else { &[] }),
            headers: if has(HEADERS) { take(rest)? } else { &[] },
            starts_at: if has(STARTS) { Some(moment(rest)?) } else { None },
            expires_at: if has(EXPIRES) { Some(moment(rest)?) } else { None },
            status: Status::from_code(STATUS_BASE + u16::from(status))?,
            active: has(ACTIVE),
            forward_query: has(FORWARD_QUERY),
            forward_path: has(FORWARD_PATH),
            is_wildcard: has(WILDCARD),
            bots: *LinkBots::ALL.get(usize::from(flags >> BOTS_SHIFT & 0b11))?,
            gates: Gates {
                signature: has(SIGNATURE),
                password: has(PASSWORD),
                click_limit: has(CLICK_LIMIT),
                confirm: has(CONFIRM),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_round_trips_and_a_cut_is_noticed() {
        let full = Snapshot {
            target: b"/new",
            status: Status::FOUND,
            active: true,
            starts_at: Some(Moment(1)),
            expires_at: Some(Moment(2)),
            expired_target: Some(b"/over"),
            forward_query: true,
            forward_path: true,
            bots: LinkBots::Block,
            gates: Gates { signature: true, password: false, click_limit: true, confirm: true },
            program: Program(b"program"),
            is_wildcard: true,
            headers: b"A: b\r\n",
        };
        let mut packed = Vec::new();
        full.pack(&mut packed);
        assert_eq!(Snapshot::unpack(&packed), Some(full));
        assert!((0..packed.len()).all(|len| Snapshot::unpack(&packed[..len]).is_none()));
    }
}
