name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: 17 3 * * 1
permissions:
  contents: read
concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the released commit.
          fetch-depth: 0
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # Some mocks bind ports below 1024.
      - run: sudo --preserve-env env "PATH=$PATH" .ci/run
      # What `.ci/run` leaves out for its time.
      - if: github.event_name == 'schedule'
        run: sudo --preserve-env env "PATH=$PATH" sh -c 'tests/stack.sh && scripts/test.sh --kubernetes'
