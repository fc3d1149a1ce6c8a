# This workflow has not yet run on GitHub. It has only been checked with actionlint, and no test
# has been run on a real macOS or Windows, so expect its first run to need corrections.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  linux:
    name: All checks on Linux
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/promises takes the release, commit 3068734, from the history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Allow the user namespaces that the sandboxes need
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  portable:
    name: Portable tests on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-15-intel, windows-2025]
    defaults:
      run:
        shell: bash
    env:
      PYTHONUTF8: "1" # the tests read and write files without naming an encoding
    steps:
      - name: Keep line endings as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install from wheels, as a user without a compiler would
        run: |
          python -m pip install --only-binary=:all: -r requirements/dev.txt
          python -m pip install --no-deps -e .
      # These tests need no server, sandbox, stored state or PostgreSQL parser. They leave out the
      # path guard and most of the shell guard, whose tests assume POSIX files. Those that are
      # deselected assume POSIX paths, or that the default sandbox is Linux's.
      - name: Test the protocol, parsers, detection and config
        run: >-
          python -m pytest -ra -m "not slow"
          tests/protocol
          tests/guards/schema
          tests/guards/url
          tests/guards/sql/sqlite_mysql
          tests/guards/test_contract.py
          tests/guards/test_name.py
          tests/scan
          tests/dlp
          tests/config
          --ignore tests/dlp/vault
          --deselect tests/config/test_sandbox.py
          --deselect tests/config/test_loading.py::test_paths_start_at_the_config
          --deselect tests/config/test_loading.py::test_the_protected_config_is_the_file_that_was_read
          --deselect tests/config/test_loading.py::test_one_server_or_the_state_needs_no_other_variable
          --deselect tests/config/test_loading.py::test_the_default_state
          --deselect tests/config/test_profiles.py::test_recognised_with_its_folders_as_roots
