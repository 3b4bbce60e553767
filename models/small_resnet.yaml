# For the model that `python models/small_resnet.py build/demo` writes.
version: 1
model: ../build/demo/model.onnx
builds:
  - target: cpu
    output: ../build/demo/cpu.so
  - target: cuda
    output: ../build/demo/cuda.so
