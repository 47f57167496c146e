name: release

# Builds what users install, and keeps it as the run's artifacts. It publishes nothing.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu qemu-user-static
      - run: pip install maturin && rustup target add aarch64-unknown-linux-gnu
      - run: .ci/release x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu
      - run: maturin sdist --out target/dist
      - run: pip install target/dist/*x86_64.whl pytest pytest-xdist pytest-cov && pytest python/tests
      - uses: actions/upload-artifact@v6
        with:
          name: linux
          path: target/dist

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install maturin pytest pytest-xdist pytest-cov && rustup target add x86_64-apple-darwin
      - run: cargo test --locked
      - run: .ci/release aarch64-apple-darwin x86_64-apple-darwin
      - run: pip install target/dist/*arm64.whl && pytest python/tests
      - uses: actions/upload-artifact@v6
        with:
          name: macos
          path: target/dist
