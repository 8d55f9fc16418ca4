"""Defines the torch modules, with random weights, that convert.py converts and that torch.compile runs.

Each takes one tensor, of channels-last images or of token ids, and returns one in float32.
"""

import torch

_ENCODERS = {
    "minilm_l6": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    "bert_base": {"max_position_embeddings": 2048},
}


class Vision(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        dtype = next(self.parameters()).dtype
        return self.network(image.to(dtype).permute(0, 3, 1, 2)).float()


class Encoder(torch.nn.Module):
    def __init__(self, **sizes: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # Not the whole model, which makes a mask when it is traced, and so loses flash attention.
        return self.bert.encoder(self.bert.embeddings(input_ids=tokens)).last_hidden_state.float()


def _untrained(architecture: str) -> torch.nn.Module:
    if architecture in _ENCODERS:
        return Encoder(**_ENCODERS[architecture])
    if architecture == "vit_b_16":
        import timm

        return Vision(timm.create_model("vit_base_patch16_224", pretrained=False))
    import torchvision

    return Vision(torchvision.models.get_model(architecture, weights=None))


@torch.no_grad()
def build(architecture: str, sample: torch.Tensor) -> torch.nn.Module:
    """Returns a module in evaluation mode. Its batch normalisations get the statistics of `sample`."""
    torch.manual_seed(0)
    model = _untrained(architecture)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # a compiler may drop a bias of zeros or a gain of ones
            parameter += 0.05 * torch.randn_like(parameter)
    if norms := [x for x in model.modules() if isinstance(x, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1.0
            norm.bias += 1  # centred on zero, each ReLU of a random network magnifies rounding errors
        model.train()(sample[:2])  # without these statistics the activations vanish or overflow
    return model.eval()
