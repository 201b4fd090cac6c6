//! Where a request comes from, and what keeps other sites' pages out.
//!
//! A browser on the server's machine is a loopback client whichever site it shows. Another site's
//! page gives itself away by `Origin` or, if its name has been pointed at this machine, by `Host`.

use std::net::{IpAddr, SocketAddr};

use axum::Extension;
use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use weir_types::{Result, SqlError, SqlState};

use super::Refusal;
use crate::protocol::violation;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// What a proxy adds for a client that may be anywhere.
const RELAYED: [&str; 3] = ["forwarded", "x-forwarded-for", "x-real-ip"];

/// The connection that a request came by.
#[derive(Clone, Copy)]
pub struct Channel {
    pub peer: SocketAddr,
    /// It is plain, although the server has a certificate.
    pub declines_tls: bool,
}

impl Channel {
    fn is_exposed(self) -> bool {
        self.declines_tls && !is_loopback(self.peer.ip())
    }
}

#[derive(Clone, Copy)]
pub struct Visitor {
    pub peer: SocketAddr,
    /// It is on this machine, and meant to reach this machine, so it may need no password.
    pub is_local: bool,
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    headers.get(HOST)?.to_str().ok()?.parse().ok()
}

fn identify(channel: Channel, headers: &HeaderMap) -> Result<Visitor> {
    let forbidden = |message: &str| SqlError::new(SqlState::INSUFFICIENT_PRIVILEGE, message);
    let host = host(headers).ok_or_else(|| violation("the request names no host"))?;
    if channel.is_exposed() {
        return Err(forbidden("requests from other machines must use HTTPS")
            .with_hint(format!("Open https://{host}/.")));
    }
    let is_own = |origin: &HeaderValue| {
        let parts = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        parts.is_some_and(|(_, site)| site.eq_ignore_ascii_case(host.as_str()))
    };
    if !headers.get_all(ORIGIN).iter().all(is_own) {
        return Err(forbidden("the request comes from another site's page")
            .with_hint("A proxy must pass the Host header on as it is."));
    }
    let name = host.host().trim_matches(['[', ']']);
    let is_local = is_loopback(channel.peer.ip())
        && (name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback))
        && !RELAYED.iter().any(|&header| headers.contains_key(header));
    Ok(Visitor { peer: channel.peer, is_local })
}

/// Stands before each of the console's routes.
pub async fn screen(
    Extension(channel): Extension<Channel>,
    mut request: Request,
    next: Next,
) -> Response {
    // A login form must never be shown where its password would go in clear.
    let is_redirected = channel.is_exposed() && request.method() == Method::GET;
    let secure = host(request.headers()).filter(|_| is_redirected);
    let visitor = identify(channel, request.headers());
    let mut response = match (secure, visitor) {
        (Some(host), _) => Redirect::temporary(&format!("https://{host}/")).into_response(),
        (None, Err(error)) => Refusal(error).into_response(),
        (None, Ok(visitor)) => {
            request.extensions_mut().insert(visitor);
            next.run(request).await
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `None` if it is refused.
    fn is_local(peer: &str, declines_tls: bool, host: &'static str) -> Option<bool> {
        let channel = Channel { peer: peer.parse().unwrap(), declines_tls };
        let headers = HeaderMap::from_iter([(HOST, HeaderValue::from_static(host))]);
        identify(channel, &headers).ok().map(|visitor| visitor.is_local)
    }

    #[test]
    fn both_the_peer_and_the_host_must_be_this_machine() {
        assert_eq!(is_local("127.0.0.1:9", false, "localhost:5478"), Some(true));
        assert_eq!(is_local("[::ffff:127.0.0.1]:9", false, "[::1]:5478"), Some(true));
        assert_eq!(is_local("127.0.0.1:9", false, "127.0.0.1.example.com"), Some(false));
        assert_eq!(is_local("192.0.2.1:9", false, "localhost:5478"), Some(false));
    }

    #[test]
    fn only_this_machine_may_decline_tls() {
        assert_eq!(is_local("127.0.0.1:9", true, "localhost"), Some(true));
        assert_eq!(is_local("192.0.2.1:9", true, "localhost"), None);
    }
}
