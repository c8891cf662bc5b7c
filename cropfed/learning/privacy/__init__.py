"""DP-SGD: its noise, its accounts and its clipped gradients."""
