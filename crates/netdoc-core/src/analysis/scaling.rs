//! How throughput grows with cores: Amdahl's law, and Gunther's Universal Scalability Law where it falls.

/// Repeated load tests differ by this much, so a smaller fall may be noise.
const NOISE: f64 = 0.03;
/// A model that misses a measurement by more does not describe the system.
const LARGEST_GOOD_ERROR: f64 = 0.15;

/// The speedup on `n` cores is `n / (1 + serial (n - 1) + coherency n (n - 1))`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Model {
    /// The share of the work that cannot run in parallel.
    pub serial: f64,
    /// The cost of coordination between each pair of cores. With 0, the model is Amdahl's law.
    pub coherency: f64,
}

/// A number of cores, and the throughput measured with it.
pub type Point = (f64, f64);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fit {
    pub model: Model,
    pub one_core_per_s: f64,
    /// The model's largest error, as a share of the measurement that it misses.
    pub largest_error: f64,
}

impl Model {
    pub fn speedup(self, cores: f64) -> f64 {
        cores / (1.0 + (self.serial + self.coherency * cores) * (cores - 1.0))
    }

    /// None if more cores never make it slower.
    pub fn peak_cores(self) -> Option<f64> {
        (self.coherency > 0.0)
            .then(|| ((1.0 - self.serial) / self.coherency).sqrt().round().max(1.0))
    }

    /// None if there is no limit.
    pub fn max_speedup(self) -> Option<f64> {
        let at_peak = self.peak_cores().map(|cores| self.speedup(cores));
        at_peak.or((self.serial > 0.0).then(|| self.serial.recip()))
    }
}

impl Fit {
    /// None without two different numbers of cores.
    pub fn of(points: &[Point]) -> Option<Self> {
        let falls = |&(cores, per_s): &Point| {
            points.iter().any(|&(fewer, before)| fewer < cores && per_s < before * (1.0 - NOISE))
        };
        let amdahl = Self::best(points, &[[true, false], [false, false]])?;
        let universal = Self::best(points, &[[true, true], [false, true]]);
        let is_needed = points.iter().any(falls) || !amdahl.is_good();
        Some(
            universal
                .filter(|universal| is_needed && universal.largest_error < amdahl.largest_error)
                .unwrap_or(amdahl),
        )
    }

    pub fn is_good(self) -> bool {
        self.largest_error <= LARGEST_GOOD_ERROR
    }

    /// Each choice says whether to use the serial and the coherency term. Returns the first fit in
    /// which neither term is negative.
    fn best(points: &[Point], choices: &[[bool; 2]]) -> Option<Self> {
        points.iter().find(|point| point.0.total_cmp(&points[0].0).is_ne())?;
        choices.iter().find_map(|&terms| {
            let [one_core_s, serial, coherency] = least_squares(points, terms)?;
            // Rounding must not turn a straight line into a limit of 10^16.
            let share =
                |term: f64| if (term / one_core_s).abs() < 1e-9 { 0.0 } else { term / one_core_s };
            let model = Model { serial: share(serial).min(1.0), coherency: share(coherency) };
            let error =
                |&(cores, per_s): &Point| (model.speedup(cores) / one_core_s / per_s - 1.0).abs();
            let largest_error = points.iter().map(error).fold(0.0, f64::max);
            (one_core_s > 0.0 && model.serial >= 0.0 && model.coherency >= 0.0).then_some(Self {
                model,
                one_core_per_s: one_core_s.recip(),
                largest_error,
            })
        })
    }
}

/// Cores over throughput is `a + b (n - 1) + c n (n - 1)`. This finds the three with the least relative error.
fn least_squares(points: &[Point], [has_serial, has_coherency]: [bool; 2]) -> Option<[f64; 3]> {
    let is_used = [true, has_serial, has_coherency];
    // The normal equations, each with its right side. An unused term is set to zero.
    let mut rows = [[0.0; 4]; 3];
    for &(cores, per_s) in points {
        let terms = [1.0, cores - 1.0, cores * (cores - 1.0)];
        let [a, b, c] =
            std::array::from_fn(
                |term| if is_used[term] { terms[term] * per_s / cores } else { 0.0 },
            );
        for (row, factor) in rows.iter_mut().zip([a, b, c]) {
            row.iter_mut().zip([a, b, c, 1.0]).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    let diagonal: [f64; 3] = std::array::from_fn(|term| rows[term][term]);
    for term in (0..3).filter(|&term| is_used[term]) {
        // Too few different points leave nothing of this term after the earlier ones.
        let pivot = Some(rows[term][term]).filter(|&pivot| pivot > diagonal[term] * 1e-12)?;
        let unit = rows[term].map(|value| value / pivot);
        rows = rows.map(|row| std::array::from_fn(|column| row[column] - row[term] * unit[column]));
        rows[term] = unit;
    }
    Some(rows.map(|row| row[3]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fit_finds_the_model_that_made_the_points() {
        for (serial, coherency) in
            [(0.0, 0.0), (0.02, 0.0), (0.5, 0.0), (1.0, 0.0), (0.05, 0.02), (0.0, 0.05)]
        {
            let points = [2.0, 4.0, 8.0, 32.0]
                .map(|cores| (cores, 900.0 * Model { serial, coherency }.speedup(cores)));
            let fit = Fit::of(&points).unwrap();
            let misses = [
                fit.model.serial - serial,
                fit.model.coherency - coherency,
                fit.one_core_per_s - 900.0,
            ];
            assert!(misses.iter().all(|miss| miss.abs() < 1e-6), "{serial} {coherency}: {fit:?}");
        }
        assert_eq!(Fit::of(&[(2.0, 1.0), (2.0, 2.0)]), None);
    }
}
