"""Checks CUDA code with no GPU: `emulator` runs it on the CPU, and `cubins` compiles it."""
