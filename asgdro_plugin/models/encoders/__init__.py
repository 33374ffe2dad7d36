"""Pretrained models from timm, transformers, sentence-transformers and open_clip, as one ``Encoder``."""
