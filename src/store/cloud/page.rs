//! Reads what little we need from a server's own pages.

use http::HeaderMap;

const MAX_SUMMARY_CHARS: usize = 300;

pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Only the code and message of an error page. The rest may repeat the signed request.
pub fn summarise(headers: &HeaderMap, page: &str, secrets: &[String]) -> String {
    // Token services answer in JSON, and Azure gives the code for a HEAD in a header.
    let json = serde_json::from_str::<serde_json::Value>(page).unwrap_or_default();
    let field = |name: &str| element(page, name).or_else(|| json.get(name)?.as_str());
    let code = field("Code").or_else(|| headers.get("x-ms-error-code")?.to_str().ok());
    let fields = ["Message", "Details", "error", "error_description"].into_iter().filter_map(field);
    // Azure's later lines hold a request ID and a time, which would make each error look new.
    let lines = code.into_iter().chain(fields).filter_map(|text| text.lines().next());
    let summary = lines.collect::<Vec<_>>().join(": ");
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    let summary = secrets.fold(summary, |text, secret| text.replace(secret, "<hidden>"));
    summary.chars().take(MAX_SUMMARY_CHARS).collect()
}

/// Refuses a page that is not a whole listing. `object_store` takes any page without entries for an
/// empty listing, and any without a token for the last one.
pub fn check_listing(page: &str) -> Result<(), &'static str> {
    if !page.contains("<ListBucket") && !page.contains("<EnumerationResults") {
        return Err("the answer is not a listing (check endpoint, and look for a proxy)");
    }
    let token = element(page, "NextContinuationToken").filter(|token| !token.is_empty());
    if element(page, "IsTruncated") == Some("true") && token.is_none() {
        return Err("the listing is incomplete (the server must support ListObjectsV2)");
    }
    Ok(())
}
