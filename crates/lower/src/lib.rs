//! Typed YQL plans as DataFusion plans and kernels.
