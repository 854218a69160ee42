//! Only a well-formed file lifts a pin, and a pin reads back as it is written.

use super::support::{assert_one_line, now, texts};
use crate::model::{Pin, PinState};

pub(super) const ALARM: &str =
    r#"{"version":1,"state":"alarm","changedAt":"2026-12-25T17:00:00Z","upheaval":"keys\nfell"}"#;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[ALARM, r#"{"version":1,"state":"unpinned","changedAt":"9999-12-30T22:00:00.5+00:00"}"#])
}

pub fn check(input: &[u8]) {
    let pin = Pin::from_json(input);
    assert!(pin.holds() || (str::from_utf8(input).is_ok() && pin.check_version().is_ok()));
    assert!(!pin.outranks(&pin));
    assert!(!(pin.holds() && pin.is_spent(now())));
    pin.alarm_text(&"a-b-1".parse().unwrap(), crate::model::Owner::Unconfirmed)
        .inspect(assert_one_line);
    for pin in [Pin::chosen(PinState::Pinned, None, Some(&pin), now()), pin] {
        let json = pin.to_json();
        assert!(json.len() > Pin::MAX_SIZE || Pin::from_json(&json) == pin, "{pin:?}");
    }
}
