//! The call that exchanges a key's JWT for a token, as YDB's tools make it.

use weir_wire::protobuf::Timestamp;

pub const EXCHANGE_PATH: &str = "/yandex.cloud.iam.v1.IamTokenService/Create";

#[derive(Clone, prost::Message)]
pub struct ExchangeRequest {
    #[prost(string, tag = "1")]
    pub oauth_token: String,
    #[prost(string, tag = "2")]
    pub jwt: String,
}

#[derive(Clone, prost::Message)]
pub struct ExchangeResponse {
    #[prost(string, tag = "1")]
    pub iam_token: String,
    #[prost(message, optional, tag = "2")]
    pub expires_at: Option<Timestamp>,
}
