//! Where a link is.

pub type Host = &'static str;

const DEFAULT: Host = "default";
/// The default domain is the first.
pub const HOSTS: [Host; 4] = [DEFAULT, "a.example", "b.example", "c.example"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub host: Host,
    pub number: u8,
}

impl Place {
    pub const FIRST: Self = Self { host: DEFAULT, number: 0 };

    pub fn path(self) -> String {
        format!("/p{}", self.number)
    }

    /// A source that means this place to every key.
    pub fn source(self) -> String {
        format!("https://{}{}", self.host, self.path())
    }

    /// Reads a source as hopd shows it.
    pub fn of(source: &str) -> Self {
        let (origin, number) = source.rsplit_once("/p").expect(source);
        let host = HOSTS.into_iter().find(|host| origin.ends_with(host)).unwrap_or(DEFAULT);
        Self { host, number: number.parse().expect(source) }
    }

    /// What a visitor asks for.
    pub fn url(self) -> String {
        if self.host == DEFAULT { self.path() } else { format!("{}{}", self.host, self.path()) }
    }

    /// The API's path for the link here, with `below` added, such as `/history`.
    pub fn resource(self, below: &str) -> String {
        format!("/links{}{below}?host={}", self.path(), self.host)
    }
}
