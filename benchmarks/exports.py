"""Exports the models of whole_models.py with PyTorch, with seeded random weights.

python benchmarks/exports.py FOLDER [NAME ...]
"""

import sys
from pathlib import Path

import torch
import torchvision
import transformers

OPSET = 20


def export(model, arguments, path, **options):
    torch.onnx.export(model.eval(), arguments, path, opset_version=OPSET, verbose=False, **options)


def image_model(make):
    def write(path):
        model, x = make(), torch.randn(8, 3, 224, 224)
        for name, parameter in model.named_parameters():
            if name.endswith("layer_scale") or not parameter.any():  # as after training
                torch.nn.init.normal_(parameter, std=0.1)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            model.train()(x)  # gives each batch norm statistics that keep the numbers ordinary
        export(model, (x[:1],), path, input_names=["image"])

    return write


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        config = transformers.BertConfig(max_position_embeddings=2048, **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids, attention_mask).last_hidden_state


def write_encoder(path):
    tokens = torch.randint(1000, (1, 2048))
    export(Encoder(), (tokens, torch.ones_like(tokens)), path)


class Decoder(torch.nn.Module):
    """A step of generation: tokens and the cache in, logits and the longer cache out."""

    def __init__(self, config):
        super().__init__()
        self.model = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, input_ids, attention_mask, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def decoder(config, heads):
    def write(path):
        count, free = 2 * config.num_hidden_layers, torch.export.Dim.DYNAMIC
        past = [torch.randn(1, heads, 5, 64) for _ in range(count)]
        arguments = torch.randint(1000, (1, 3)), torch.ones(1, 8, dtype=torch.int64), past
        shapes = ({1: free}, {1: free}, [{2: free}] * count)
        export(Decoder(config), arguments, path, dynamic_shapes=shapes)

    return write


SMOLLM2 = transformers.LlamaConfig(
    vocab_size=49152,
    hidden_size=576,
    intermediate_size=1536,
    num_hidden_layers=30,
    num_attention_heads=9,
    num_key_value_heads=3,
    tie_word_embeddings=True,
)
WRITERS = {
    "resnet50": image_model(torchvision.models.resnet50),
    "mobilenet_v2": image_model(torchvision.models.mobilenet_v2),
    "convnext_t": image_model(torchvision.models.convnext_tiny),
    "vit_s": image_model(lambda: torchvision.models.VisionTransformer(224, 16, 12, 6, 384, 1536)),
    "encoder_2048": write_encoder,
    "gpt2": decoder(transformers.GPT2Config(), 12),
    "smollm2": decoder(SMOLLM2, 3),
}

if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or WRITERS:
        torch.manual_seed(0)
        WRITERS[name](Path(folder) / f"{name}.onnx")
