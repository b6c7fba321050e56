//! Models of the rings.
