# A plugin imports the custom node and schedules it, and the Relu fuses into its kernel.
version: 1
model: custom_gemm.onnxtxt
plugin: ../../build/models/plugins/gemm_bias.so
builds:
  - target: cpu
    output: ../../build/scenarios/custom_gemm/cpu.so
    report: ../../build/scenarios/custom_gemm/cpu.json
    emit-source: ../../build/scenarios/custom_gemm/cpu
  - target: cuda
    output: ../../build/scenarios/custom_gemm/cuda.so
    report: ../../build/scenarios/custom_gemm/cuda.json
    emit-source: ../../build/scenarios/custom_gemm/cuda
    precision: fp32
