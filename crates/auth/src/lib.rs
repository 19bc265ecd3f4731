//! Passwords, tokens, service-account keys and TLS settings.
