"""Held-out splits, and dealing photos to farms."""
