"""What server and farms agree on: recipe, messages, probes, errors."""
