//! Looks up the location of an IP address in a database in MaxMind's file format.

use std::net::IpAddr;

use maxminddb::{
    LookupResult, MaxMindDbError,
    PathElement::{self, Index, Key},
    Reader,
};

use crate::link::GeoLevel;

/// How many networks are read at load to find out which fields the file has.
const SAMPLED_NETWORKS: usize = 20_000;

type Field = &'static [PathElement<'static>];

/// For each geo level, the paths at which a record may hold the value: first the layout of MaxMind
/// and DB-IP, then the flat records of IPinfo and ip-location-db.
const FIELDS: [&[Field]; 3] = [
    &[&[Key("country"), Key("iso_code")], &[Key("country_code")], &[Key("country")]],
    &[&[Key("subdivisions"), Index(0), Key("iso_code")], &[Key("region_code")]],
    &[&[Key("city"), Key("names"), Key("en")], &[Key("city")]],
];

/// A GeoIP database. It is read into memory, since a mapped file could be rewritten while the
/// workers are using it.
pub struct Geo {
    reader: Reader<Vec<u8>>,
    /// Whether the file has data at each [`GeoLevel`].
    has: [bool; 3],
}

impl Geo {
    pub fn new(bytes: Vec<u8>) -> Result<Self, MaxMindDbError> {
        let (reader, mut has) = (Reader::from_source(bytes)?, [false; 3]);
        for record in reader.networks(Default::default())?.take(SAMPLED_NETWORKS).flatten() {
            has = GeoLevel::ALL.map(|level| has[level as usize] || read(&record, level).is_some());
            if has == [true; 3] {
                break;
            }
        }
        Ok(Self { reader, has })
    }

    pub fn location_at(&self, address: IpAddr, level: GeoLevel) -> Option<&str> {
        read(&self.reader.lookup(address).ok()?, level)
    }

    pub fn has_ipv6(&self) -> bool {
        self.reader.metadata().ip_version == 6
    }

    /// Why a rule that tests this geo level can never match, or `None` if it can.
    pub fn why_unavailable(geo: Option<&Self>, level: GeoLevel) -> Option<&'static str> {
        match (geo, level) {
            (None, _) => Some("there is no --geoip"),
            (Some(geo), _) if geo.has[level as usize] => None,
            (_, GeoLevel::Country) => Some("the --geoip file has no country codes"),
            (_, GeoLevel::Region) => Some("the --geoip file has no region codes"),
            (_, GeoLevel::City) => Some("the --geoip file has no cities"),
        }
    }
}

/// Reads one geo level from a record, without decoding the rest of the record.
fn read<'a>(record: &LookupResult<'a, Vec<u8>>, level: GeoLevel) -> Option<&'a str> {
    let is_country_code = |it: &str| it.len() == 2 && it.bytes().all(|it| it.is_ascii_uppercase());
    FIELDS[level as usize]
        .iter()
        .filter_map(|field| record.decode_path::<&str>(field).ok().flatten())
        .find(|text| !text.is_empty() && (level != GeoLevel::Country || is_country_code(text)))
}

impl std::fmt::Debug for Geo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Geo").field(&self.reader.metadata().database_type).finish()
    }
}
