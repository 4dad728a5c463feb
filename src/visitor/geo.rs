use std::net::IpAddr;

use maxminddb::{
    MaxMindDbError,
    PathElement::{Index, Key},
    Reader,
};

use crate::link::Place;

/// A MaxMind-format database, in memory: a mapped file could be rewritten under the workers.
pub struct Geo(Reader<Vec<u8>>);

impl Geo {
    pub fn new(bytes: Vec<u8>) -> Result<Self, MaxMindDbError> {
        Reader::from_source(bytes).map(Self)
    }

    /// Decodes only the one field.
    pub fn place(&self, address: IpAddr, which: Place) -> Option<&str> {
        let is_capital = |byte: u8| byte.is_ascii_uppercase();
        let record = self.0.lookup(address).ok()?;
        let field = |path: &[_]| record.decode_path::<&str>(path).ok().flatten();
        match which {
            Place::Country => field(&[Key("country"), Key("iso_code")])
                .filter(|code| code.len() == 2 && code.bytes().all(is_capital)),
            Place::Region => field(&[Key("subdivisions"), Index(0), Key("iso_code")]),
            Place::City => field(&[Key("city"), Key("names"), Key("en")]),
        }
    }
}

impl std::fmt::Debug for Geo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Geo").field(&self.0.metadata().database_type).finish()
    }
}
