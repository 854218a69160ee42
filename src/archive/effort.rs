//! When to deflate at the fast level. etcd cannot reuse its pages while the stream is open, so on a machine
//! whose cores are taken, a larger file is better than a longer stream. No I/O happens here.

use std::time::Duration;

/// Times are judged in rounds of about 16 MiB, over which scheduling noise evens out.
const BLOCKS_PER_ROUND: u32 = 64;
/// The threads get a core or more between them when only etcd competes, even on two cores.
const STARVED_BELOW_CORES: f64 = 0.65;
const STARVED_ROUNDS: u32 = 2;
/// Rounds at the fast level before the usual one is tried again.
const FAST_ROUNDS: u32 = 24;

/// Which of the two compression levels a block gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Usual,
    Fast,
}

/// The time that one block took, or a round of blocks.
#[derive(Clone, Copy, Default)]
pub struct Times {
    pub wall: Duration,
    /// The part of `wall` in which the stream waited for the threads.
    pub waited: Duration,
    pub cpu: Duration,
}

/// Picks the [`Effort`] for each block, from how busy the machine is.
#[derive(Default)]
pub struct Governor {
    round: Times,
    blocks: u32,
    starved_rounds: u32,
    fast_rounds_left: u32,
}

impl Governor {
    pub fn effort(&self) -> Effort {
        if self.fast_rounds_left > 0 { Effort::Fast } else { Effort::Usual }
    }

    pub fn record(&mut self, block: Times) {
        self.round.wall += block.wall;
        self.round.waited += block.waited;
        self.round.cpu += block.cpu;
        self.blocks = (self.blocks + 1) % BLOCKS_PER_ROUND;
        if self.blocks > 0 {
            return;
        }
        let Times { wall, waited, cpu } = std::mem::take(&mut self.round);
        if self.fast_rounds_left > 0 {
            self.fast_rounds_left -= 1;
        } else if waited > wall / 3 && cpu < wall.mul_f64(STARVED_BELOW_CORES) {
            self.starved_rounds += 1;
            if self.starved_rounds >= STARVED_ROUNDS {
                self.fast_rounds_left = FAST_ROUNDS;
            }
        } else {
            self.starved_rounds = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After `rounds` in which each block took 100 ms.
    fn after(governor: &mut Governor, rounds: u32, waited: u64, cpu: u64) -> Effort {
        let [wall, waited, cpu] = [100, waited, cpu].map(Duration::from_millis);
        (0..rounds * BLOCKS_PER_ROUND).for_each(|_| governor.record(Times { wall, waited, cpu }));
        governor.effort()
    }

    #[test]
    fn only_threads_that_lack_a_core_and_hold_up_the_stream_use_the_fast_level() {
        let governor = &mut Governor::default();
        assert_eq!(after(governor, 5, 0, 20), Effort::Usual, "etcd is the slow one");
        assert_eq!(after(governor, 5, 90, 100), Effort::Usual, "they have a core");
        assert_eq!(after(governor, 1, 70, 45), Effort::Usual, "one round may be chance");
        assert_eq!(after(governor, 1, 70, 45), Effort::Fast);
        assert_eq!(after(governor, FAST_ROUNDS + 1, 70, 100), Effort::Usual);
    }
}
