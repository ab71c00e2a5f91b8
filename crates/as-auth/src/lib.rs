//! Who may do what: authorizers by grant and by token, admission by token or credential, and certificate checks.

mod credentials;
mod grants;
mod jwt;
mod ocsp;
mod oidc;

use as_identity::Untrusted;
pub use credentials::{CREDENTIAL_HINT, Credentials};
pub use grants::Grants;
pub use jwt::{KeySet, unverified_claims};
pub use ocsp::{Question, Responder};
pub use oidc::{Oidc, TOKEN_HINT, Token};

/// Why a setting, a token or a certificate is not accepted. None of these quotes a token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A grant names something that does not exist.
    #[error("{0}")]
    Grant(String),
    /// A server does not answer.
    #[error(transparent)]
    Fetch(#[from] as_fetch::Error),
    /// The identity provider's answer cannot be used.
    #[error("the identity provider {0}")]
    Provider(String),
    /// No key that is known here has signed the token.
    #[error("the token is not signed by any of its issuer's keys")]
    UnknownKey,
    /// The token fails another check.
    #[error("the token {0}")]
    Token(&'static str),
    /// The certificate is not trusted.
    #[error(transparent)]
    Untrusted(#[from] Untrusted),
    /// The responder's answer does not show that the certificate is good.
    #[error("its OCSP responder {0}")]
    Responder(&'static str),
}
