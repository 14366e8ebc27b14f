//! How soon to look again at something that keeps waking the watcher for nothing.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::retry::{doubling, nth_pause};

const FIRST_PAUSE: Duration = Duration::from_secs(4);
/// What looks that find nothing may cost, in the long run.
const BYTES_PER_SECOND: f64 = 100_000.0;
/// Whatever has been left alone for this long starts afresh.
const CALM: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Pace {
    /// Looks in a row that found nothing new.
    fruitless: u32,
    pub next_look: Instant,
}

impl Pace {
    pub fn eager(now: Instant) -> Self {
        Self { fruitless: 0, next_look: now }
    }

    /// After a look that read `bytes` and found nothing new. The first is free, and a small one never waits long.
    pub fn slowed(self, now: Instant, bytes: usize) -> Self {
        let earlier = if now > self.next_look + CALM { 0 } else { self.fruitless };
        let longest = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        let pause = earlier.checked_sub(1).map(|count| nth_pause(doubling(FIRST_PAUSE, longest), 2 * count));
        Self { fruitless: earlier + 1, next_look: now + pause.unwrap_or_default().min(longest) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_to_what_the_size_calls_for() {
        for (bytes, expected) in [(2_000_000, [0, 4000, 16_000, 20_000]), (1000, [0, 10, 10, 10])] {
            let mut pace = Pace::eager(Instant::now());
            let pauses = expected.map(|_| {
                let now = pace.next_look;
                pace = pace.slowed(now, bytes);
                (pace.next_look - now).as_millis()
            });
            assert_eq!(pauses, expected);
            let after_calm = pace.next_look + 2 * CALM;
            assert_eq!(pace.slowed(after_calm, bytes).next_look, after_calm);
        }
    }
}
