//! Things that happen at random times, at a steady rate.

use rand::RngExt;
use rand_distr::Exp1;

use super::Random;

pub struct Arrivals {
    rate_hz: f64,
    pub next_ns: f64,
    /// Also for whatever else is drawn about each arrival.
    pub random: Random,
}

impl Arrivals {
    pub fn new(rate_hz: f64, random: Random) -> Self {
        let mut arrivals = Self { rate_hz, next_ns: 0.0, random };
        arrivals.restart();
        arrivals
    }

    pub fn restart(&mut self) {
        self.next_ns = if self.rate_hz > 0.0 { self.gap_ns() } else { f64::INFINITY };
    }

    fn gap_ns(&mut self) -> f64 {
        self.random.sample::<f64, _>(Exp1) * 1e9 / self.rate_hz
    }

    /// Takes the next one, if it comes before `until_ns`.
    pub fn before(&mut self, until_ns: f64) -> Option<f64> {
        let time_ns = self.next_ns;
        (time_ns < until_ns).then(|| {
            self.next_ns += self.gap_ns();
            time_ns
        })
    }
}
