# Every key of the first release.
version: 1
model: network.onnxtxt
plugin: []
cc: cc
cache: off
dim:
  batch: [1, 8]

builds:
  - target: cpu
    output: out/tuned.so
    arch: x86-64
    tune: false
    tuning-file: tuning.json
    verify: true
    verify-dim: {batch: 3}
    tune-budget: 10
    tune-dim: {batch: 2}
    emit-source: out/tuned-source
    report: out/tuned.json
  - target: cpu
    output: out/steered.so
    precision: fp32
    input-shape: {image: [2, 32, 6, 6]}
    weights: external
    symbol-prefix: steered
    max-fusion-depth: 4
    unfuse: [activate]
    node-implementation: {convolve: cpu.conv_gemm, project: cpu.gemm}
    node-precision: {project: fp32}
    isolate-tensors: true
    verify: true
    verify-input: {image: image.npy}
    verify-tolerance: 1e-3
    explain-fusion: true
    emit-graph: out/steered.dot
    dump-ir: out/steered-ir
    report: out/steered.json
  - target: cuda
    output: out/cuda.so
    arch: [sm_80]
    precision: tf32
    libs: [cublas]
