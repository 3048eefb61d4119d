name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    env:
      # PyPI's torch for Linux is the CUDA build, several gigabytes in each environment.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # one session installs from this clone's git URL
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.13
            3.11
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: hub-models
      - run: .ci/run
