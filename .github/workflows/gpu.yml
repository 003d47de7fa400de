# Tests on lavapipe, Metal and DX12 (WARP), and a map of each. Copy it to test your own kernels the same way.
name: GPU

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - name: Install lavapipe
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers
      # Without DXC, DX12 has no subgroups, f16 or 64-bit integers.
      - name: Install DXC
        if: runner.os == 'Windows'
        run: |
          curl -fsSL -o dxc.zip https://github.com/microsoft/DirectXShaderCompiler/releases/download/v1.8.2502/dxc_2025_02_20.zip
          echo "70b1913a1bfce4a3e1a5311d16246f4ecdf3a3e613abec8aa529e57668426f85  dxc.zip" | sha256sum --check
          7z x dxc.zip "-o$RUNNER_TEMP/dxc"
          echo "$RUNNER_TEMP/dxc/bin/x64" >> "$GITHUB_PATH"
      - name: Test
        run: cargo test --locked
      - name: Check a kernel for races, bounds and bank conflicts
        run: >-
          cargo run --locked -- profile shaders/transpose.wgsl --entry tiled --set PITCH=33 --groups 8,8
          --bind n=256 --bind a=rand:64Ki --bind out=zeros:64Ki --arch sm_90 --exact --deny bank-conflict
          --markdown - >> "$GITHUB_STEP_SUMMARY"
      - name: Map the adapter
        run: cargo run --locked -- --quick --json map.json --html map.html --markdown - >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: map-${{ matrix.os }}
          path: map.*
