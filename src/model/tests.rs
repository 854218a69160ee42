//! Stored files that no release would write.

use super::{DrillReport, Manifest, Pin, PinState};

fn padded(json: &str, size: usize) -> Vec<u8> {
    let mut json = json.as_bytes().to_vec();
    json.resize(size, b' ');
    json
}

fn refusal(manifest: &[u8]) -> String {
    Manifest::from_json(manifest, &"a-b-1".parse().unwrap()).unwrap_err().to_string()
}

#[test]
fn each_file_is_refused_from_one_byte_past_its_limit() {
    let pin = r#"{"version":1,"state":"unpinned","changedAt":"2027-01-01T00:00:00Z"}"#;
    assert_eq!(Pin::from_json(&padded(pin, Pin::MAX_SIZE)).state, PinState::Unpinned);
    assert_eq!(Pin::from_json(&padded(pin, Pin::MAX_SIZE + 1)).state, PinState::Unreadable);

    let report =
        r#"{"version":1,"result":"passed","startedAt":"2027-01-01T00:00:00Z","drilledOn":"a"}"#;
    assert!(DrillReport::from_json(&padded(report, DrillReport::MAX_SIZE)).is_ok());
    assert!(DrillReport::from_json(&padded(report, DrillReport::MAX_SIZE + 1)).is_err());

    assert!(refusal(&padded("{}", Manifest::MAX_SIZE + 1)).contains("larger than 1.0 MiB"));
}

#[test]
fn a_message_quotes_little_and_no_control_characters() {
    let status = r"é\n\u001b".repeat(10_000);
    let message = refusal(format!(r#"{{"version":1,"status":"{status}"}}"#).as_bytes());
    assert!(message.len() < 500 && !message.contains(char::is_control), "{message:?}");
    assert!(message.contains("expected one of"), "{message}");
}

#[test]
fn a_pin_whose_version_cannot_be_read_still_holds() {
    let fields = br#"{"version":2,"state":"unpinned","changedAt":"2027-01-01T00:00:00Z","new":"#;
    let nested = ["[".repeat(200), "]".repeat(200)].concat();
    for new in [b"\"\xFF\"", nested.as_bytes()] {
        assert!(Pin::from_json(&[fields, new, b"}"].concat()).holds());
    }
    assert!(Pin::from_json(br#"[2,"unpinned","2027-01-01T00:00:00Z"]"#).holds());
}
