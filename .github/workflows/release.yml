# Builds and tests the sdist and the wheels. A tag such as v0.1.0 also publishes them.
# The wheels' settings are under [tool.cibuildwheel] in pyproject.toml.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build
        # An isolated build would download torch, which only the wheels need.
        run: |
          python -m pip install build scikit-build-core
          python -m build --sdist --no-isolation --skip-dependency-check
      - name: Check that the tag is the package's version
        if: github.ref_type == 'tag'
        run: ls "dist/driveops-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  wheel:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 180
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: sdist
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Make room for nvcc and a CUDA build of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build from the sdist, and test
        run: |
          python -m pip install "cibuildwheel==4.4.*"
          python -m cibuildwheel --output-dir dist driveops-*.tar.gz
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ runner.arch }}
          path: dist/*.whl
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: wheel
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write # trusted publishing
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
