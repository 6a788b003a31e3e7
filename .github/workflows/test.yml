name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        postgresql: [15, 16, 17, 18]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: sudo apt-get update -qq
      - run: echo "PG_CONFIG=$(.ci/server ${{ matrix.postgresql }})" >>"$GITHUB_ENV"
      - run: make test
      - run: make deb
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs-${{ matrix.postgresql }}
          path: build/log
