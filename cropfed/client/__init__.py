"""The ClientApp: one farm's photos and its answers to the server."""
