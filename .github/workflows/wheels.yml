# Builds the sdist, and from it builds and tests a wheel on each runner.
# The wheels' settings are under [tool.cibuildwheel] in pyproject.toml.
name: Wheels

on:
  workflow_call:
    inputs:
      runners:
        description: A JSON list of the runners' labels
        type: string
        required: true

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
      - name: Point the page on PyPI to this repository
        run: python tools/package/pypi_page.py "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_SHA"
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
        runner: ${{ fromJSON(inputs.runners) }}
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
        if: runner.os == 'Linux'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: python -m pip install "cibuildwheel==4.4.*"
      - name: Build and test
        if: runner.os != 'Windows'
        run: python -m cibuildwheel --output-dir dist driveops-*.tar.gz
      - name: Build and test, with Visual Studio's tools
        if: runner.os == 'Windows'
        shell: cmd
        run: |
          for /f "delims=" %%F in ('vswhere -latest -property installationPath') do call "%%F\VC\Auxiliary\Build\vcvars64.bat"
          for %%F in (driveops-*.tar.gz) do python -m cibuildwheel --output-dir dist %%F
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl
          if-no-files-found: error
