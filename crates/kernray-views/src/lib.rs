//! Internal to kernray.
