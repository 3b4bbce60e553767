# Two reshapes that undo each other leave no index arithmetic.
version: 1
model: double_reshape.onnxtxt
builds:
  - target: cpu
    output: ../../build/scenarios/double_reshape/cpu.so
    report: ../../build/scenarios/double_reshape/cpu.json
    emit-source: ../../build/scenarios/double_reshape/cpu
  - target: cuda
    output: ../../build/scenarios/double_reshape/cuda.so
    report: ../../build/scenarios/double_reshape/cuda.json
    emit-source: ../../build/scenarios/double_reshape/cuda
    precision: fp32
