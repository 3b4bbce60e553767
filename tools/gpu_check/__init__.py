"""Checks and times the cuda target on a real GPU. docs/gpu-check.md describes it."""
