mod copies;
mod failures;
mod ownership;
mod storing;
mod support;
