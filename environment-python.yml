# Python for the tests, the linters and the example models. ./dev installs it outside the checkout.
channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy
  - onnx=1.21
  - onnxruntime=1.24=*cpu*
  - pytest
  - pytest-xdist
  - ruff
  - mypy
