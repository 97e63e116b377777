"""What gpuconv takes for granted about CuPy, NVRTC and the driver, as probes that need a GPU.

Each public function of the four modules is one fact. It asserts, and may return something worth recording.
"""
