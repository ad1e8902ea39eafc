name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # Debian, whose packages and stock kernel the tests compare against.
      image: rust:1.95-bookworm
      # The tests make namespaces, mount inside them and trace the kernel.
      options: --privileged --init
    strategy:
      fail-fast: false
      matrix:
        script: [.ci/run, .ci/install && .ci/other-platforms]
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && rustup component add clippy rustfmt
      - run: ${{ matrix.script }}
