//! Values by host name, where a name may start or end with a wildcard.

use hashbrown::HashMap;

use crate::link::ANY_WORD;

#[derive(Debug, Default)]
pub struct Names<T> {
    exact: HashMap<Vec<u8>, T>,
    /// By the name without its `*`, as in `.example.com` or `www.example.`.
    wildcards: HashMap<Vec<u8>, T>,
}

impl<T: Clone> Names<T> {
    pub(super) fn new() -> Self {
        Self { exact: HashMap::new(), wildcards: HashMap::new() }
    }

    /// Returns false if the name already has a value, which it then keeps.
    pub fn insert_exact(&mut self, name: &str, value: T) -> bool {
        self.exact.try_insert(name.to_ascii_lowercase().into(), value).is_ok()
    }

    /// The same for a name that may be `*.example.com`, `www.example.*`, or `.example.com`, which
    /// is short for the domain and its subdomains.
    pub fn insert(&mut self, name: &str, value: T) -> bool {
        let wildcard =
            match (name.strip_prefix('*').or(name.strip_suffix('*')), name.strip_prefix('.')) {
                (Some(rest), _) => rest,
                (None, Some(domain)) if self.insert_exact(domain, value.clone()) => name,
                (None, Some(_)) => return false,
                (None, None) => return self.insert_exact(name, value),
            };
        self.wildcards.try_insert(wildcard.to_ascii_lowercase().into(), value).is_ok()
    }

    pub(super) fn len(&self) -> usize {
        self.exact.len() + self.wildcards.len()
    }

    pub(super) fn has_wildcards(&self) -> bool {
        !self.wildcards.is_empty()
    }

    /// Each name, or for a wildcard one that it stands for, with its value.
    pub(super) fn examples(&self) -> impl Iterator<Item = (String, &T)> {
        let wildcards = self.wildcards.iter().map(|(name, value)| {
            let name = String::from_utf8_lossy(name);
            let parts = if name.starts_with('.') { [ANY_WORD, &name] } else { [&name, ANY_WORD] };
            (parts.concat(), value)
        });
        self.exact.iter().map(|it| (String::from_utf8_lossy(it.0).into(), it.1)).chain(wildcards)
    }

    /// The name itself wins, then the longest wildcard at its start, and then at its end.
    pub(super) fn get(&self, name: &[u8]) -> Option<&T> {
        self.exact.get(name).or_else(|| {
            (!self.wildcards.is_empty() && name.len() < 256).then_some(())?;
            let ends = memchr::memchr_iter(b'.', name).map(|dot| &name[dot..]);
            let starts = memchr::memrchr_iter(b'.', name).map(|dot| &name[..=dot]);
            ends.chain(starts).find_map(|it| self.wildcards.get(it))
        })
    }
}
