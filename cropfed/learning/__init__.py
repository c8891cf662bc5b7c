"""The methods and metrics: arrays in, arrays out, no Flower."""
