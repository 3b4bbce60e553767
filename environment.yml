# The build environment. ./dev installs it outside the checkout.
channels: [conda-forge]
dependencies:
  - gcc=15
  - gxx=15
  - cmake
  - ninja
  - ccache
  - lld
  - libonnx=1.22
  - libprotobuf
  - yaml-cpp
  - gtest
  - gmock
  - dlpack
  - cli11
  - nlohmann_json
  - xxhash
  - cutlass
  - clang-tools=22
  - clang-22  # the built-in headers that clang-tidy needs
