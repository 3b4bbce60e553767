# A plugin's schedule, with four symbolic sizes. ../call_batched_matmul.cpp and .py call it.
version: 1
model: batched_matmul.onnxtxt
plugin: ../../build/models/plugins/batched_matmul.so
builds:
  - target: cpu
    output: ../../build/scenarios/batched_matmul/cpu.so
    report: ../../build/scenarios/batched_matmul/cpu.json
    emit-source: ../../build/scenarios/batched_matmul/cpu
  - target: cuda
    output: ../../build/scenarios/batched_matmul/cuda.so
    report: ../../build/scenarios/batched_matmul/cuda.json
    emit-source: ../../build/scenarios/batched_matmul/cuda
    precision: fp32
