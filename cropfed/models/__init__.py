"""Architectures, pretrained weights and the saved model."""
