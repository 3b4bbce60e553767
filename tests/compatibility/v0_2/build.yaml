# The keys and the forms of values that the second release added.
version: 1
model: decoder.onnxtxt
cache: false

stepping: &stepping
  input-value: {gain: 2}
  last: y:1

builds:
  - <<: *stepping
    target: cpu
    output: out/cpu.so
    arch: [x86-64, x86-64-v2]
    precision: bf16
    state: [present=past]
    weights: external
    verify-dim: {batch: 3}
    depfile: out/cpu.d
  - <<: *stepping
    target: cuda
    output: out/cuda.so
    arch: [sm_80, sm_90a]
    state: auto
