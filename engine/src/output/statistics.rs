//! Summaries of many values, and histograms.

/// A summary of one or more values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Summary {
    pub count: u64,
    pub sum: i64,
    pub min: i64,
    pub max: i64,
}

impl Summary {
    pub fn of(value: i64) -> Self {
        Self {
            count: 1,
            sum: value,
            min: value,
            max: value,
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.wrapping_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn average(self) -> i64 {
        self.sum.div_euclid((self.count as i64).max(1))
    }
}

/// How a histogram sorts values into bins. `store_aggregations.h` mirrors `bin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scale {
    /// One bin for everything: not a histogram.
    Single,
    /// 64 bins to each power of two, so that a bin spans under 1.6 % of its values.
    Logarithmic,
    /// Bins of `step` from `low` up to `high`, with one more on either side for the rest.
    Linear { low: i64, high: i64, step: i64 },
}

impl Scale {
    /// Bins are in the order of their values.
    pub fn bin(self, value: i64) -> i32 {
        match self {
            Self::Single => 0,
            Self::Logarithmic => {
                let size = value.unsigned_abs();
                let shift = (size | 64).ilog2() - 6;
                ((shift << 6) as i32 + (size >> shift) as i32) * value.signum() as i32
            }
            Self::Linear { low, .. } if value < low => -1,
            Self::Linear { high, .. } if value >= high => i32::MAX,
            Self::Linear { low, step, .. } => (value.abs_diff(low) / step as u64) as i32,
        }
    }

    /// The least and greatest value of the bucket that shows `value`.
    fn bucket(self, value: i64) -> (i64, i64) {
        match self {
            Self::Single => (i64::MIN, i64::MAX),
            Self::Logarithmic if value == 0 => (0, 0),
            Self::Logarithmic if value == i64::MIN => (value, value),
            Self::Logarithmic => {
                let power = 1 << value.abs().ilog2();
                let last = power - 1 + power;
                if value > 0 {
                    (power, last)
                } else {
                    (-last, -power)
                }
            }
            Self::Linear { low, .. } if value < low => (i64::MIN, low - 1),
            Self::Linear { high, .. } if value >= high => (high, i64::MAX),
            Self::Linear { low, high, step } => {
                let first = value - (value.abs_diff(low) % step as u64) as i64;
                (first, first.saturating_add(step - 1).min(high - 1))
            }
        }
    }
}

/// A bar of a histogram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bucket {
    /// The least value that it can hold.
    pub low: i64,
    /// The greatest value that it can hold.
    pub high: i64,
    /// How many values it holds.
    pub count: u64,
}

/// What `stats`, `hist` and `lhist` know about one row's values.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics {
    scale: Scale,
    total: Summary,
    bins: Vec<Summary>,
    saved: Option<Box<Saved>>,
}

/// What a file keeps of a histogram, in place of its bins.
#[derive(Clone, Debug, PartialEq)]
struct Saved {
    percentiles: Vec<(f64, i64)>,
    buckets: Vec<Bucket>,
}

impl Statistics {
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.bins[..])
    }

    /// The bins must be in order.
    pub(crate) fn new(scale: Scale, total: Summary, bins: Vec<Summary>) -> Self {
        let saved = None;
        Self {
            scale,
            total,
            bins,
            saved,
        }
    }

    /// As a file has them. No other percentile is known.
    pub(super) fn saved(
        total: Summary,
        percentiles: Vec<(f64, i64)>,
        buckets: Vec<Bucket>,
    ) -> Self {
        Self {
            saved: Some(Box::new(Saved {
                percentiles,
                buckets,
            })),
            ..Self::new(Scale::Single, total, Vec::new())
        }
    }

    /// How many values there were.
    pub fn count(&self) -> u64 {
        self.total.count
    }

    /// Their sum, which wraps as Lua's integers do.
    pub fn sum(&self) -> i64 {
        self.total.sum
    }

    /// Their mean, rounded down.
    pub fn average(&self) -> i64 {
        self.total.average()
    }

    /// The least of them.
    pub fn min(&self) -> i64 {
        self.total.min
    }

    /// The greatest of them.
    pub fn max(&self) -> i64 {
        self.total.max
    }

    /// The least value that `percent` of the values do not exceed: within 2 % for `hist`, within
    /// a step for `lhist`, and `None` for `stats`.
    pub fn percentile(&self, percent: f64) -> Option<i64> {
        if let Some(saved) = &self.saved {
            return Some(saved.percentiles.iter().find(|it| it.0 == percent)?.1);
        }
        // The nudge undoes rounding that would make 99.9 % of 1,000 a little over 999.
        let rank = (percent * self.count() as f64 / 100.0 * (1.0 - 1e-14)).ceil() as u64;
        let mut rank = rank.clamp(1, self.count().max(1)) - 1;
        for bin in &self.bins {
            if rank < bin.count {
                let span = u128::from(bin.max.abs_diff(bin.min));
                let part = span * u128::from(rank) / u128::from(bin.count - 1).max(1);
                return Some(bin.min.wrapping_add_unsigned(part as u64));
            }
            rank -= bin.count;
        }
        None
    }

    /// A histogram's buckets, from the first that holds a value to the last.
    pub fn buckets(&self) -> Vec<Bucket> {
        if let Some(saved) = &self.saved {
            return saved.buckets.clone();
        }
        let empty = |value| {
            let (low, high) = self.scale.bucket(value);
            let count = 0;
            Bucket { low, high, count }
        };
        let mut buckets = Vec::new();
        let Some(mut bucket) = self.bins.first().map(|bin| empty(bin.min)) else {
            return buckets;
        };
        for bin in &self.bins {
            while bucket.high < bin.min {
                buckets.push(bucket);
                bucket = empty(bucket.high + 1);
            }
            bucket.count += bin.count;
        }
        buckets.push(bucket);
        buckets
    }

    /// The greatest value of each bucket but the last, whatever the values are. For `hist`, all
    /// negative values share the first.
    pub(crate) fn all_bounds(&self) -> Vec<i64> {
        let first = match self.scale {
            Scale::Linear { low, .. } => self.scale.bucket(low.saturating_sub(1)).1,
            _ => -1,
        };
        let next = |high: &i64| Some(self.scale.bucket(high.checked_add(1)?).1);
        let bounds = std::iter::successors(Some(first), next);
        bounds.filter(|high| *high != i64::MAX).collect()
    }

    /// The figures that every format shows, by name.
    pub(crate) fn figures(&self) -> Vec<(&'static str, i64)> {
        let mut figures = vec![
            ("count", self.count() as i64),
            ("sum", self.sum()),
            ("avg", self.average()),
            ("min", self.min()),
        ];
        for (name, percent) in [("p50", 50.0), ("p90", 90.0), ("p99", 99.0)] {
            figures.extend(self.percentile(percent).map(|value| (name, value)));
        }
        figures.push(("max", self.max()));
        figures
    }
}
