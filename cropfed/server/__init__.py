"""The ServerApp: rounds, checks on replies, checkpoints."""
