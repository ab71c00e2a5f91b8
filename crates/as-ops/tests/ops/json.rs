//! JSON maps to payloads without loss, or is refused.

use as_ops::json::{parse, print};
use as_space::Value;
use as_wire::Wire;

#[test]
fn json_comes_back_as_it_went_in() {
    for text in [
        r#"{"z":1,"a":[true,null,{}],"":"\u0000\n🚀"}"#,
        "[18446744073709551615,-9223372036854775808,9007199254740993]",
        "[0.1,-0.0,1.0,5e-324,0.30000000000000004]",
    ] {
        let stored = Value::from_bytes(&parse(text).unwrap().encode().unwrap()).unwrap();
        assert_eq!(print(&stored).unwrap().get(), text);
    }
    assert_eq!(
        parse("\u{feff} [0.10000000000000001, 1.50E+2]\r"),
        Ok(Value::Array(vec![Value::Float(0.1), Value::Float(150.0)]))
    );
}

#[test]
fn what_a_payload_cannot_hold_is_refused() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (text, words) in [
        ("18446744073709551616", "outside 64 bits"),
        ("[-9223372036854775809]", "outside 64 bits"),
        ("3.141592653589793238", "64-bit float"),
        ("1e400", "64-bit float"),
        ("1e-400", "64-bit float"),
        (r#"{"a":1,"a":2}"#, "twice"),
        (r#""\ud800""#, "not JSON"),
        ("{} {}", "column 4"),
        (&deep, "deep"),
    ] {
        let error = parse(text).unwrap_err().to_string();
        assert!(error.contains(words), "{text:.40}: {error}");
    }
}

#[test]
fn what_json_cannot_hold_is_refused() {
    for value in [Value::Float(f64::NAN), Value::Bytes("x".into()), Value::Map(vec![(Value::Unsigned(1), Value::Null)])]
    {
        assert!(print(&Value::Array(vec![value])).unwrap_err().to_string().contains("JSON cannot"));
    }
}
