//! What was released and must go on working. The files in this folder only grow.
//!
//! `src/released.rs` holds the command line to `command-lines.txt`.

mod json_fields;
mod streams;
