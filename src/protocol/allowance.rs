//! Limits the frames that cost the server work without asking for an answer.
//!
//! A balancer sends many visitors' requests over one connection, and with them many resets and
//! window updates. So the limits grow with the useful work that the connection does.

use std::time::Duration;

use crate::link::Moment;

/// The counts start again after this long.
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub enum Overhead {
    /// A stream that the client cancelled, or that the server had to refuse.
    Reset,
    Ping,
    Settings,
    /// Any other frame that carries no part of a request.
    Empty,
}

/// The connection must be closed.
pub struct Exceeded;

#[derive(Debug, Default)]
pub struct Allowance {
    since: Moment,
    spent: [u32; 4],
    answers: u32,
    data_frames: u32,
}

impl Allowance {
    pub fn renew(&mut self, now: Moment) {
        // The second test handles a wall clock that has been set back.
        if now.since(self.since) >= PERIOD || now < self.since {
            *self = Self { since: now, ..Self::default() };
        }
    }

    pub fn count_answer(&mut self) {
        self.answers += 1;
    }

    pub fn count_data_frame(&mut self) {
        self.data_frames += 1;
    }

    pub fn spend(&mut self, overhead: Overhead) -> Result<(), Exceeded> {
        let limit = match overhead {
            Overhead::Reset => 1000 + self.answers / 4,
            Overhead::Ping => 100 + self.answers / 4 + self.data_frames,
            Overhead::Settings => 100,
            // Clients send priorities and window updates for each response, and for each part of a
            // body that their application reads.
            Overhead::Empty => 1000 + 4 * self.answers + 16 * self.data_frames,
        };
        let spent = &mut self.spent[overhead as usize];
        *spent += 1;
        if *spent > limit { Err(Exceeded) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resets_left(allowance: &mut Allowance) -> usize {
        std::iter::from_fn(|| allowance.spend(Overhead::Reset).ok()).count()
    }

    #[test]
    fn the_limit_grows_with_answers_and_starts_again_each_period() {
        let (mut allowance, start) = (Allowance::default(), Moment(1 << 50));
        allowance.renew(start);
        (0..400).for_each(|_| allowance.count_answer());
        assert_eq!(resets_left(&mut allowance), 1100);
        for (now, left) in [(start + PERIOD / 2, 0), (start + PERIOD, 1000), (start, 1000)] {
            allowance.renew(now);
            assert_eq!(resets_left(&mut allowance), left);
        }
    }
}
