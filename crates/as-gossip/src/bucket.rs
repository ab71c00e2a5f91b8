use as_wire::Millis;

/// A token bucket that is handed the time.
#[derive(Debug, Clone)]
pub struct Bucket {
    /// In thousandths of a token, like `level`.
    capacity: i64,
    per_second: i64,
    level: i64,
    filled: Millis,
}

impl Bucket {
    /// A full bucket.
    pub fn new(capacity: u32, per_second: u32) -> Self {
        let capacity = 1000 * i64::from(capacity);
        Self { capacity, per_second: per_second.into(), level: capacity, filled: 0 }
    }

    /// Takes `count` tokens if there are that many.
    pub fn take(&mut self, count: u32, uptime: Millis) -> bool {
        self.level = self.capacity.min(self.level + (uptime - self.filled) * self.per_second);
        self.filled = uptime;
        let enough = self.level >= 1000 * i64::from(count);
        if enough {
            self.level -= 1000 * i64::from(count);
        }
        enough
    }
}
