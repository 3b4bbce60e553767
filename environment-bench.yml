# The engines that ./dev bench times beside tecc, each from its makers' own package.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - numpy
      - matplotlib
      - onnx==1.21.*
      - onnxruntime
      - openvino
      - apache-tvm
      - iree-base-compiler
      - iree-base-runtime
