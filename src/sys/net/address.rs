//! A server's address as people type it.

use url::Url;

/// Parses a server's URL. Errors do not repeat the text, which could hold a password.
pub fn parse_server_url(text: &str) -> Result<Url, String> {
    if text.contains('@') {
        return Err(
            "must not hold a user name or password; set those in their own settings".to_owned()
        );
    }
    // The parser would drop tabs and newlines, and so make one host of two.
    if text.contains(|c: char| c.is_whitespace() || c == ';') {
        return Err("must be one address, without spaces or ';'".to_owned());
    }
    let url = Url::parse(text).map_err(|error| format!("is not a valid address: {error}"))?;
    if url.host_str().is_none_or(str::is_empty) || url.query().or(url.fragment()).is_some() {
        return Err("must name a host, and hold no '?' or '#'".to_owned());
    }
    Ok(url)
}
