"""Labelling every frame: backbones, losses, decoders, and the Segmenter that joins them."""
