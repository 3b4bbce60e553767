# The oldest C library that tecc's own programs run with. They are linked against it.
channels: [conda-forge]
dependencies:
  - sysroot_linux-64=2.28
