name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Every check, where a missing tool fails.
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          # The releases are built from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install pytest pytest-xdist pytest-cov
      - name: Build the releases, and install vitest and jest
        run: |
          export tools=$PWD/target/ci-tools
          # shellcheck source=/dev/null
          source .ci/tools
          build_releases
          install_node_tools
          env | grep '^TEST_' >>"$GITHUB_ENV"
      - run: cargo fmt --check
      - run: cargo clippy --locked --all-targets -- -D warnings
      # Tests that need Linux, root or a missing program say that they are skipped.
      - run: cargo test --locked -- --include-ignored
      - run: pip install . && pytest python/tests
