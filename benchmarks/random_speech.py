"""A checkpoint of Parakeet TDT 0.6B's shape with random weights, for machines that cannot download the real one."""

import json

import torch
import transformers

ENCODER = {"num_mel_bins": 128, "attention_bias": False, "convolution_bias": False, "scale_input": False}


def write(folder, layers=24):
    """Its joint is biased to pace itself as the real one does: a token every three frames."""
    torch.manual_seed(0)
    config = transformers.ParakeetTDTConfig(encoder_config=ENCODER | {"num_hidden_layers": layers})
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.ParakeetForTDT(config)
    model.joint.head.bias.data[config.vocab_size + 3] = 50
    model.generation_config.update(decoder_start_token_id=config.blank_token_id, suppress_tokens=[*range(8193, 8198)])
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": {f"▁w{n}": n for n in range(8192)}}}))
    return folder
