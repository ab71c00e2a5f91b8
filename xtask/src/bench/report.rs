//! A benchmark's figures: a line for each as it comes, with its target, or one JSON object at the end.

use serde_json::{Map, Value, json};

pub(super) struct Report(Option<Map<String, Value>>);

#[derive(Clone, Copy)]
pub(super) enum Target {
    None,
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
    /// One that this figure alone cannot be held to.
    Words(&'static str),
}

impl Report {
    pub(super) fn new(json: bool) -> Self {
        Self(json.then(Map::new))
    }

    /// Names the benchmark and its settings, which are a JSON object. It ends any benchmark before it.
    pub(super) fn begin(&mut self, name: &str, settings: Value) {
        let settings = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        match &mut self.0 {
            Some(fields) => {
                if !fields.is_empty() {
                    println!("{}", Value::Object(std::mem::take(fields)));
                }
                fields.insert("bench".into(), name.into());
                fields.extend(settings.map(|(key, value)| (key.clone(), value.clone())));
            }
            None => {
                let settings: Vec<_> = settings.map(|(key, value)| format!("{key} {value}").replace('"', "")).collect();
                println!("{name}: {}", settings.join(", "));
            }
        }
    }

    pub(super) fn figure(&mut self, key: &str, what: &str, value: f64, target: Target) {
        let verdict = |words, bound, met| format!("target {words} {bound}: {}", if met { "met" } else { "MISSED" });
        let target = match target {
            Target::None => String::new(),
            Target::Under(bound) => verdict("under", bound, value < bound),
            Target::AtMost(bound) => verdict("at most", bound, value <= bound),
            Target::AtLeast(bound) => verdict("at least", bound, value >= bound),
            Target::Words(words) => format!("target {words}"),
        };
        self.add(key, what, rounded(value), &target);
    }

    pub(super) fn series(&mut self, key: &str, what: &str, values: impl IntoIterator<Item = f64>) {
        self.add(key, what, values.into_iter().map(rounded).collect(), "");
    }

    pub(super) fn finish(&mut self) {
        self.0.take().into_iter().for_each(|fields| println!("{}", Value::Object(fields)));
    }

    fn add(&mut self, key: &str, what: &str, value: Value, target: &str) {
        match &mut self.0 {
            Some(fields) => _ = fields.insert(key.into(), value),
            None => println!("{}", format!("  {what:<62} {:>9}  {target}", value.to_string()).trim_end()),
        }
    }
}

/// To a whole number, or to three digits where that is finer.
pub(super) fn rounded(value: f64) -> Value {
    if value >= 100.0 { json!(value.round() as u64) } else { json!(format!("{value:.2e}").parse::<f64>().ok()) }
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let middle = values.get(values.len().saturating_sub(1) / 2).zip(values.get(values.len() / 2));
    middle.map_or(f64::NAN, |(low, high)| low.midpoint(*high))
}
