use std::time::Duration;

/// How eagerly a cached entry that is in use is refreshed before it expires.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RefreshPolicy {
    /// The fraction of its lifetime that an entry must reach before it is refreshed.
    pub coefficient: f64,
    /// From then on, each use requests a refresh with probability
    /// `1 - exp(-beta * age / lifetime)`.
    pub beta: f64,
}

impl RefreshPolicy {
    pub const DEFAULT: Self = Self { coefficient: 0.5, beta: 0.4 };

    /// `draw` returns a random number from 0 to 1.
    pub fn is_due(self, age: Duration, lifetime: Duration, draw: impl FnOnce() -> f64) -> bool {
        let age = age.as_secs_f64() / lifetime.as_secs_f64();
        age >= self.coefficient && draw() < 1.0 - (-self.beta * age).exp()
    }
}
