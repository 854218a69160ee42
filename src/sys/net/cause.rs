//! Why a connection failed, in words that people can act on.

use std::error::Error;

/// The innermost cause, which is the one that people can act on when a library wraps it five times.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    explain_tls(innermost(error).to_string().replace("unexpected error: ", ""))
}

pub(super) fn innermost<'a>(mut error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

/// Adds advice to a TLS error.
fn explain_tls(message: String) -> String {
    let advice = [
        (
            "CaUsedAsEndEntity",
            "the server presents a CA certificate as its own; add that to ca_file, or give it one with CA:FALSE",
        ),
        (
            "UnsupportedCertVersion",
            "the server's certificate is X.509 version 1; issue it again with extensions, such as subjectAltName, which makes it version 3",
        ),
        ("UnknownIssuer", "set ca_file to the CA that signed the server's certificate"),
        ("BadSignature", "set ca_file to the CA that signed the server's certificate"),
        (
            "CertificateRequired",
            "the server wants a client certificate; set cert_file and key_file",
        ),
        (
            "BadCertificate",
            "the server refuses the client certificate; check cert_file and key_file",
        ),
        ("UnknownCA", "the server does not trust the CA of cert_file"),
        ("InvalidContentType", "the server does not speak TLS; try http:// in its address"),
    ];
    match advice.iter().find(|(symptom, _)| message.contains(symptom)) {
        Some((_, advice)) => format!("{message} ({advice})"),
        None => message,
    }
}
