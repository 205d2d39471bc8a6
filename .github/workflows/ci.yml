name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    env:
      # Nightly, on request, and for a release.
      FULL: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' || github.ref_type == 'tag' }}
      FIRECRACKER: v1.16.1
      CLOUD_HYPERVISOR: v52.0
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Fetch firecracker and cloud-hypervisor from their makers' releases
        if: env.FULL == 'true'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir "$RUNNER_TEMP/vmm" && cd "$RUNNER_TEMP/vmm"
          build=$FIRECRACKER-x86_64
          gh release download "$FIRECRACKER" --repo firecracker-microvm/firecracker --pattern "firecracker-$build.tgz"
          tar --extract --strip-components=1 --file "firecracker-$build.tgz"
          for program in firecracker jailer seccompiler-bin; do install "$program-$build" "$program"; done
          mv "seccomp-filter-$build.json" firecracker-policy.json
          gh release download "$CLOUD_HYPERVISOR" --repo cloud-hypervisor/cloud-hypervisor --pattern cloud-hypervisor-static
          install cloud-hypervisor-static cloud-hypervisor
      # The tests expect Debian 12's packages. They load BPF programs, start containers and match
      # process ids with the kernel's, so the container shares the runner's namespaces for those.
      - name: Run the checks
        run: >
          docker run --rm --init --privileged --pid=host --cgroupns=host
          --volume "$PWD:/src" --volume "$RUNNER_TEMP/vmm:/opt/vmm:ro" --volume /tmp --volume /run --workdir /src
          --env OBSERVATORY_FIRECRACKER_POLICY=/opt/vmm/firecracker-policy.json
          rust:1-bookworm
          sh -c 'git config --global safe.directory /src && PATH=$PATH:/opt/vmm .ci/run "$@"'
          sh ${{ env.FULL == 'true' && '--full' || '' }}
