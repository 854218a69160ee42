//! Files that no one would write.

use super::{Config, Document};

fn refusal(text: &str) -> String {
    let config = Document::parse("/c.toml".into(), text.to_owned()).and_then(Config::from_document);
    config.map(drop).unwrap_err().to_string()
}

#[test]
fn deep_nesting_is_refused_by_its_line() {
    let opening = format!("{}a = {{", "a.".repeat(70));
    let text = format!("\n{}{}", opening.repeat(70), "}".repeat(70));
    assert_eq!(refusal(&text), "/c.toml:2: it is nested over 32 levels deep");
}

#[test]
fn jobs_and_stores_are_limited_in_number() {
    for table in ["jobs", "stores"] {
        let tables: Vec<_> = (0..257).map(|number| format!("[{table}.n{number}]")).collect();
        assert!(refusal(&tables.join("\n")).ends_with("the limit is 256"));
    }
}

#[test]
fn a_message_holds_no_control_characters() {
    let message = refusal(r#"jobs.a.stores = "b\n\u001b""#);
    assert!(message.contains("[stores.b") && !message.contains(char::is_control), "{message:?}");
}
