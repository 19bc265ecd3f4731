//! YDB's gRPC services.
