//! How many batches to have in flight: fewer at once when Consul struggles, and more only slowly.

use std::time::{Duration, Instant};

/// An answer is slow if it takes this many times the quickest, and this much more.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_millis(200);
/// It grows by one after this many quick answers for each batch in flight.
const PATIENCE: usize = 4;

pub struct InFlightLimit {
    size: usize,
    most: usize,
    quickest: Option<Duration>,
    quick_answers: usize,
    /// What was sent before then was sent at the old size, and says nothing of the new one.
    narrowed_at: Option<Instant>,
}

impl InFlightLimit {
    pub fn new(size: usize, most: usize) -> Self {
        Self { size, most, quickest: None, quick_answers: 0, narrowed_at: None }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn answered(&mut self, sent: Instant, now: Instant) {
        let took = now - sent;
        let quickest = *self.quickest.insert(self.quickest.map_or(took, |quickest| quickest.min(took)));
        if took > quickest * SLOW_FACTOR + SLOW_MARGIN {
            return self.narrow(sent, now);
        }
        self.quick_answers += 1;
        if self.quick_answers >= self.size * PATIENCE {
            self.size = self.most.min(self.size + 1);
            self.quick_answers = 0;
        }
    }

    pub fn narrow(&mut self, sent: Instant, now: Instant) {
        if self.narrowed_at.is_none_or(|then| sent >= then) {
            self.size = self.size.div_ceil(2);
            self.quick_answers = 0;
            self.narrowed_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_halves_once_for_each_round_that_is_slow_and_grows_back_slowly() {
        let (mut in_flight, mut now) = (InFlightLimit::new(8, 8), Instant::now());
        let mut round = |milliseconds: u64| {
            let sent = now;
            now += Duration::from_millis(milliseconds);
            (0..in_flight.size()).for_each(|_| in_flight.answered(sent, now));
            in_flight.size()
        };
        assert_eq!([30, 100, 30, 30, 30].map(&mut round), [8; 5]);
        assert_eq!([400; 4].map(&mut round), [4, 2, 1, 1]);
        assert_eq!([30; 8].map(&mut round), [1, 1, 1, 2, 2, 2, 2, 3]);
    }
}
