//! YQL types, with their Arrow and text forms.
