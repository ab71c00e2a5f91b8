use as_space::{Clause, Value};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

#[derive(Serialize, Deserialize)]
struct Parcel {
    code: String,
    weight: f64,
    labels: Vec<String>,
    note: Option<String>,
}

as_space::entry!(Parcel = "test.Parcel#v1");

fn record(field: &str, value: Value) -> Value {
    Value::Map(vec![(Value::Text(field.into()), value)])
}

#[test]
fn numbers_compare_exactly_however_they_are_spelled() {
    let holds = |clause: &str, value| clause.parse::<Clause>().unwrap().matches(&record("n", value));
    assert!(holds("n>9007199254740992", Value::Unsigned(9_007_199_254_740_993)));
    assert!(holds("n=+.15e-4", Value::Float(1.5e-5)) && holds("n = -0.", Value::Unsigned(0)));
    assert!(holds("n<-1e2", Value::Negative(-101)) && holds("n<1e999999999", Value::Float(f64::MAX)));
    assert!(holds("n in a,,b", Value::Text(String::new())) && !holds("n>=0", Value::Array(Vec::new())));
}

#[tokio::test]
async fn every_matcher_selects_what_it_says() {
    let space = Space::local("post").await.unwrap();
    for (code, weight, note) in [("007", 1.0, None), ("7", 2.5, Some("fragile glass"))] {
        let parcel =
            Parcel { code: code.into(), weight, labels: vec![format!("lane-{code}")], note: note.map(Into::into) };
        space.write_draft(Draft::new(&parcel).unwrap().tag(format!("has-{code}"), "").unwrap()).await.unwrap();
    }
    let all = Template::<Parcel>::new;
    let cases: [(_, &[&str]); 11] = [
        (all().eq("code", "7"), &["7"]),
        (all().eq("code", 7), &["007", "7"]),
        (all().ne("note", "fragile glass"), &["007"]),
        (all().gt("weight", 1).lte("weight", 2.5), &["7"]),
        (all().gte("weight", 1).lt("weight", 2.5), &["007"]),
        (all().one_of("weight", [1, 3]), &["007"]),
        (all().contains("note", "glass"), &["7"]),
        (all().contains("labels", "lane-007"), &["007"]),
        (all().is_null("note"), &["007"]),
        (all().not_null("note").has_tag("has-7"), &["7"]),
        (all().tag("has-7", "other"), &[]),
    ];
    for (template, codes) in cases {
        let found: Vec<_> =
            space.read_all(&template, 9).await.unwrap().into_iter().map(|found| found.entry.code).collect();
        assert_eq!(found, codes, "{template:?}");
    }
}

#[test]
fn an_index_finds_exactly_what_a_scan_would() {
    const LITERALS: [&str; 12] = ["", "-1", "0", "1", "1.0", "2.5", "10", "1e1", " 7", "abc", "true", "\u{1f680}"];
    Sim::run(1, async |sim| {
        let settings = settings(SpaceSettings { index: vec!["f".into()], ..SpaceSettings::default() });
        let (a, mut rng) = (Peer::start_with(sim, "a", Config::default(), settings).await, StdRng::seed_from_u64(1));
        let mut entries = Vec::new();
        for _ in 0..300 {
            let text = *LITERALS.choose(&mut rng).unwrap();
            let values = [
                Value::Text(text.into()),
                text.parse().map_or(Value::Null, Value::Float),
                rng.random_range(-2..12i64).into(),
            ];
            entries.push((
                record("f", values.choose(&mut rng).unwrap().clone()),
                rng.random_range(0..3).to_string(),
                rng.random_range(0..2).to_string(),
            ));
        }
        let drafts = entries.iter().map(|(value, x, y)| Draft::named("t", value)?.tag("x", x)?.tag("y", y));
        a.write_all(drafts.collect::<Result<_, _>>().unwrap()).await.unwrap();

        for _ in 0..400 {
            let mut clause = || {
                let (operator, literal) = (
                    ["=", "!=", "<", "<=", ">", ">=", " in 1,"].choose(&mut rng).unwrap(),
                    LITERALS.choose(&mut rng).unwrap(),
                );
                format!("f{operator}{literal}").parse::<Clause>().unwrap()
            };
            let (clauses, tagged) = ([clause(), clause()], rng.random_bool(0.3));
            let clauses = &clauses[..rng.random_range(1..=2)];
            let base = if tagged { Template::named("t").tag("x", "1").tag("y", "0") } else { Template::named("t") };
            let template = clauses.iter().cloned().fold(base, Template::filter);
            let scanned = entries.iter().filter(|(value, x, y)| {
                (!tagged || x == "1" && y == "0") && clauses.iter().all(|it| it.matches(value))
            });
            let found: Vec<_> =
                a.read_all(&template, usize::MAX).await.unwrap().into_iter().map(|found| found.entry).collect();
            assert_eq!(found, scanned.map(|entry| entry.0.clone()).collect::<Vec<_>>(), "{template:?}");
        }
    });
}

#[test]
fn a_match_behind_many_others_is_found_without_waiting() {
    Sim::run(2, async |sim| {
        let a = Peer::start(sim, "a").await;
        a.post(0..5000).await;
        let last = tasks().eq("number", 4999);
        assert_eq!(a.wait_for(&tasks(), 5000, NOW).await, Ok(true));
        assert!(a.read(&last, NOW).await.unwrap().is_some());
        assert!(a.take(&last, MINUTE, NOW).await.unwrap().is_some());
        assert_eq!(a.all::<Task>().await.len(), 4999);
    });
}
