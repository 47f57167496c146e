name: release

# Builds one complete set of packages, and keeps it as the artifact `packages`. For a tag, it also publishes them to the
# registries that a maintainer has set up. docs/contributing.md gives the steps.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  build:
    strategy:
      matrix:
        include:
          - runner: ubuntu-24.04
            native: x86_64-unknown-linux-gnu
            cross: aarch64-unknown-linux-gnu
          - runner: macos-15
            native: aarch64-apple-darwin
            cross: x86_64-apple-darwin
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user-static
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.cross }}
      - run: pip install --requirement .ci/python.txt pytest-cov pytest-env django-environ
      - run: .ci/release ${{ matrix.native }} ${{ matrix.cross }}
      - name: Test the plugin with this machine's wheel
        run: pip install --no-index --only-binary runlock --find-links target/dist runlock && pytest python/tests
      # The npm tarballs are left out, because this job's main package lists only this job's platforms.
      - uses: actions/upload-artifact@v6
        with:
          name: build-${{ matrix.runner }}
          path: |
            target/dist/*.whl
            target/dist/*.tar.gz
          if-no-files-found: error

  assemble:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the tag names the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: pip install "$(grep '^maturin==' .ci/python.txt)"
      - uses: actions/download-artifact@v7
        with:
          pattern: build-*
          merge-multiple: true
          path: target/dist
      - run: .ci/assemble
      - uses: actions/upload-artifact@v6
        with:
          name: packages
          path: target/packages
          if-no-files-found: error

  # Each registry trusts this workflow's identity, so no token is stored. The repository variable PUBLISH_TO lists the
  # registries that have been set up, such as "pypi npm crates github". Without that variable, the job is skipped.
  publish:
    needs: assemble
    if: github.ref_type == 'tag' && vars.PUBLISH_TO != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: packages
          path: target/packages

      - if: contains(vars.PUBLISH_TO, 'pypi')
        uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: target/packages/pypi

      # Trusted publishing needs npm 11.5.1 or later, which comes with Node 24.
      - if: contains(vars.PUBLISH_TO, 'npm')
        uses: actions/setup-node@v5
        with:
          node-version: "24"
      - if: contains(vars.PUBLISH_TO, 'npm')
        name: Publish to npm, with the main package last because it depends on the others
        run: |
          for tarball in ./target/packages/npm/runlock-{darwin,linux,[0-9]}*.tgz; do
            npm publish --access public "$tarball"
          done

      - if: contains(vars.PUBLISH_TO, 'crates')
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: contains(vars.PUBLISH_TO, 'crates')
        id: crates
        uses: rust-lang/crates-io-auth-action@v1
      - if: contains(vars.PUBLISH_TO, 'crates')
        run: cargo publish --locked
        env:
          CARGO_REGISTRY_TOKEN: ${{ steps.crates.outputs.token }}

      - if: contains(vars.PUBLISH_TO, 'github')
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See docs/changelog.md." target/packages/archives/*
        env:
          GH_TOKEN: ${{ github.token }}
