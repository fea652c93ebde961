DEVICE_NAME = r"auto|cpu|mps|cuda(:\d{1,2})?"
"""Here, so that the command line can check a name without importing torch."""
