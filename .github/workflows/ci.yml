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
      matrix:
        script: [run, package]
    steps:
      - uses: actions/checkout@v4
      - if: matrix.script == 'run'
        run: rustup component add clippy rustfmt && .ci/run
      - if: matrix.script == 'package'
        run: |
          apt-get update -qq && apt-get install -y -qq iproute2
          cargo install --locked cargo-deb
          .ci/package
      - if: matrix.script == 'package'
        uses: actions/upload-artifact@v4
        with:
          name: netdoc
          path: target/package/netdoc*
