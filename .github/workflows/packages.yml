name: Packages
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  build:
    # The binary needs a glibc as new as this machine's.
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: scripts/package.sh packages
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: packages
          if-no-files-found: error
