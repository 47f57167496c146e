name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # A fixed version, so that a new Rust release cannot fail a change that has nothing to do with it.
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  # Runs every check. A test that lacks a tool fails here, instead of being skipped.
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # The tests build the last release from the history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rustfmt
      - name: Let the tests use namespaces and other users
        run: |
          # Ubuntu refuses user namespaces to ordinary users, and the sandbox tests need them.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          # Some tests run programs from the checkout as another user.
          chmod o+x "$HOME"
          # The checks run as root, and clone a checkout that belongs to the runner's user.
          sudo git config --system --add safe.directory '*'
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  # Tests that need Linux, root or a missing program say that they are skipped. The Linux job lints the macOS code.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/setup-node@v5
        with:
          node-version: "22"
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Install PostgreSQL
        run: |
          brew install postgresql@15
          echo "$(brew --prefix postgresql@15)/bin" >>"$GITHUB_PATH"
      - name: Build the last release, and install the test tools
        run: |
          export tools=$PWD/target/ci-tools
          # shellcheck source=/dev/null
          source .ci/tools
          build_releases
          install_python_tools
          install_node_tools
          env | grep '^TEST_' >>"$GITHUB_ENV"
          printf '%s\n' "$tools/python/bin" "$tools/managers/node_modules/.bin" >>"$GITHUB_PATH"
      - run: cargo test --locked --no-fail-fast -- --include-ignored
      - run: pip install . pytest-cov pytest-env django-environ && pytest python/tests
