//! Reads what little we need from a server's own pages.

use http::HeaderMap;
use serde::de::DeserializeOwned;

use crate::store::Fault;
use crate::sys::text;

const MAX_SUMMARY_CHARS: usize = 300;

pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// The provider's name for an error. Azure gives that of a `HEAD` in a header.
pub fn code<'a>(headers: &'a HeaderMap, page: &'a str) -> Option<&'a str> {
    element(page, "Code").or_else(|| headers.get("x-ms-error-code")?.to_str().ok())
}

/// Only the code and message of an error page. The rest may repeat the signed request.
pub fn summarise(headers: &HeaderMap, page: &str, secrets: &[String]) -> String {
    // Token services answer in JSON.
    let json = serde_json::from_str::<serde_json::Value>(page).unwrap_or_default();
    let field = |name: &str| element(page, name).or_else(|| json.get(name)?.as_str());
    let code = code(headers, page).or_else(|| field("Code"));
    let fields = ["Message", "Details", "error", "error_description"].into_iter().filter_map(field);
    // Azure's later lines hold a request ID and a time, which would make each error look new.
    let lines = code.into_iter().chain(fields).filter_map(|text| text.lines().next());
    let summary = lines.collect::<Vec<_>>().join(": ");
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let summary = secrets.fold(summary, |text, secret| text.replace(secret, "<hidden>"));
    summary.chars().take(MAX_SUMMARY_CHARS).collect()
}

pub fn parse<T: DeserializeOwned>(xml: &str) -> Result<T, Fault> {
    quick_xml::de::from_str(xml).map_err(|error| {
        Fault::other(format!("cannot read the answer: {}", text::brief(&error.to_string())))
    })
}
