import torch
def has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda"
