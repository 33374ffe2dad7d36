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
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
        with:
          path: project
      - uses: actions/checkout@v4
        with:
          repository: facebookresearch/DomainBed
          path: DomainBed
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash project/.ci/run
        env:
          DOMAINBED_DIR: ${{ github.workspace }}/DomainBed
