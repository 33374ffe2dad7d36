name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          path: project
      - uses: actions/checkout@v4
        with:
          repository: facebookresearch/DomainBed
          ref: b93c22a1cfc3b2428398272c1a116c8de1f4139e
          path: DomainBed
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash project/.ci/run
        env:
          DOMAINBED_DIR: ${{ github.workspace }}/DomainBed
