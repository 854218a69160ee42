//! Any value decodes or is refused, and what is printed of it reads back and is safe for a terminal.

use super::support::assert_one_line;
use crate::kubernetes::encryption::AtRestKeys;
use crate::kubernetes::{Extent, LabelSelector, Root, fields};

const KEYS: &str = "resources: [{providers: [
    {aescbc: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}},
    {aesgcm: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}},
    {secretbox: {keys: [{name: a, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]}]";

fn field(number: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &parts.concat(), &mut bytes);
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let labels = field(11, &[&field(1, &[b"app"]), &field(2, &[b"a\nb"])]);
    let managed =
        field(17, &[&field(1, &[b"me"]), &field(7, &[&field(1, &[br#"{"f:spec":{}}"#])])]);
    let metadata = field(1, &[&field(1, &[b"web"]), &field(8, &[b"\x08\x01"]), &labels, &managed]);
    let limits = field(1, &[&field(1, &[b"cpu"]), &field(2, &[&field(1, &[b"1"])])]);
    let spec = field(2, &[&field(2, &[&field(1, &[b"c"]), &field(8, &[&limits])]), b"\x20\x1e"]);
    let protobuf = |kind: &[u8], rest: &[u8]| {
        let header = field(1, &[&field(1, &[b"v1"]), &field(2, &[kind])]);
        [b"k8s\0", &header[..], &field(2, &[&metadata, rest])].concat()
    };
    vec![
        protobuf(b"Pod", &spec),
        protobuf(b"Secret", &field(2, &[&field(1, &[b"key"]), &field(2, &[b"\xff"])])),
        br#"{"apiVersion":"apiextensions.k8s.io/v1beta1","spec":{"validation":{},"versions":[{"a":1.5}],"conversion":{"webhookClientConfig":{}}}}"#.to_vec(),
        b"\xd9\xd9\xf7\xa2\x44kind\x41a\x44spec\x84\x01\xf5\xf6\xf9\x3e\x00".to_vec(),
    ]
}

pub fn check(input: &[u8]) {
    let mut keys = AtRestKeys::default();
    keys.add(KEYS).unwrap();
    for provider in ["aescbc", "aesgcm", "secretbox"] {
        let encrypted = [format!("k8s:enc:{provider}:v1:a:").as_bytes(), input].concat();
        keys.read(b"key", &encrypted, Extent::Whole).ok();
    }
    Root::from("").parse(input);
    let selector = String::from_utf8_lossy(input).parse::<LabelSelector>();
    let mut object = match keys.read(b"key", input, Extent::Whole) {
        Ok(object) => object,
        Err(error) => return assert_one_line(&error.to_string()),
    };
    assert_eq!(keys.read(b"key", input, Extent::Metadata).unwrap().name(), object.name());
    selector.map(|selector| selector.matches(object.metadata("labels"))).ok();
    let (json, whole) = (object.to_json(), object.clone());
    assert!(serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok());
    let is_safe = |c: char| !c.is_control() || c == '\n' || c == '\t';
    assert!((json + &object.to_yaml().unwrap()).chars().all(is_safe));

    object.set_revision(1);
    object.remove_noise();
    object.hide_secrets(Some(&whole));
    let changes = fields::between(whole.value(), object.value(), whole.metadata("managedFields"));
    assert_eq!(changes.is_empty(), whole.value() == object.value());
}
