name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Lint, build the manual in strict mode, and test
        run: .ci/run
      - uses: actions/upload-artifact@v7
        with:
          name: manual
          path: site

  quick:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      # The stored folders are deep, and a checkpoint knows the size of its log files in bytes.
      - run: |
          git config --global core.longpaths true
          git config --global core.autocrlf false
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: python -m pip install -c constraints.txt -e ".[export,video,dev]"
      # Each command once, and the stored formats. These files use no POSIX signal or resource limit.
      - run: >-
          python -m pytest
          tests/test_cli.py
          tests/storage/test_migrations.py
          tests/zoo/config
          tests/zoo/test_stored.py
          tests/zoo/test_video.py
          tests/compare/test_stored.py
