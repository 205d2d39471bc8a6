name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  packages:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # On Debian 12, since the binary needs a glibc as new as the one that it was built with.
      - name: Build the tarball and the .deb for each architecture
        run: >
          docker run --rm --volume "$PWD:/src" --workdir /src rust:1-bookworm
          sh -c 'cargo xtask dist && cargo xtask dist --arch aarch64'
      - name: Check that the tag names this version
        run: test -f "target/dist/observatory_${GITHUB_REF_NAME#v}_amd64.deb"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd target/dist && sha256sum -- *) > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/dist/* SHA256SUMS
