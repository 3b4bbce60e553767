# The parts of the CUDA Toolkit that tecc needs. ./dev installs them if the machine has no toolkit.
channels: [conda-forge]
dependencies:
  - cuda-version=13.0
  - cuda-nvcc-impl
  - cuda-nvrtc-dev
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-cccl
  - libnvjitlink-dev
  - libcublas-dev
