"""Superset's settings for the test. None of them concerns how it talks to a database."""

# The telemetry pixel is compiled into Superset's pages, and has no switch. This policy is what
# keeps a browser from fetching it, or anything else from another host.
TALISMAN_CONFIG = {
    "content_security_policy": {
        "default-src": ["'self'", "blob:", "data:"],
        "script-src": ["'self'", "'strict-dynamic'"],
        "style-src": ["'self'", "'unsafe-inline'"],
    },
    "content_security_policy_nonce_in": ["script-src"],
    "force_https": False,
    "session_cookie_secure": False,
}
