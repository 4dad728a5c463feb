use std::time::Duration;

/// How eagerly a cached entry in use is refreshed before it ages.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RefreshPolicy {
    /// No refresh comes before this part of its lifetime.
    pub coefficient: f64,
    /// After that, a use asks for one with probability `1 - exp(-beta * age / lifetime)`.
    pub beta: f64,
}

impl RefreshPolicy {
    pub const DEFAULT: Self = Self { coefficient: 0.5, beta: 0.4 };

    /// `draw` gives a number from 0 to 1.
    pub fn is_due(self, age: Duration, lifetime: Duration, draw: impl FnOnce() -> f64) -> bool {
        let age = age.as_secs_f64() / lifetime.as_secs_f64();
        age >= self.coefficient && draw() < 1.0 - (-self.beta * age).exp()
    }
}
