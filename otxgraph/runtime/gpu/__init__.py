"""NVIDIA's tools: NVML and Nsight Compute."""
