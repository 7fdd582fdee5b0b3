"""Random models of the pretrained kinds, saved by the libraries that publish the real ones."""

import collections
import string

import diffusers
import safetensors.torch
import torch
import transformers
from torch import nn

WORDS = ["a", "the", "red", "bird", "on", "grass", "café", "ship", "small", "blue", "dog", "sky"]


def _scrambled(model, std):
    """New models have zero biases and unit scales, which would hide a mix-up of those."""
    with torch.no_grad():
        for weight in model.parameters():
            weight += std * torch.randn_like(weight)
    return model.eval()


def features(model, pixels):
    """What PyTorch makes of 8-bit images."""
    normalised = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        output = model(torch.tensor(normalised, dtype=torch.float32).permute(0, 3, 1, 2))
    return getattr(output, "pooler_output", output).numpy()


def dinov2(folder, seed=0):
    torch.manual_seed(seed)
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=4, image_size=28
    )
    model = _scrambled(transformers.Dinov2Model(config), 0.2)
    model.save_pretrained(folder)
    return model


def vgg19(folder, widths=(4, 4, 8, 8, 8), dense=16, last_map=1):
    """Returns the network up to its first dense layer. The file has timm's keys."""
    torch.manual_seed(0)
    layers, channels = [], 3
    for width, count in zip(widths, (2, 2, 4, 4, 4), strict=True):
        for _ in range(count):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
        layers.append(nn.MaxPool2d(2))
    first = collections.OrderedDict(fc1=nn.Conv2d(channels, dense, last_map), act1=nn.ReLU())
    parts = {"features": nn.Sequential(*layers), "pre_logits": nn.Sequential(first)}
    model = nn.Sequential(collections.OrderedDict(parts, flat=nn.Flatten()))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    replaced = {"pre_logits.fc2.weight": torch.ones(2, 2, 1, 1), "head.fc.weight": torch.ones(2, 2)}
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(model.state_dict() | replaced, folder / "model.safetensors")
    return model.eval()


_TRANSFORMER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def blip(folder):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokens = {"bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3, "pad_token_id": 0}
    config = transformers.BlipConfig(
        text_config=_TRANSFORMER | tokens | {"vocab_size": len(words)},
        vision_config=_TRANSFORMER | {"image_size": 16, "patch_size": 4},
    )
    _scrambled(transformers.BlipForConditionalGeneration(config), 0.5).save_pretrained(folder)
    transformers.BlipProcessor(
        transformers.BlipImageProcessorPil(size={"height": 16, "width": 16}),
        transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)}),
    ).save_pretrained(folder)


def stable_diffusion(folder):
    torch.manual_seed(0)
    pieces = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocab = {piece: i for i, piece in enumerate(["<|startoftext|>", "<|endoftext|>", *pieces])}
    text = transformers.CLIPTextConfig(
        **_TRANSFORMER, vocab_size=len(vocab), bos_token_id=0, eos_token_id=1, pad_token_id=1
    )
    diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=4),
        text_encoder=transformers.CLIPTextModel(text),
        tokenizer=transformers.CLIPTokenizer(vocab=vocab, merges=[], model_max_length=77),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(8,),
            layers_per_block=1,
            down_block_types=("CrossAttnDownBlock2D",),
            up_block_types=("CrossAttnUpBlock2D",),
            cross_attention_dim=16,
            attention_head_dim=2,
            norm_num_groups=4,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
