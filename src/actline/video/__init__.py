"""Decoding videos and turning them into features. Only `image_model` needs torch."""
