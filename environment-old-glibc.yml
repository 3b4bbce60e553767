# For the full tests: the oldest C library that a compiled model runs with.
channels: [conda-forge]
dependencies:
  - sysroot_linux-64=2.17
