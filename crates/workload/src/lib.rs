//! Load generators that speak YDB's protocol.
