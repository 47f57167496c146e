//! unusable
