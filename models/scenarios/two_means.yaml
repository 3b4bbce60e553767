# Two column means, of which the second needs the first, are one kernel.
version: 1
model: two_means.onnxtxt
builds:
  - target: cpu
    output: ../../build/scenarios/two_means/cpu.so
    report: ../../build/scenarios/two_means/cpu.json
    emit-source: ../../build/scenarios/two_means/cpu
  - target: cuda
    output: ../../build/scenarios/two_means/cuda.so
    report: ../../build/scenarios/two_means/cuda.json
    emit-source: ../../build/scenarios/two_means/cuda
    precision: fp32
