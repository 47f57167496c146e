//! Has the linker put the code of an ordinary run side by side.
//!
//! That code is a small part of the binary. Each of a run's three processes pays a page fault for every 64 KiB of the
//! file that it touches, so scattered code makes a run a tenth slower. `layout.ld` changes nothing but addresses.

use std::env;
use std::io::Write;
use std::process::{Command, Stdio};

const LAYOUT: &str = "src/link/layout.ld";

fn main() {
    println!("cargo::rerun-if-changed={LAYOUT}");
    let is_for_users = variable("PROFILE") == "release" && variable("CARGO_FEATURE_CLI") == "1";
    if !is_for_users || variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let argument = format!("-T{}/{LAYOUT}", variable("CARGO_MANIFEST_DIR"));
    if linker_accepts(&argument).unwrap_or(false) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Links an empty program. GNU ld and lld can read the layout, but gold and mold cannot.
fn linker_accepts(argument: &str) -> std::io::Result<bool> {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "-",
        "--target",
        &variable("TARGET"),
        "--out-dir",
        &variable("OUT_DIR"),
    ]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.arg(format!("-Clink-arg={argument}"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let mut rustc = rustc.stdin(Stdio::piped()).spawn()?;
    if let Some(mut source) = rustc.stdin.take() {
        source.write_all(b"fn main() {}")?;
    }
    Ok(rustc.wait()?.success())
}
