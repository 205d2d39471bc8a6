name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # The lints take the released programs from history.
          fetch-depth: 0
          persist-credentials: false
      # The tests expect Debian 12's packages. They load BPF programs, start containers and match
      # process ids with the kernel's, so the container shares the runner's namespaces for those.
      - name: Run every check
        run: >
          docker run --rm --init --privileged --pid=host --cgroupns=host
          --volume "$PWD:/src" --volume /tmp --volume /run --workdir /src
          rust:1-bookworm
          sh -c 'git config --global safe.directory /src && .ci/run'
