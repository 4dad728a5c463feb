//! Suppresses repeated warnings and errors. The first is written at once. Its repeats are counted,
//! and written as one line for each window of time.

use std::{
    collections::HashMap,
    fmt::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tracing::{Event, Level, Metadata, error, field::Field, warn};
use tracing_subscriber::layer::{Context, Filter};

const WINDOW: Duration = Duration::from_secs(10);
/// The most distinct messages that are tracked at once. Any others are written every time.
const MAX_MESSAGES: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Repeats(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    /// For each tracked message, when its window ends and how often it has repeated in that window.
    open: HashMap<(Level, String), (Instant, u64)>,
    /// Messages whose window has ended, with the repeat counts that are still to be reported.
    closed: Vec<((Level, String), u64)>,
}

impl Counts {
    fn is_new(&mut self, message: (Level, String), now: Instant) -> bool {
        if let Some((_, repeats)) = self.open.get_mut(&message) {
            *repeats += 1;
            return false;
        }
        if self.open.len() < MAX_MESSAGES {
            self.open.insert(message, (now + WINDOW, 0));
        }
        true
    }

    /// Ends every window. This happens at each info line, so that after a recovery such as "answers
    /// again" the next warning is written at once.
    fn close_all(&mut self) {
        let repeated = self.open.drain().filter(|(_, (_, repeats))| *repeats > 0);
        self.closed.extend(repeated.map(|(message, (_, repeats))| (message, repeats)));
        self.closed.truncate(MAX_MESSAGES);
    }

    /// Returns the repeat counts of the windows that have ended. A message that repeated starts a
    /// new window, and one that did not is forgotten.
    fn take_due(&mut self, now: Instant) -> Vec<((Level, String), u64)> {
        self.open.retain(|message, (ends, repeats)| {
            let stays = now < *ends || *repeats > 0;
            if now >= *ends && stays {
                self.closed.push((message.clone(), std::mem::take(repeats)));
                *ends = now + WINDOW;
            }
            stays
        });
        std::mem::take(&mut self.closed)
    }
}

impl Repeats {
    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn report_due(&self) {
        let due = self.counts().take_due(Instant::now());
        for ((level, text), repeated) in due {
            match level {
                Level::ERROR => error!(repeated, "{text}"),
                _ => warn!(repeated, "{text}"),
            }
        }
    }
}

impl<S> Filter<S> for Repeats {
    fn enabled(&self, _: &Metadata, _: &Context<S>) -> bool {
        true
    }

    fn event_enabled(&self, event: &Event, _: &Context<S>) -> bool {
        let level = *event.metadata().level();
        if level == Level::INFO {
            self.counts().close_all();
        }
        if level > Level::WARN || event.metadata().target() == module_path!() {
            return true;
        }
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            }
        });
        self.counts().is_new((level, text), Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_one_line_a_window_and_a_pause_ends_it() {
        let (mut counts, start) = (Counts::default(), Instant::now());
        let message = || (Level::WARN, String::from("again"));
        assert_eq!([(); 3].map(|()| counts.is_new(message(), start)), [true, false, false]);
        assert_eq!(counts.take_due(start + WINDOW / 2), []);
        assert_eq!(counts.take_due(start + WINDOW), [(message(), 2)]);
        assert!(!counts.is_new(message(), start + WINDOW));
        assert_eq!(counts.take_due(start + 2 * WINDOW), [(message(), 1)]);
        assert_eq!(counts.take_due(start + 3 * WINDOW), []);
        assert!(counts.is_new(message(), start + 3 * WINDOW));
    }
}
