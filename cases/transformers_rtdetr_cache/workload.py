"""Builds a detector, runs it once and deletes it, as a server that swaps models does."""

from typing import Iterator

import torch
from transformers import RTDetrConfig, RTDetrModel, RTDetrResNetConfig


def small_config() -> RTDetrConfig:
    backbone = RTDetrResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], out_indices=[1])
    return RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16],
        feat_strides=[4],
        encode_proj_layers=[0],
        encoder_hidden_dim=64,
        d_model=64,
        decoder_in_channels=[64],
        decoder_layers=1,
        num_feature_levels=1,
        num_queries=4,
    )


def reported() -> Iterator[None]:
    config = small_config()
    image = torch.rand(1, 3, 32, 32)
    while True:
        model = RTDetrModel(config).eval()
        with torch.no_grad():
            assert model(image).last_hidden_state.shape == (1, 4, 64)
        del model
        yield
