# relu(x @ x.T + x) of one row is one kernel, and host.c in the emitted source launches it.
version: 1
model: gram_add_relu.onnxtxt
builds:
  - target: cpu
    output: ../../build/scenarios/gram_add_relu/cpu.so
    report: ../../build/scenarios/gram_add_relu/cpu.json
    emit-source: ../../build/scenarios/gram_add_relu/cpu
  - target: cuda
    output: ../../build/scenarios/gram_add_relu/cuda.so
    report: ../../build/scenarios/gram_add_relu/cuda.json
    emit-source: ../../build/scenarios/gram_add_relu/cuda
    precision: fp32
